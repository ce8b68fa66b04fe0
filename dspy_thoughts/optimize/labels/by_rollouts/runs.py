"""Label by whole runs, of a user's module or of any other search. A role learns from its calls in the best run."""

from functools import partial
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.lm.tags import without_markers
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.labels import Labels, Policy, grade_answer, is_win, with_teacher
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.search.tasks import Values

# An agent's history changes after the call, and its tools are passed to every call anyway.
NOT_IN_DEMOS = dspy.History, list[dspy.Tool]


def label_module(search: SearchModule, case: Case, policy: Policy) -> Labels:
    """Label a user's module by its best run. Later trials reuse these runs from the cache."""
    module = with_teacher(search.generator, policy.teacher)
    best, facts = _best_run(search, "generator", module, case, policy)
    outputs = {name: best.outputs.get(name) for name in search.signature.output_fields}
    calls = [_first_call(predictor, best) for predictor in module.predictors()]
    grade = partial(grade_answer, case, facts["score"], outputs)
    state = case.state("generator", case.visit.inputs, outputs=outputs, grade=grade, calls=calls, **facts)
    return _labels([state], facts)


def label_runs(search: SearchModule, role: str, case: Case, policy: Policy) -> Labels:
    if role == "evaluator":  # Its calls are not in the trace.
        return Labels([])
    runner = with_teacher(search, policy.teacher)
    best, facts = _best_run(search, "other", runner, case, policy)
    states = []
    for predictor, inputs, pred in best.trace:
        if predictor is runner.predictor(role):
            outputs = {name: value for name, value in pred.items() if name != "logprobs"}
            grade = partial(grade_answer, case, facts["score"], outputs) if role == "answerer" else None
            states.append(case.state(role, inputs, outputs=outputs, grade=grade, **facts))
    return _labels(states, facts)


def _best_run(search: SearchModule, role: str, module: dspy.Module, case: Case, policy: Policy) -> tuple[Reply, Values]:
    """Return the cheapest top-scoring run, with the score and rollout counts for its labelled states."""
    with client_for(search).open() as client:
        replies = client.ask([Ask(role, module, case.visit.inputs, sample) for sample in range(policy.rollouts)])
    answers = [{name: value for name, value in reply.outputs.items() if name != "search"} for reply in replies]
    scores = case.scores([{} if reply.fault else answer for reply, answer in zip(replies, answers, strict=True)])
    top, best = max(zip(scores, replies, strict=True), key=lambda pair: (pair[0], -pair[1].spend.tokens))
    return best, {"score": top, "rollouts": len(scores), "won": sum(is_win(score, top) for score in scores)}


def _labels(states: list[LabelledState], facts: Values) -> Labels:
    return Labels(states if facts["won"] else [], facts["won"], facts["rollouts"] - facts["won"])


def _first_call(predictor: Any, reply: Reply) -> Values:
    made = next(({**inputs, **pred} for role, inputs, pred in reply.trace if role is predictor), {})
    names = [name for name, field in predictor.signature.fields.items() if field.annotation not in NOT_IN_DEMOS]
    return to_jsonable_python({name: without_markers(made[name]) for name in names if name in made}, fallback=str)
