"""Metrics. Each takes an example and a prediction, and returns a score of 0 or more, perhaps with feedback."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import product
from typing import Any

import dspy
from dspy.utils.exceptions import LMError

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.parsing.restatement import Unread
from dspy_thoughts.records.f1 import field_f1
from dspy_thoughts.records.fields import RecordType, to_plain
from dspy_thoughts.records.partial_gold import UNCHECKED, completed, gold_names
from dspy_thoughts.records.values import same_value
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.loop import on_users_loop, wait
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Task, Values, defines
from dspy_thoughts.selection.equality import Equality, is_near_miss
from dspy_thoughts.signatures.derive import signature_of
from dspy_thoughts.signatures.records import record_type_of

Metric = Callable[..., Any]


def exact_match(example: dspy.Example, pred: dspy.Prediction, trace: Any = None) -> float:
    """Score 1 if every output that the example has is equal to the prediction's, as answers are in a vote.

    Where the gold answer is a number or an option, and code cannot read the prediction, the model restates it.
    """
    return _match(Task(), example, pred)


def record_f1(record_type: RecordType, example: dspy.Example, pred: dspy.Prediction, trace: Any = None) -> float:
    """Score a record by F1 over its filled fields. A list's items are matched in any order."""
    if not getattr(pred.get("search"), "answered", True):
        return 0.0
    record = {name: pred.get(name) for name in record_type.annotations}
    names = gold_names(example.keys(), record.keys() - {"reasoning"})
    golds = product(*(acceptable(example[name], record.get(name)) for name in names))
    records = (record_type.read(dict(zip(names, gold, strict=True))) for gold in golds)
    return max((field_f1(gold, record, matches_gold) for gold in records), default=0.0)


def matches_gold(gold: Any, value: Any) -> bool:
    """Compare one field with its gold value, as the default metric does."""
    if same_value(gold, value):
        return True
    equality = Equality(Task(), {})
    return equality.same(equality.key({"": gold}), equality.key({"": value}))


def is_solved(example: dspy.Example, pred: dspy.Prediction, trace: Any = None) -> float:
    """Score 1 if the task's `solved` confirmed the path."""
    return float(pred.search.stop_reason == "solved")


def _match(task: Task, example: dspy.Example, pred: dspy.Prediction, trace: Any = None) -> float:
    names = [name for name in example.labels() if name in pred]
    if not (names := [name for name in names if name != "reasoning"] or names):
        raise ValueError("An example has no output to match. Add the right answers, or give a metric.")
    if not getattr(pred.get("search"), "answered", True):
        return 0.0
    inputs = example.inputs().toDict()
    equality = Equality(task, inputs)
    reply = equality.key({name: pred[name] for name in names})
    choices = product(*(acceptable(example[name], pred[name]) for name in names))
    golds = [equality.key(dict(zip(names, gold, strict=True))) for gold in choices]
    asked: list[Unread] = []
    while not any(equality.same(gold, reply) for gold in golds):
        # The gold answers decide whether asking could matter. The model is shown none of them.
        doubts = [doubt for doubt in equality.doubts(reply, golds) if doubt not in asked]
        if not doubts:
            return 0.0
        reply = equality.restated(reply, doubts, _restate(inputs, doubts))
        asked += doubts
    return 1.0


def _restate(inputs: Values, doubts: Sequence[Unread]) -> list[str | None]:
    """Ask the evaluation's model or, outside an evaluation, DSPy's configured one."""
    around = ModelClient.around()
    with nullcontext(around) if around else ModelClient(Settings()).open() as client:
        return client.restate(inputs, [doubts])[0]


def acceptable(gold: Any, reply: Any) -> list[Any]:
    """Return the gold answers. A list of them for a single value means that any will do, as in DSPy."""
    is_several = isinstance(gold, list | tuple | set) and isinstance(reply, str | int | float)
    return list(gold) if is_several else [gold]


def near_miss(example: dspy.Example, pred: dspy.Prediction) -> str | None:
    """Describe a reply that scored 0 and may only be written in a way that the rules do not know."""
    for name in [name for name in example.labels() if name in pred and name != "reasoning"]:
        for gold in acceptable(example[name], pred[name]):
            if is_near_miss(gold, pred[name]):
                return f"{str(pred[name])[:100]!r} for the gold answer {str(gold)[-100:]!r}"
    return None


def is_default(metric: Metric) -> bool:
    return metric is exact_match or getattr(metric, "func", None) in (_match, record_f1)


