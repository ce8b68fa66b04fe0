"""Vote among typed answers, counting those that differ only in form as one."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic import BaseModel

from dspy_thoughts.search.record import Thought


def normalise(value: Any) -> Hashable:
    """Drop what does not change an answer: case, spacing, a full stop, the spelling of a number, a set's order."""
    if isinstance(value, BaseModel):
        return normalise(value.model_dump())
    if isinstance(value, Mapping):
        return frozenset((key, normalise(item)) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return (tuple if isinstance(value, list | tuple) else frozenset)(map(normalise, value))
    text = " ".join(str(value).casefold().split()).removesuffix(".")
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


def majority(weights: Mapping[Thought, float]) -> list[Thought]:
    """The answers that agree and weigh most together, heaviest first. A tie goes to the earliest."""
    camps = defaultdict(list)
    for answer in weights:
        verdict = {name: value for name, value in answer.outputs.items() if name != "reasoning"}
        camps[normalise(verdict or answer.outputs)].append(answer)
    camp = max(camps.values(), key=lambda camp: sum(weights[answer] for answer in camp))
    return sorted(camp, key=lambda answer: -weights[answer])
