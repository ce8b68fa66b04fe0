"""Find the header and the rows in a grid of cells, as a CSV file or a sheet holds them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

HEADER_WITHIN = 20
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)

Table = list[list[Any]]


class Row(dict[str, Any]):
    """Cells by column, and where in its file they stand."""

    def __init__(self, cells: Mapping[str, Any], place: str, separator: str | None = None) -> None:
        super().__init__(cells)
        self.place, self.separator = place, separator


class Header(NamedTuple):
    """Of two readings of a file, the greater is the better."""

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


def find_header(table: Table, wanted: Collection[str]) -> Header | None:
    """Return the first row with the wanted names or else, since rows of one cell are titles, the first with several."""
    names, found = set(map(plain_name, wanted)), []
    for index, cells in enumerate(table[:HEADER_WITHIN]):
        if own := [plain_name(str(cell)) for cell in cells if not is_empty(cell)]:
            below = [row for row in table[index : 2 * HEADER_WITHIN] if not all(map(is_empty, row))]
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


def column_names(table: Table, header: Header, wanted: Collection[str]) -> tuple[int, list[str]]:
    """Return the header's row and its names. Where the wanted columns are positions, there is no header."""
    top = header.index
    names = [f"column_{n}" if is_empty(name) else str(name).strip() for n, name in enumerate(table[top], 1)]
    if wanted and all(name.isdecimal() for name in wanted) and not header.has_wanted:
        top, names = -1, [str(n + 1) for n in range(max(map(len, table)))]
    elif not header.has_wanted and (len(set(names)) < len(names) or top + 1 == len(table)):
        check_is_header(names, wanted)
    return top, names


def rows_of(table: Table, header: Header, wanted: Collection[str], separator: str | None = None) -> list[Row]:
    top, names = column_names(table, header, wanted)
    check_distinct(names)
    rows, first = [], ""
    for number, cells in enumerate(table[top + 1 :], top + 2):
        if not all(map(is_empty, cells[len(names) :])):
            remedy = f" Quote any that hold {separator!r}." if separator else ""
            raise ValueError(f"row {number} has more cells than the header.{remedy}")
        if (top < 0 or cells != table[top]) and (filled := [cell for cell in cells if not is_empty(cell)]):
            rows.append(Row(dict(zip(names, [*cells, *[None] * len(names)], strict=False)), f"row {number}", separator))
            first = str(filled[0]).strip()
    if TOTAL.fullmatch(first):
        raise ValueError(
            f"the last row, {rows[-1].place}, begins with {first!r}. Delete it, or move it up if it is a problem."
        )
    return rows
