"""Write rows one at a time as JSON Lines, CSV, xlsx or Parquet. Values are kept, and text never becomes a formula."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from dspy_thoughts.data.columns import FORMULA
from dspy_thoughts.data.tables import Row
from dspy_thoughts.search.tasks import Values

Rows = Callable[[], Iterable[Values]]
"""Gives the rows, as often as it is called."""

# A sign before digits and their separators: there is no operator, name or reference to evaluate.
SIGNED_NUMBER = re.compile(r"\s*+[-+][\d.,'\u2019\s]*+(?:(?<=\d)[eE][-+]?\d++)?%?\s*+")
# What XML cannot hold is stored as _xHHHH_, and so is the underscore of text that looks like such an escape.
NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_CHARACTERS = 1_048_575, 16_384, 32_767
SHEET_DIGITS, FIRST_SHEET_YEAR = 15, 1900
PARQUET_GROUP = 1024
SHEETS = (".csv", ".xlsx")
MARK_COLOUR, MIN_WIDTH = "FFFFE699", 14


class Cell(NamedTuple):
    """A value in a sheet, with its look in xlsx."""

    value: Any
    width: int
    is_marked: bool = False
    is_text: bool = False
    """Whether what a person types there must stay text, as 007 must."""


def check_fits(out: Path, rows: Iterable[Row]) -> None:
    """Raise an error if the output's format cannot hold the input's rows. Only xlsx has limits."""
    if out.suffix != ".xlsx":
        return
    for count, row in enumerate(rows, 1):
        if count > MAX_SHEET_ROWS or len(row) > MAX_SHEET_COLUMNS:
            limits = f"{MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} columns"
            raise ValueError(f"A sheet holds {limits}, and the data has more. Write .csv or .parquet.")
        for name, value in row.items():
            _sheet_value(name, f"a column's name in {row.place}")
            _sheet_value(value, f"{name!r} in {row.place}")


def _write_lines(path: Path, columns: Sequence[str], rows: Rows) -> None:
    with path.open("wb") as file:
        for row in rows():
            file.write(_json(row).encode() + b"\n")


def _write_csv(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """Write with a byte-order mark, by which Excel knows UTF-8."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_csv_cell, columns))
        writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in rows())


def _csv_cell(value: Any) -> Any:
    text = _plain(value)
    if not (isinstance(text, str) and FORMULA.match(text)):
        return text
    without_currency = "".join(character for character in text if unicodedata.category(character) != "Sc")
    return text if SIGNED_NUMBER.fullmatch(without_currency) else f"'{text}"


def _write_sheet(path: Path, columns: Sequence[str], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    wrapped, bold, marked = (
        Alignment(wrap_text=True, vertical="top"),
        Font(bold=True),
        PatternFill("solid", MARK_COLOUR),
    )

    def cell(value: Any, column: str) -> Any:
        made = WriteOnlyCell(sheet, _sheet_value(value, f"a value of {column!r}"))
        if isinstance(made.value, str):
            made.data_type = "s"
        if isinstance(value, Cell):
            made.alignment = wrapped
            if value.is_marked:
                made.fill = marked
            if value.is_text:
                made.number_format = "@"
        return made

    def title(name: str) -> Any:
        made = cell(name, name)
        made.alignment, made.font = wrapped, bold
        return made

    try:
        remaining = iter(rows())
        first = next(remaining)
        sheet.freeze_panes = "A2"
        for number, name in enumerate(columns, 1):
            width = first[name].width if isinstance(first.get(name), Cell) else 0
            sheet.column_dimensions[get_column_letter(number)].width = max(width, MIN_WIDTH)
        sheet.append(list(map(title, columns)))
        for row in chain([first], remaining):
            sheet.append([cell(row.get(name), name) for name in columns])
    finally:
        book.save(path)


def _sheet_value(value: Any, place: str) -> Any:
    """Return the value if a cell can hold it as it is, and otherwise its text."""
    if _is_native(value := _plain(value)):
        return value
    text = NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", _encodable(str(value)))
    if (length := len(text.encode("utf-16-le")) // 2) > MAX_CELL_CHARACTERS:
        raise ValueError(
            f"An xlsx cell holds {MAX_CELL_CHARACTERS:,} characters, and {place} has {length:,}. "
            "Name the same output .csv instead."
        )
    return text


def _is_native(value: Any) -> bool:
    if isinstance(value, float):
        return abs(value) != float("inf")
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= SHEET_DIGITS
    if isinstance(value, date | time):
        is_finer = getattr(value, "microsecond", 0) % 1000  # A sheet counts milliseconds.
        is_earlier = isinstance(value, date) and value.year < FIRST_SHEET_YEAR
        return not (is_finer or is_earlier or getattr(value, "tzinfo", None))
    return not isinstance(value, str)


def _write_parquet(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """Write each column in its values' common type, or as text if there is none that keeps them all."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    def groups() -> Iterable[list[Values]]:
        remaining = iter(rows())
        return iter(lambda: list(islice(remaining, PARQUET_GROUP)), [])

    def widened(kind: Any, values: list[Any]) -> Any:
        schemas = [pa.schema({"column": own}) for own in (kind, pa.array(values).type)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type

    def verified(kind: Any, values: list[Any]) -> Any:
        return kind if "struct<>" not in str(kind) and _same(values, pa.array(values, kind).to_pylist()) else None

    types: dict[str, Any] = dict.fromkeys(columns, pa.null())
    for step in (widened, verified):
        for group in groups():
            for name in [name for name in columns if types[name] is not None]:
                try:
                    types[name] = step(types[name], [row.get(name) for row in group])
                except (pa.ArrowException, OverflowError, TypeError, ValueError):
                    types[name] = None
    as_text = {name for name, kind in types.items() if kind is None}
    schema = pa.schema({name: pa.string() if name in as_text else types[name] for name in columns})
    with ParquetWriter(path, schema) as writer:
        for group in groups():
            cells = [row | {name: _text(row.get(name)) for name in as_text} for row in group]
            writer.write_table(pa.Table.from_pylist(cells, schema))


def _same(given: Any, stored: Any) -> bool:
    """Return whether Arrow kept a value. A key that a dict lacks is null there, as a missing column is."""
    if isinstance(given, dict) and isinstance(stored, dict):
        return all(_same(given.get(key), stored.get(key)) for key in given | stored)
    if isinstance(given, list | tuple) and isinstance(stored, list):
        return all(map(_same, given, stored))
    are_nan = given != given and stored != stored
    return are_nan or (given == stored and isinstance(given, bool) == isinstance(stored, bool))


def _plain(value: Any) -> Any:
    """Return a list, a dict or an object as its JSON."""
    value = value.value if isinstance(value, Cell) else value
    is_scalar = value is None or isinstance(value, str | int | float | Decimal | date | time | timedelta)
    return value if is_scalar else _json(value)


def _text(value: Any) -> str | None:
    return None if value is None else _encodable(str(_plain(value)))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _json(value: Any) -> str:
    try:
        return to_json(value, fallback=str, bytes_mode="base64", inf_nan_mode="null").decode()
    except ValueError:  # Half of a character, in a row that has been refused for it.
        return json.dumps(value, default=str)


WRITERS = {".jsonl": _write_lines, ".csv": _write_csv, ".xlsx": _write_sheet, ".parquet": _write_parquet}
