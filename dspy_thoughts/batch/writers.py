"""Write rows one at a time as JSON Lines, CSV, xlsx or Parquet. Text never becomes a formula."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from dspy_thoughts.search.tasks import Values

Rows = Callable[[], Iterable[Values]]
"""Gives the rows, as often as it is called."""

FORMULA = re.compile(r"\s*[=+\-@\t\r\uff1d\uff0b\uff0d\uff20]")
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?")
MAX_SHEET_ROWS, MAX_CELL_CHARACTERS = 1_048_575, 32_767
# A spreadsheet holds a number in 15 digits.
MAX_EXACT_INTEGER = 10**15
PARQUET_GROUP = 1024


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
    is_formula = isinstance(text, str) and FORMULA.match(text) and not NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _write_sheet(path: Path, columns: Sequence[str], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        value = _plain(value)
        is_long_number = type(value) is int and abs(value) >= MAX_EXACT_INTEGER
        if not (isinstance(value, str) or is_long_number or getattr(value, "tzinfo", None)):
            return value
        text = ILLEGAL_CHARACTERS_RE.sub(lambda code: repr(code[0])[1:-1], _encodable(str(value)))
        if len(text) > MAX_CELL_CHARACTERS:
            raise ValueError(
                f"An xlsx cell holds {MAX_CELL_CHARACTERS:,} characters. Name the same output .csv instead."
            )
        made = WriteOnlyCell(sheet, text)
        made.data_type = "s"
        return made

    try:
        sheet.append(list(map(cell, columns)))
        for row in rows():
            sheet.append([cell(row.get(name)) for name in columns])
    finally:
        book.save(path)


def _write_parquet(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """A column whose values have no type in common is written as text."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    def groups() -> Iterable[list[Values]]:
        remaining = iter(rows())
        return iter(lambda: list(islice(remaining, PARQUET_GROUP)), [])

    types: dict[str, Any] = dict.fromkeys(columns, pa.null())
    for group in groups():
        for name in [name for name in columns if types[name] is not None]:
            try:
                own = pa.array([row.get(name) for row in group]).type
                schemas = [pa.schema({name: kind}) for kind in (types[name], own)]
                types[name] = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            except (pa.ArrowException, OverflowError, UnicodeError):
                types[name] = None
    as_text = {name for name, kind in types.items() if kind is None or "struct<>" in str(kind)}
    schema = pa.schema({name: pa.string() if name in as_text else types[name] for name in columns})
    with ParquetWriter(path, schema) as writer:
        for group in groups():
            cells = [row | {name: _text(row.get(name)) for name in as_text} for row in group]
            writer.write_table(pa.Table.from_pylist(cells, schema))


def _plain(value: Any) -> Any:
    """Return a list, a dict or an object as its JSON."""
    return (
        value
        if value is None or isinstance(value, str | int | float | Decimal | date | time | datetime)
        else _json(value)
    )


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
