"""What a tree with tools does besides its search: follow one path to its end, and run the deferred calls."""

from collections.abc import Sequence
from typing import Any

import dspy

from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.tools import ERROR, Toolbox
from dspy_thoughts.runtime.user_code import Blocking
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.steps import stated_answer
from dspy_thoughts.search.tasks import IllegalThought
from dspy_thoughts.signatures.tree import generator_inputs


def follow_one_path(program: Any, rules: Any, /, **inputs: Any) -> dspy.Prediction:
    """One chain of actions, as a single call of a role. Its `steps` are each thought with the state that it led to."""
    state, steps = rules.start(**inputs), list[tuple[str, Any]]()
    while len(steps) < program.settings.max_depth and not rules.done(state):
        pred = program.generator(**generator_inputs(rules, inputs, state, program.settings))
        try:
            state = rules.step(state, thought := rules.trimmed(str(pred.get("step") or "").strip()))
        except IllegalThought:
            break
        steps.append((thought, state))
    (name, field), *others = program.signature.output_fields.items()
    if rules.done(state) and field.annotation is str and not others:
        outputs = {name: stated_answer(steps[-1][0])}
    else:
        ask = program.answer_ask(program.answerer, inputs, state)
        outputs = ask.module(**ask.inputs)
    answer = {name: outputs.get(name) for name in program.signature.output_fields}
    return dspy.Prediction(**{**answer, "_steps": steps[:-1] if rules.done(state) else steps})


def with_deferred_calls_made(outcome: Outcome, tools: Toolbox, client: ModelClient) -> Outcome:
    """Run the winning path's deferred calls in order, as far as the first that fails."""
    pending = [thought for thought in outcome.path if thought.action and tools.is_deferred(thought.action)]
    if not outcome.outputs or client.ledger.is_tuning:
        return outcome
    client.ledger.keep_room = False
    for done, thought in enumerate(pending, 1):
        try:
            thought.observation = str(Blocking(tools.run)(thought.action))
        except OutOfBudget:
            thought.observation = f"{ERROR} the run's budget was spent"
        if thought.observation.startswith(ERROR):
            return outcome._replace(complaint=_failure(thought, pending[done:]))
    return outcome


def _failure(failed: Thought, left: Sequence[Thought]) -> str:
    not_run = f", so {', '.join(str(thought.action) for thought in left)} did not run" if left else ""
    return f"{failed.action} failed ({failed.observation}){not_run}."
