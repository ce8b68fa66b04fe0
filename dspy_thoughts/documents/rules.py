"""Rules that merge the values which several chunks gave for one field."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from dspy_thoughts.documents.cutter import Chunk
from dspy_thoughts.documents.finder import Span
from dspy_thoughts.records.values import normalize

NUMBERS = int | float | Decimal


class Source(NamedTuple):
    """A value as one chunk gave it."""

    value: Any
    chunk: Chunk
    share: float
    span: Span | None = None
    score: float | None = None


class Rule(NamedTuple):
    merge: Callable[[Sequence[Source]], Any]
    types: Any = object
    """The types that it applies to."""
    computes: bool = False
    """Whether the result is a new value, to which every chunk adds, and which need not stand in the text."""
    of_nothing: Any = None
    """The value of a required field that no chunk gave."""


def on_values(function: Callable[[list[Any]], Any]) -> Callable[[Sequence[Source]], Any]:
    return lambda sources: function([source.value for source in sources])


def _sum(values: list[Any]) -> Any:
    # In decimal, so that the sum does not depend on how the input was cut.
    total = sum(Decimal(str(value)) for value in values)
    return float(total) if any(isinstance(value, float) for value in values) else type(values[0])(total)


def _mean(sources: Sequence[Source]) -> float:
    return sum(float(source.value) * source.share for source in sources) / sum(source.share for source in sources)


def _concatenate(values: list[Any]) -> Any:
    return "\n\n".join(values) if isinstance(values[0], str) else [item for value in values for item in value]


def _unique(values: list[Any]) -> list[Any]:
    """Items that differ in case may differ in meaning, as "CO" and "Co" do."""
    return list({repr(item): item for item in _concatenate(values)}.values())


def _dedupe(values: list[Any]) -> list[Any]:
    """Drop a text that an earlier chunk gave, in any case or spacing. Equal numbers or records may each count."""
    items: list[Any] = []
    seen: set[str] = set()
    for value in values:
        items += [item for item in value if not (isinstance(item, str) and normalize(item) in seen)]
        seen.update(map(normalize, value))
    return items


def _vote(sources: Sequence[Source]) -> Any:
    votes = Counter(normalize(source.value) for source in sources)
    return max(sources, key=lambda source: (votes[normalize(source.value)], bool(source.span))).value


def ranked(sources: Sequence[Source]) -> list[Source]:
    """Prefer a value that stands in its chunk, then the higher score, then more votes, then the earlier chunk."""
    votes = Counter(normalize(source.value) for source in sources)
    return sorted(sources, key=lambda own: (not own.span, -(own.score or 0), -votes[normalize(own.value)]))


ORDERED = NUMBERS | date | time | timedelta
# Of rules that fit the gold records equally well, the earlier is chosen.
RULES = {
    "sum": Rule(on_values(_sum), NUMBERS, computes=True, of_nothing=0),
    "mean": Rule(_mean, float | Decimal, computes=True),
    "any": Rule(on_values(any), bool, of_nothing=False),
    "all": Rule(on_values(all), bool, of_nothing=True),
    "concatenate": Rule(on_values(_concatenate), list | str, computes=True),
    "unique": Rule(on_values(_unique), list),
    "dedupe": Rule(on_values(_dedupe), list),
    "best": Rule(lambda sources: ranked(sources)[0].value),
    "vote": Rule(_vote),
    "first": Rule(lambda sources: sources[0].value),
    "last": Rule(lambda sources: sources[-1].value),
    "min": Rule(on_values(min), ORDERED),
    "max": Rule(on_values(max), ORDERED),
}
