"""Cut a text into chunks that do not overlap, each at the strongest boundary that its size allows."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from dspy_thoughts.documents.boundaries import Strength, find_boundaries
from dspy_thoughts.documents.finder import Span
from dspy_thoughts.documents.tables import Table, find_tables

# In characters, on each side of a weak cut.
CONTEXT = 200
MAX_FIRST_ROW = 1000
VISIBLE = re.compile(r"\S")
# The last space that follows neither a label nor an abbreviation.
LAST_SPACE = re.compile(r".*[^\s.:](?=\s)", re.DOTALL)


class Chunk(NamedTuple):
    """A part of the input. Each character or item belongs to one chunk, so nothing is counted twice."""

    value: Any
    """What the model is asked about. Rows of a table come under their header."""
    start: int
    end: int
    """Its place in the whole, in characters or in items."""
    span: Span | None = None
    """The characters that it owns, unless it is made of whole items."""
    before: str = ""
    after: str = ""
    """Where it may start or end within a sentence or a row, the nearest of the rest, which other chunks own."""
    first_row: str = ""
    """That of its table, where it may be a header or data."""
    is_blind: bool = False
    """Whether it has such a cut and is too small for the full context, so that a fact may be lost."""

    @property
    def place(self) -> tuple[int, Span | None]:
        return self.start, self.span

    def owns(self, span: Span) -> bool:
        return not self.span or self.span.start <= span.start < self.span.end


class Cutter:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tables = find_tables(text)
        self._strengths = find_boundaries(text, self._tables)
        self._places = list(self._strengths)
        self._safe = [place for place, strength in self._strengths.items() if strength >= Strength.SENTENCE]
        self._first, self._last = len(text) - len(text.lstrip()), len(text.rstrip())

    def cut(self, size: int, start: int = 0, end: int | None = None) -> Iterator[Chunk]:
        """Yield the chunks of `text[start:end]`. Each value has at most `size` characters."""
        end = self._last if end is None else end
        while visible := VISIBLE.search(self._text, start, end):
            # An empty first cell is part of its row.
            first = start + len(self._text[start : visible.start()].rstrip("\t"))
            table = self._table_at(first)
            is_repeated = table and table.is_header_sure and 2 * len(table.header) < size
            header = f"{table.header}\n" if table and is_repeated else ""
            room = size - len(header)
            start = end if end - first <= room else self._best_cut(first, room)
            yield self._chunk(
                first, start, header, table.header if table and not header else "", min(CONTEXT, size // 4)
            )

    def _best_cut(self, start: int, room: int) -> int:
        """Return the strongest boundary in the second half of the room. An earlier one is better than a weak one."""
        places = self._places[bisect_right(self._places, start) : bisect_right(self._places, start + room)]
        late = [place for place in places if place > start + room // 2]
        best = max(reversed(late), key=self._strengths.__getitem__, default=None)
        if best and self._is_safe(best):
            return best
        if place := next(filter(self._is_safe, reversed(places)), best):
            return place
        words = LAST_SPACE.match(self._text, start + room // 2, start + room + 1)
        return words.end() if words else start + room

    def _chunk(self, start: int, end: int, header: str, first_row: str, context: int) -> Chunk:
        previous = start
        while previous > 0 and self._text[previous - 1].isspace() and not self._is_safe(previous):
            previous -= 1
        before = "" if self._is_safe(previous) else self._text[self._sentence_at(start, context).start : start]
        after = "" if self._is_safe(end) else self._text[end : self._sentence_at(end, context).end]
        value, is_blind = header + self._text[start:end], bool(before or after) and context < CONTEXT
        return Chunk(value, start, end, Span(start, end), before, after, first_row[:MAX_FIRST_ROW], is_blind)

    def _sentence_at(self, place: int, reach: int) -> Span:
        """Return the text between the safe boundaries around a place, as far as it is within reach."""
        index = bisect_right(self._safe, place)
        start = self._safe[index - 1] if index else 0
        end = self._safe[index] if index < len(self._safe) else self._last
        return Span(max(start, place - reach), min(end, place + reach))

    def _is_safe(self, place: int) -> bool:
        return not self._first < place < self._last or self._strengths.get(place, 0) >= Strength.SENTENCE

    def _table_at(self, place: int) -> Table | None:
        """Return the table whose rows go on at this place, below its header."""
        index = bisect_right(self._tables, place, key=lambda table: table.start) - 1
        table = self._tables[index] if index >= 0 else None
        return table if table and table.start + len(table.header) <= place < table.end else None
