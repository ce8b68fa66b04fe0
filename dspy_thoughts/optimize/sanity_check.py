"""Stop a tuning early if its input does not fit, its evaluator cannot be read, or no method scores."""

from collections.abc import Sequence

import dspy

from dspy_thoughts.eval.evaluation import Result
from dspy_thoughts.eval.running import run_many
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.field_split import too_long_message
from dspy_thoughts.modules.runs.fitting import SAFE_PROMPT
from dspy_thoughts.optimize.baselines import Baselines, names_for
from dspy_thoughts.optimize.labels.collect import has_oracle
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.scoring.readability import watch_verdicts
from dspy_thoughts.search.chunks import length

PROBLEMS, AT_ONCE = 12, 4
VERDICT_PROBLEMS = 3


def check_something_scores(plan: Plan) -> None:
    """The student's runs are those of the study's first trial, so this is free unless they all fail."""
    examples = [*plan.data.val, *plan.data.train][:PROBLEMS]
    if _has_other_labels(plan) or not _gold(examples[0]):
        return
    results: list[Result] = []
    untuned = [name for name in reversed(names_for(plan.student)) if not name.startswith("tuned")]
    for program in plan.student, *(Baselines().program(plan.student, name) for name in untuned):
        for start in range(0, len(examples), AT_ONCE):
            results += plan.labeller.scorer.evaluate(program, examples[start : start + AT_ONCE], "Sanity check").results
            if any(result.score for result in results):
                return
    if all(result.too_long for result in results):
        raise ValueError(too_long_message(examples[0].inputs().toDict(), None))
    raise ValueError(
        f"Every method scored 0 on the first {len(examples)} problems, so there is nothing to tune by. "
        f"{_side_by_side(examples, results)} Check the data and the metric. If the model is just too weak, give a "
        "teacher, or a metric with partial credit."
    )


def check_input_fits(plan: Plan) -> None:
    """Run the longest problem, if it is long enough to overflow some model."""
    longest = max([*plan.data.val, *plan.data.train], key=lambda example: length(example.inputs().toDict()))
    inputs = longest.inputs().toDict()
    if length(inputs) < SAFE_PROMPT:
        return
    [result] = plan.labeller.scorer.evaluate(plan.student, [longest], "Sanity check").results
    if result.too_long and not result.answered:
        raise ValueError(too_long_message(inputs, getattr(getattr(plan.student, "settings", None), "split", None)))


def check_verdicts_are_readable(plan: Plan) -> None:
    """Run a few problems of the study's first trial, unless the user has given a replacement for the evaluator."""
    if plan.trainer or plan.space.varies_evaluator:
        return
    with watch_verdicts() as verdicts:
        for example in plan.data.val[:VERDICT_PROBLEMS]:
            run_many(plan.student, [example])
            if verdicts.any_readable:
                return
    if verdicts.failure:
        raise ValueError(
            f"The evaluator cannot guide the search: {verdicts.failure}. Give it another model or another `scoring`."
        )


def _has_other_labels(plan: Plan) -> bool:
    """Return whether states get labels even if the student solves nothing. A chunk's demo is the gold answer."""
    student, labeller = plan.student, plan.labeller
    if plan.states or plan.teacher or plan.finetuned or labeller.policy.teacher or has_oracle(student):
        return True
    if not isinstance(student, SearchModule):
        return False
    return student.labelling == "chunks" or labeller.is_free(SearchPath(student, ""))


def _gold(example: dspy.Example) -> dict[str, object]:
    return {name: value for name, value in example.labels().items() if name != "split"}


def _side_by_side(examples: Sequence[dspy.Example], results: Sequence[Result]) -> str:
    answered = (n for n, result in enumerate(results) if any(value is not None for value in result.outputs.values()))
    example, outputs = examples[(n := next(answered, 0)) % len(examples)], results[n].outputs
    gold = _gold(example)
    shared = [name for name in gold if name in outputs]
    gold, reply = ({name: side[name] for name in shared or side} for side in (gold, outputs))
    return f"One has the gold value {_shortened(gold)}, and got the reply {_shortened(reply)}."


def _shortened(values: dict[str, object]) -> str:
    text = ", ".join(f"{name}={value!r}" for name, value in values.items())
    return text if len(text) <= 200 else f"{text[:100]} ... {text[-100:]}"
