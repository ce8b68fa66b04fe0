"""One chain of a tree with tools, as a single call of a role."""

from typing import Any

import dspy

from dspy_thoughts.modules.context import TreeContext
from dspy_thoughts.runtime.asks import intercepted
from dspy_thoughts.search.paths import follow_path
from dspy_thoughts.search.steps import stated_answer
from dspy_thoughts.signatures.tree import finish_first, generator_inputs

STEPS = "_steps"


def run_agent(program: TreeContext, rules: Any, /, **inputs: Any) -> dspy.Prediction:
    """Return the outputs and, under `STEPS`, each thought before the answer with the state that it led to."""

    def propose(state: Any) -> list[str]:
        pred = program.generator(**generator_inputs(rules, inputs, state, program.settings))
        return [rules.trimmed(str(pred.get("step") or "").strip())]

    path = follow_path(rules, rules.start(**inputs), program.settings.max_depth, propose)
    steps, is_done = [(step.text, step.state) for step in path.steps], rules.done(path.end)
    (name, field), *others = program.signature.output_fields.items()
    if is_done and field.annotation is str and not others:
        outputs = {name: stated_answer(path.steps[-1].text)}
    else:
        with intercepted(None if is_done else finish_first):
            outputs = program.answerer(**inputs, state=str(path.end))
    answer = {name: outputs.get(name) for name in program.signature.output_fields}
    return dspy.Prediction(**answer, **{STEPS: steps[:-1] if is_done else steps})