def choose_metric(program: dspy.Module, metric: Metric | None, examples: Sequence[dspy.Example]) -> Metric:
    """Return the metric given, else the task's, else F1 or exact match. Refuses examples that it could not score."""
    if not isinstance(program, SearchModule):
        return metric or exact_match
    task = program.task
    default = partial(_match, task) if defines(task, "answer_key") else _for_outputs(program.signature, examples)
    outputs = list(signature_of(task).output_fields)
    bare = [example for example in examples if not gold_names(example.keys(), outputs)]
    if bare and isinstance(program, TreeOfThoughts) and defines(task, "solved"):
        default = is_solved
    metric = metric or (task.metric if defines(task, "metric") or task.headline else default)
    if bare and (is_default(metric) or _reads_outputs(task, metric, bare[0], outputs)):
        first = repr(next(iter(bare[0].inputs().values()), ""))[:60]
        raise ValueError(
            f"{len(bare)} of {len(examples)} problems have no {outputs[0]!r} to score against: {first} is one."
        )
    return metric


def _for_outputs(signature: Any, examples: Sequence[dspy.Example]) -> Metric:
    """Return F1 if the gold values are records. A lone list of values is matched exactly, since its order may count."""
    record_type = record_type_of(signature)
    names = [name for name in signature.output_fields if name != "reasoning" and any(name in own for own in examples)]
    values = [to_plain(example[name]) for example in examples for name in names if name in example]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    is_reviewed = any(UNCHECKED in example for example in examples)
    is_record = is_reviewed or len(names) > 1 or any(isinstance(item, dict) for item in items)
    return partial(record_f1, record_type) if record_type and is_record else exact_match


def _reads_outputs(task: Task, metric: Metric, bare: dspy.Example, outputs: list[str]) -> bool:
    """Return whether a task's own metric needs the right outputs. Some, as for a puzzle, go by the inputs alone."""
    try:
        if metric == task.metric and not task.judge_calls:
            metric(bare, dspy.Prediction(**dict.fromkeys(outputs)))
    except Exception as error:  # Any other fault shows when a real answer is scored.
        return isinstance(error, AttributeError) and error.name in outputs
    return False


def metric_name(metric: Metric) -> str:
    if is_default(metric):
        return "field_f1" if getattr(metric, "func", None) is record_f1 else "exact_match"
    return getattr(metric, "__qualname__", type(metric).__name__)


def score_of(metric: Metric, example: dspy.Example, pred: dspy.Prediction) -> float:
    found = _call(metric, example, pred)
    if isinstance(found, Mapping):
        return float(found["score"])
    return 0.0 if found is None else float(found)


def feedback_of(metric: Metric, example: dspy.Example, pred: dspy.Prediction, role: str) -> str:
    """Return the metric's feedback on this role or, since it may know only other names, on the whole program."""
    for name in (role, None):
        try:
            found = _call(metric, example, pred, name)
        except LMError:
            raise
        except Exception:  # Scoring has counted it.
            continue
        if isinstance(found, Mapping | dspy.Prediction) and found.get("feedback"):
            return str(found["feedback"])
    return ""


def _call(metric: Metric, example: dspy.Example, pred: dspy.Prediction, role: str | None = None) -> Any:
    if getattr(metric, "func", None) is not record_f1 and (
        whole := completed(dict(example.items()), dict(pred.items()))
    ):
        example = example.copy(**whole).with_inputs(*example.inputs())  # Other metrics need whole outputs.
    found = _invoke(metric, example, pred, role)
    return wait(partial(on_users_loop, found)) if inspect.isawaitable(found) else found


def _invoke(metric: Metric, example: dspy.Example, pred: dspy.Prediction, role: str | None) -> Any:
    """Call a metric, with None for a `trace` or `pred_trace` that it requires, and the role's name if it takes one."""
    extras: list[inspect.Parameter] = []
    function = metric
    if isinstance(metric, dspy.Module):
        is_async = not hasattr(type(metric), "forward")
        function = partial(type(metric).aforward if is_async else type(metric).forward, metric)
        metric = metric.acall if is_async else metric
    with suppress(ValueError):  # A built-in function may have no signature.
        extras = list(inspect.signature(function).parameters.values())[2:]
    required = [own for own in extras if own.default is own.empty and own.kind != own.VAR_KEYWORD]
    values: dict[str, Any] = {own.name: None for own in required if own.kind != own.VAR_POSITIONAL}
    values |= {own.name: role for own in extras if own.name == "pred_name" and role}
    by_position = [values.pop(own.name) for own in required if own.kind <= own.POSITIONAL_OR_KEYWORD]
    try:
        return metric(example, pred, *by_position, **values)
    except TypeError as error:  # A decorator may hide what the metric takes.
        if extras or not (missing := re.search(r"missing ([1-3]) required positional", str(error))):
            raise
        return metric(example, pred, *[None, role, None][: int(missing[1])])


def checked(score: float) -> float:
    if not 0 <= score < math.inf:
        raise ValueError(f"The metric returned {score}. A score is 0 or more, since a problem with no answer gets 0.")
    return score
