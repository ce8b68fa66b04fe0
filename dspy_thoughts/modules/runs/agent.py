"""Follow one path of a tree with tools to its end."""

from typing import Any

import dspy

from dspy_thoughts.modules.context import TreeContext
from dspy_thoughts.search.steps import stated_answer
from dspy_thoughts.search.tasks import IllegalThought
from dspy_thoughts.signatures.tree import generator_inputs


def follow_one_path(program: TreeContext, rules: Any, /, **inputs: Any) -> dspy.Prediction:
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
