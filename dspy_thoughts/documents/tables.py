"""Find the tables in a text: CSV, TSV, Markdown, or columns that are lined up with spaces."""

import re
from collections.abc import Iterator
from itertools import groupby
from statistics import mode
from typing import NamedTuple

DELIMITERS = [re.compile(mark) for mark in (r"\t", r"\|", r";(?! )", r",(?! )", r"(?<=[^\s.!?:]) {2,}(?=\S)")]
QUOTED_CELL = re.compile(r'(?<![^,;|\t\n])"(?:[^"]++|"")*+"(?![^,;|\t\r\n])')
LINE = re.compile(r"[^\r\n\f]+")
RULE = re.compile(r"[-=:|+ ]*-{3}[-=:|+ ]*")
PUNCTUATION = re.compile(r"(?<=\d),(?=\d{3})|[,;]\s*$")
# Lines of prose seldom have the same number of delimiters for so long.
MIN_ROWS, MIN_REGULAR = 4, 0.8


class Table(NamedTuple):
    start: int
    rows: list[int]
    """Where each row below the first ends."""
    header: str
    is_header_sure: bool
    """If not, the first row may be data, which must not be counted again."""

    @property
    def end(self) -> int:
        return self.rows[-1]


def find_tables(text: str) -> list[Table]:
    """Return the tables in order. None overlaps another."""
    masked = QUOTED_CELL.sub(lambda cell: re.sub(r"\D", "x", cell[0]), text)
    lines = list(LINE.finditer(masked))
    found = [table for delimiter in DELIMITERS for table in _tables(text, lines, delimiter)]
    tables: list[Table] = []
    for table in sorted(found, key=lambda table: (table.start, -table.end)):
        if not tables or table.start > tables[-1].end:
            tables.append(table)
    return tables


def _tables(text: str, lines: list[re.Match[str]], delimiter: re.Pattern[str]) -> Iterator[Table]:
    for is_delimited, group in groupby(lines, lambda line: bool(delimiter.search(line[0].strip()))):
        rows = list(group)
        if is_delimited and len(rows) >= MIN_ROWS:
            cells = [delimiter.split(row[0]) for row in rows]
            for first, last in _extents(text, rows, cells):
                if delimiter.search(PUNCTUATION.sub("", rows[first][0])):
                    yield _table(text, rows[first:last], cells[first:last])


def _extents(text: str, rows: list[re.Match[str]], cells: list[list[str]]) -> Iterator[tuple[int, int]]:
    """A blank line ends a table, and a page break does not."""
    gaps = [n for n in range(1, len(rows)) if text.count("\n", rows[n - 1].end(), rows[n].start()) > 1]
    for first, last in zip([0, *gaps], [*gaps, len(rows)], strict=True):
        widths = [len(row) for row in cells[first:last]]
        usual = mode(widths)
        if widths.count(usual) >= max(MIN_ROWS, MIN_REGULAR * len(widths)):
            yield first + widths.index(usual), last


def _table(text: str, rows: list[re.Match[str]], cells: list[list[str]]) -> Table:
    """A header is sure if it is ruled off, or if it has no digit and a column below it always has one."""
    is_ruled = bool(RULE.fullmatch(rows[1][0]))
    has_figures = any(all(map(_has_digit, column)) for column in zip(*cells[1:], strict=False))
    header = text[rows[0].start() : rows[is_ruled].end()]
    is_sure = is_ruled or (has_figures and not _has_digit(header))
    return Table(rows[0].start(), [row.end() for row in rows[1 + is_ruled :]], header, is_sure)


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
