"""Label the runs of a user's module. Each of its predictors learns from its own call in a run that won."""

from functools import partial
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.lm.tags import without_markers
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.playouts import taught
from dspy_thoughts.optimize.labels.rollouts import Labels, Policy, grade_answer, is_win
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.search.tasks import Values

# An agent goes on adding to its history after a call, and has its tools at every call.
NOT_IN_DEMOS = dspy.History, list[dspy.Tool]


def label_module(search: SearchModule, case: Case, policy: Policy) -> Labels:
    """The runs are the search's own first samples, so trials reuse them."""
    module, inputs = taught(search.generator, policy.teacher), case.visit.inputs
    with client_for(search).open() as client:
        replies = client.ask([Ask("generator", module, inputs, sample) for sample in range(policy.rollouts)])
    scores = case.scores([{} if reply.fault else reply.outputs for reply in replies])
    top, id = max(scores), case.problem_id
    if not (won := sum(is_win(score, top) for score in scores)):
        return Labels([], 0, len(scores))
    _, best = max(zip(scores, replies, strict=True), key=lambda pair: (pair[0], -pair[1].spend.tokens))
    outputs = {name: best.outputs.get(name) for name in search.signature.output_fields}
    row = partial(LabelledState, problem_id=id, role="generator", label=1, source="rollouts", group=id, score=top)
    state = row(inputs=inputs, outputs=outputs, rollouts=len(scores), won=won)
    state.grade = partial(grade_answer, case, top, outputs)
    state.calls = [_first_call(predictor, best) for predictor in module.predictors()]
    return Labels([state], won, len(scores) - won)


def _first_call(predictor: Any, reply: Reply) -> Values:
    made = next(({**inputs, **pred} for role, inputs, pred in reply.trace if role is predictor), {})
    names = [name for name, field in predictor.signature.fields.items() if field.annotation not in NOT_IN_DEMOS]
    return to_jsonable_python({name: without_markers(made[name]) for name in names if name in made}, fallback=str)
