"""Value several siblings in one request, so that what they share is paid for once."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import dspy

from dspy_thoughts.runtime.asks import Ask, Reply, content_key
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.scales import (
    FIELD,
    Scale,
    for_several,
    read_each,
    read_value,
    write_value,
    yes_probabilities,
)

# The embedded engine is held to a list of every reply, which doubles with each candidate.
MAX_CONSTRAINED = 8


def can_batch(evaluator: dspy.Module) -> bool:
    return type(evaluator) is dspy.Predict and {"candidate", FIELD["logprob"]} <= evaluator.signature.fields.keys()


def batches(questions: Sequence[Any], size: int) -> list[list[int]]:
    """Return the positions of questions that differ only in their candidate, `size` at a time."""
    families: dict[bytes, list[int]] = {}
    for index, question in enumerate(questions):
        families.setdefault(content_key(_shared(question)), []).append(index)
    return [family[start : start + size] for family in families.values() for start in range(0, len(family), size)]


def batch_ask(
    evaluator: dspy.Predict,
    scale: Scale,
    questions: Sequence[Values],
    size: int,
    sample: int,
    config: Values,
    local: bool,
) -> Ask:
    known = [{name: demo.get(name) for name in evaluator.signature.input_fields} for demo in evaluator.demos]
    demos = [
        _together([known[n] for n in batch])
        | {FIELD[scale]: [str(*write_value(read_value(evaluator.demos[n]) or 0, scale).values()) for n in batch]}
        for batch in batches(known, size)
    ]
    if local and scale == "logprob" and len(questions) <= MAX_CONSTRAINED:
        config = config | {"choices": [", ".join(words) for words in product(("Yes", "No"), repeat=len(questions))]}
    module = partial(evaluator, signature=for_several(evaluator.signature, scale), demos=demos)
    return Ask("evaluator", module, _together(questions), sample, config)


def read_batch(reply: Reply, scale: Scale, count: int) -> list[float | None]:
    """A value for each candidate, or None for all if the reply has more or fewer, since it is then unclear which."""
    values: Sequence[float | None] = yes_probabilities(reply.logprobs)
    if len(values) != count:
        values = read_each(reply.outputs.get(FIELD[scale]) or [], scale)
    return list(values) if len(values) == count else [None] * count


def _shared(question: Values) -> Values:
    return {name: given for name, given in question.items() if name != "candidate"}


def _together(questions: Sequence[Values]) -> Values:
    return _shared(questions[0]) | {"candidates": [question["candidate"] for question in questions]}
