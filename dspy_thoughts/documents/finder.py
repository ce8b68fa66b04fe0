"""Find where a value stands in a text, however the text spells it."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import accumulate
from typing import Any, NamedTuple

from dspy_thoughts.documents.dates import date_pattern
from dspy_thoughts.documents.tokens import Token, tokenize

# A match that starts in the searched range may end this far beyond it, besides its own length.
OVERHANG = 100
# Thousands that are set off by a full stop or a space. The text alone cannot tell these from other numbers.
DOUBTFUL_GROUPS = ".", " "


class Span(NamedTuple):
    """Characters of a text. In a list of texts, `item` says of which."""

    start: int
    end: int
    item: int | None = None


class Finder:
    """An index of one text. It is built in linear time, and a search is linear in the range searched."""

    def __init__(self, text: str) -> None:
        self._tokens = tokenize(text)
        keys = _keys(self._tokens)
        self._joined = "".join(keys)
        self._offsets = list(accumulate(map(len, keys), initial=0))

    def find_all(self, value: Any, start: int = 0, end: int | None = None) -> list[Span]:
        """Return each place where the value stands that begins in `text[start:end]`, in order."""
        first = self._token_at(start)
        last = len(self._tokens) if end is None else self._token_at(end)
        spans = {span for pattern in _patterns(value) for span in self._matches(pattern, first, last)}
        if (number := _number(value)) is not None:
            spans |= {Span(token.start, token.end) for token in self._tokens[first:last] if token.number == number}
        return sorted(spans)

    def find(self, value: Any, start: int = 0, end: int | None = None) -> Span | None:
        return next(iter(self.find_all(value, start, end)), None)

    def _token_at(self, offset: int) -> int:
        return bisect_left(self._tokens, offset, key=lambda token: token.start)

    def _matches(self, pattern: re.Pattern[str], first: int, last: int) -> Iterator[Span]:
        """Yield the matches that start and end where tokens do."""
        limit = self._offsets[last] + len(pattern.pattern) + OVERHANG
        while first < last and (match := pattern.search(self._joined, self._offsets[first], limit)):
            first = bisect_left(self._offsets, match.start())
            after = bisect_left(self._offsets, match.end())
            if first >= last or self._offsets[first] != match.start():
                continue
            if self._joined[match.end() : self._offsets[after]].strip():
                first += 1
                continue
            yield Span(self._tokens[first].start, self._tokens[after - 1].end)
            first = after


def spelling(text: str) -> str:
    """Return what is left of a text when spacing, case, punctuation and the spelling of numbers are set aside."""
    return "".join(_keys(tokenize(text)))


def passage(text: str, span: Span, size: int = 400) -> Span:
    """Return the span with whole words around it, about `size` characters of them in all."""
    start, end = max(0, span.start - size // 2), min(len(text), span.end + size // 2)
    if start > 0 and (gap := re.search(r"\s+", text[start - 1 : span.start])):
        start += gap.end() - 1
    if end < len(text) and (gap := re.search(r"\s+", text[span.end : end + 1][::-1])):
        end -= gap.end() - 1
    return Span(start, end, span.item)


def page_of(text: str, offset: int) -> int | None:
    """Return the page, counted from 1, in a text whose pages each end with a form feed. Other texts have none."""
    return text.count("\f", 0, offset) + 1 if "\f" in text else None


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
        if key := spelling(str(value)):
            yield re.compile(re.escape(key))
        with suppress(ValueError):
            if re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
                yield date_pattern(date.fromisoformat(value))


def _number(value: Any) -> Decimal | None:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool | Enum)
    return Decimal(str(value)) if is_number and Decimal(str(value)).is_finite() else None
