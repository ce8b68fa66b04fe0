"""Label any other search by whole runs: a role learns from its calls on the winning path of the best one."""

from functools import partial

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.playouts import taught
from dspy_thoughts.optimize.labels.rollouts import Labels, Policy, grade_answer, is_win
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.runtime.asks import Ask


def label_runs(search: SearchModule, role: str, case: Case, policy: Policy) -> Labels:
    if role == "evaluator":  # Its calls are on no path.
        return Labels([])
    runner = taught(search, policy.teacher)
    with client_for(search).open() as client:
        replies = client.ask([Ask("other", runner, case.visit.inputs, sample) for sample in range(policy.rollouts)])
    scores = case.scores([{k: v for k, v in reply.outputs.items() if k != "search"} for reply in replies])
    top, id = max(scores), case.problem_id
    won = sum(is_win(score, top) for score in scores)
    calls = [call for call in replies[scores.index(top)].trace if won and call[0] is getattr(runner, role)]
    row = partial(LabelledState, problem_id=id, role=role, label=1, source="rollouts", group=id, score=top)
    states = [row(inputs=inputs, outputs=_fields(pred), rollouts=len(scores), won=won) for _, inputs, pred in calls]
    for state in states if role == "answerer" else ():
        state.grade = partial(grade_answer, case, top, state.outputs)
    return Labels(states, won, len(scores) - won)


def _fields(pred: dspy.Prediction) -> dict[str, object]:
    return {name: value for name, value in pred.items() if name != "logprobs"}
