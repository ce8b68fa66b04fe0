"""Find where a value stands in a text, however the text spells it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import accumulate
from typing import Any, NamedTuple

from dspy_thoughts.documents.dates import date_pattern
from dspy_thoughts.documents.tokens import Token, tokenize

# Thousands that are set off by a full stop or a space. The text alone cannot tell these from other numbers.
DOUBTFUL_GROUPS = ".", " "


class Span(NamedTuple):
    """Characters of a text. In a list of texts, `item` says of which."""

    start: int
    end: int
    item: int | None = None


class Finder:
    """An index of one text. Building it takes linear time, and so does each search."""

    def __init__(self, text: str) -> None:
        self._tokens = tokenize(text)
        keys = _keys(self._tokens)
        self._joined = "".join(keys)
        self._offsets = list(accumulate(map(len, keys), initial=0))
        self._numbers: dict[Decimal | None, list[Span]] = defaultdict(list)
        for token in self._tokens:
            if token.number is not None:
                self._numbers[token.number].append(Span(token.start, token.end))

    def find(self, value: Any) -> Span | None:
        """Return the first place where a single value stands."""
        return next(iter(self.find_all(value)), None)

    def find_all(self, value: Any) -> list[Span]:
        spans = {span for pattern in _patterns(value) for span in self._matches(pattern)}
        return sorted(spans.union(self._numbers.get(_number(value), ())))

    def _matches(self, pattern: re.Pattern[str]) -> Iterator[Span]:
        """Yield the matches that start and end where tokens do."""
        token = 0
        while match := pattern.search(self._joined, self._offsets[token]):
            first, after = bisect_left(self._offsets, match.start()), bisect_left(self._offsets, match.end())
            is_start = self._offsets[first] == match.start()
            if is_start and not self._joined[match.end() : self._offsets[after]].strip():
                yield Span(self._tokens[first].start, self._tokens[after - 1].end)
                token = after
            else:
                token = first + is_start


def passage(text: str, span: Span, size: int = 400) -> Span:
    """Return the span with whole words around it, about `size` characters of them in all."""
    start, end = max(0, span.start - size // 2), min(len(text), span.end + size // 2)
    if start > 0 and (gap := re.search(r"\s+", text[start - 1 : span.start])):
        start += gap.end() - 1
    if end < len(text) and (gap := re.search(r"\s+", text[span.end : end + 1][::-1])):
        end -= gap.end() - 1
    return Span(start, end, span.item)


def _keys(tokens: list[Token]) -> list[str]:
    """Keys are joined with nothing between them, so that spacing does not count. Only numbers are kept apart."""
    keys = [token.key for token in tokens]
    for place in range(len(keys) - 1):
        if keys[place][-1:].isdigit() and keys[place + 1][:1].isdigit():
            keys[place] += " "
    return keys


def _patterns(value: Any) -> Iterator[re.Pattern[str]]:
    if isinstance(value, date):
        yield date_pattern(value)
    elif (number := _number(value)) is not None:
        if 1000 <= abs(number) < 10**21:
            whole, _, fraction = f"{number.normalize():,f}".partition(".")
            groups = "|".join(re.escape(whole.replace(",", mark)) for mark in DOUBTFUL_GROUPS)
            yield re.compile(rf"(?:{groups})" + (rf"\.{fraction}0*" if fraction else r"(?:\.00)?") + r"(?! \d{3}\b)")
    elif isinstance(value, Enum):
        yield from _patterns(value.value)
    elif value is not None and not isinstance(value, bool):
        if key := "".join(_keys(tokenize(str(value)))):
            yield re.compile(re.escape(key))
        with suppress(ValueError):
            if re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
                yield date_pattern(date.fromisoformat(value))


def _number(value: Any) -> Decimal | None:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool | Enum)
    return Decimal(str(value)) if is_number and Decimal(str(value)).is_finite() else None
