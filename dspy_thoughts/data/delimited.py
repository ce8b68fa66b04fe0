"""Read the lines of a text file, and the rows of a CSV or TSV file, in bounded memory."""

import csv
import gzip
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from dspy_thoughts.data.tables import TOP_ROWS, Header, Record, Row, find_header, table_rows
from dspy_thoughts.search.limits import MAX_CHARACTERS

MAX_LINE = 5 * MAX_CHARACTERS
FENCE = re.compile(r"```\w*")
LINE_END = re.compile(r"\r\n?")


def read_lines(path: Path, limit: int = MAX_LINE) -> Iterator[str]:
    """Yield each line with its own ending."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
            if len(line) > limit:
                raise ValueError(f"line {number} is longer than the limit of {limit:,} characters.")
            yield line


def without_fence(lines: Iterator[str]) -> Iterator[str]:
    """Drop a Markdown fence around a whole file, as when it is copied from a chat. Lines keep their numbers."""
    first = next(lines, "")
    if not FENCE.fullmatch(first.strip()):
        yield first
        yield from lines
        return
    yield "\n"
    held: list[str] = []
    for line in lines:
        if line.strip():
            yield from held
            held.clear()
        if held or line.strip() == "```":
            held.append(line)
        else:
            yield line


def delimited_rows(path: Path, wanted: Collection[str], separators: str) -> Iterator[Row]:
    """Use the separator that gives the best header; of equals, the first."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines, sample = without_fence(read_lines(path)), ""
    while len(sample) < MAX_CHARACTERS and (line := next(lines, "")):
        sample += line[:MAX_CHARACTERS]
    tops = {mark: list(islice(_reader(io.StringIO(sample, newline=None), mark), TOP_ROWS)) for mark in separators}
    if headers := {mark: header for mark, top in tops.items() if (header := find_header(top, wanted))}:
        mark = max(headers, key=headers.__getitem__)
        quoting = csv.QUOTE_NONE if mark == "\t" and _quotes_are_text(path, headers[mark]) else csv.QUOTE_MINIMAL
        yield from table_rows(_records(path, mark, quoting), wanted, mark)


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _records(path: Path, separator: str, quoting: Any) -> Iterator[Record]:
    """Yield each record normalized, and with its leading spaces and line endings as they are."""
    source: list[str] = []

    def lines() -> Iterator[str]:
        for line in without_fence(read_lines(path)):
            source.append(line)
            yield LINE_END.sub("\n", line)

    number = 1
    try:
        for cells in _reader(lines(), separator, quoting=quoting, strict=True):
            verbatim = next(csv.reader(source, delimiter=separator, quoting=quoting))
            # Only the first reading sees a quote that opens after a space.
            agree = [LINE_END.sub("\n", cell).lstrip(" ") for cell in verbatim] == [cell.lstrip(" ") for cell in cells]
            yield cells, verbatim if agree else cells
            source.clear()
            number += 1
    except csv.Error:
        raise ValueError(f'row {number} has a quote that is not closed, or an inner one that is not "".') from None


def _quotes_are_text(path: Path, header: Header) -> bool:
    """Tell TSV that has no quoting from TSV as spreadsheets write it, by which reading gives a table."""
    below = islice(without_fence(read_lines(path)), header.index, None)
    if len(tabs := {line.count("\t") for line in below if line.strip()}) > 1:
        return False
    try:
        records = enumerate(_records(path, "\t", csv.QUOTE_MINIMAL), 1)
        spanning = [number for number, (cells, _) in records if "\n" in "".join(cells)]
    except ValueError:
        return True
    if spanning and tabs != {0}:
        raise ValueError(
            f"row {spanning[0]} has a cell that opens with a quote, so the lines below may be rows or part of that "
            "cell. Save the file as CSV or JSON Lines."
        )
    return False
