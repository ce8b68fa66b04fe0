"""Find the header and the rows in a grid of cells, as a CSV file or a sheet holds them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

HEADER_WITHIN, TOP_ROWS = 20, 40
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)

Record = tuple[list[Any], list[Any]]
"""A row's cells, normalized and verbatim."""


class Row(dict[str, Any]):
    """Cells by column, and where in its file they stand."""

    def __init__(self, cells: Any, place: str, separator: str | None = None) -> None:
        super().__init__(cells)
        self.place, self.separator = place, separator
        self.error: str | None = None
        """Why the row cannot be used, worded to follow its place."""
        self.verbatim: dict[str, Any] = {}
        """Cells as the file holds them, where reading normalizes them."""
        self.typed: dict[str, Any] = {}
        """Values that have been read already, and go to the row's example as they are."""


class Header(NamedTuple):
    """Header candidate, ordered by quality."""

    has_wanted: bool
    fits: bool
    """Whether it has several cells, and no row below it has fewer."""
    height: int
    width: int

    @property
    def index(self) -> int:  # type: ignore[override]
        return -self.height


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip()) or (isinstance(cell, float) and cell != cell)


def find_header(table: list[list[Any]], wanted: Collection[str]) -> Header | None:
    """Return the first row with the wanted names or else, since rows of one cell are titles, the first with several."""
    names, found = set(map(plain_name, wanted)), []
    for index, cells in enumerate(table[:HEADER_WITHIN]):
        if own := [plain_name(str(cell)) for cell in cells if not is_empty(cell)]:
            below = [row for row in table[index:TOP_ROWS] if not all(map(is_empty, row))]
            fits = len(own) > 1 and all(len(row) >= len(own) for row in below) and (index == 0 or len(below) > 1)
            found.append(Header(bool(names) and names <= set(own), fits, -index, len(own)))
    return max(found, default=None)


def check_is_header(names: Collection[str], wanted: Collection[str]) -> None:
    """Raise a clear error if a row that has failed as a header reads like a problem."""
    if wanted and any(re.search(r"[?=]|\A[-+(]?\d|\w\.\Z", name) or len(name.split()) > 5 for name in names):
        first = ", ".join(names)[:60]
        raise ValueError(f"the table seems to have no header, since its first row is {first!r}. {by_position(wanted)}")


def by_position(fields: Collection[str]) -> str:
    flags = " ".join(f"--column {name}={n}" for n, name in enumerate(fields, 1))
    return f"Add a row that names the columns, or give the position of each input and output with columns= or {flags}."


def check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}.")


def table_rows(table: Iterator[Record], wanted: Collection[str], separator: str | None = None) -> Iterator[Row]:
    """Yield the rows below the header, but for empty ones and its repeats. Wanted positions mean that there is none."""
    records = list(islice(table, TOP_ROWS))
    if not (header := find_header(top := [cells for cells, _ in records], wanted)):
        return
    start, titles = header.index, top[header.index]
    names = [f"column_{n}" if is_empty(title) else str(title).strip() for n, title in enumerate(titles, 1)]
    if wanted and all(name.isdecimal() for name in wanted) and not header.has_wanted:
        start, titles, names = -1, [], [str(n + 1) for n in range(max(map(len, top)))]
    elif not header.has_wanted and (len(set(names)) < len(names) or start + 1 == len(top)):
        check_is_header(names, wanted)
    check_distinct(names)
    row, first_cell = None, ""
    for number, (cells, verbatim) in enumerate(chain(records[start + 1 :], table), start + 2):
        if not (filled := [cell for cell in cells if not is_empty(cell)]) or (cells == titles and len(titles) > 1):
            continue
        if row is not None:
            yield row  # One behind, since only the last can be a total.
        if not separator:  # A cell of a sheet cannot have slipped into the wrong column.
            names += [f"column_{n + 1}" for n in range(len(names), len(cells))]
        row, first_cell = Row(zip_longest(names, cells[: len(names)]), f"row {number}", separator), str(filled[0])
        row.verbatim = {name: cell for name, cell in zip(names, verbatim, strict=False) if cell != row[name]}
        if extra := [str(cell) for cell in cells[len(names) :] if not is_empty(cell)]:
            row.error = f"has more cells than the header: {', '.join(extra)}. Quote any that hold {separator!r}."
    if row is not None:
        if TOTAL.fullmatch(first_cell.strip()):
            row.error = f"is the last, and begins with {first_cell!r}. Delete it, or move it up if it is a problem."
        yield row
