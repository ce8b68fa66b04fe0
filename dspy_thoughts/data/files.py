"""Read a data file as it stands, guessing no types: those come from the signature."""

import csv
import io
import json
import zipfile
from collections.abc import Collection
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from dspy_thoughts.data.tables import HEADER_WITHIN, Row, Table, find_header, rows_of
from dspy_thoughts.search.limits import MOST_CHARACTERS, MOST_NESTING

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".txt", ".parquet", ".xlsx")
HUB = "hf:"
MOST_BYTES = 500_000_000


def read_rows(source: str | Path, wanted: Collection[str] = ()) -> list[Row]:
    """The file's rows. A line of text has the column `text`; a JSON item that is no object, `item` and `index`.

    The `wanted` columns help to tell a table's header from a title above it.
    """
    path = Path(source)
    if str(source).startswith(HUB) or path.is_dir():
        return _dataset_rows(str(source))
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: a data file ends in one of {', '.join(SUFFIXES)}.")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file.")
    try:
        _check_bytes(path.stat().st_size)
        if suffix == ".parquet":
            return _parquet_rows(path)
        if suffix == ".xlsx":
            return _sheet_rows(path, wanted)
        text = path.read_text("utf-8-sig")
        if suffix == ".txt":
            return [Row({"text": line}, f"line {n}") for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        return _json_rows(text, suffix) if suffix.startswith(".json") else _csv_rows(text, wanted)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _check_bytes(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"it holds {size / 1e6:,.0f} MB, and the limit is {MOST_BYTES / 1e6:,.0f}. Give a sample.")


def _dataset_rows(source: str) -> list[Row]:
    """A data set from the hub or from `save_to_disk`. Where it has several splits, each row names its own."""
    import datasets

    datasets.disable_progress_bars()
    if source.startswith(HUB):
        found = datasets.load_dataset(*source.removeprefix(HUB).split(":", 1))
    else:
        found = datasets.load_from_disk(source)
    splits = found if isinstance(found, dict) else {"train": found}
    # A split called train is where validation problems come from too, so its rows stay free.
    return [
        Row({**({} if name == "train" else {"split": name}), **row}, f"{name} row {number}")
        for name, rows in splits.items()
        for number, row in enumerate(rows, 1)
    ]


def _parquet_rows(path: Path) -> list[Row]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _check_bytes(sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)))
        return [Row(row, f"row {number}") for number, row in enumerate(file.read().to_pylist(), 1)]


def _sheet_rows(path: Path, wanted: Collection[str]) -> list[Row]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()))
        book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = {sheet.title: [list(map(_cell, row)) for row in sheet.values] for sheet in book.worksheets}
    except (zipfile.BadZipFile, LookupError, SyntaxError):
        raise ValueError("it is damaged, has a password, or is no Excel workbook.") from None
    headers = {name: header for name, table in sheets.items() if (header := find_header(table, wanted))}
    if len(named := [name for name, header in headers.items() if header.has_wanted] or list(headers)) > 1:
        raise ValueError(f"its sheets {', '.join(map(repr, named))} could each be the data. Save one by itself.")
    return rows_of(sheets[named[0]], headers[named[0]].index) if named else []


def _cell(value: Any) -> Any:
    """Excel holds a date as its midnight."""
    return value.date() if isinstance(value, datetime) and value.time() == time() else value


def _json_rows(text: str, suffix: str) -> list[Row]:
    if suffix == ".jsonl":
        items = {f"line {n + 1}": _parse(line, n) for n, line in enumerate(text.split("\n")) if line.strip()}
    elif isinstance(listed := _parse(text, 0), list):
        items = {f"item {number}": item for number, item in enumerate(listed, 1)}
    else:
        raise ValueError("it must hold a JSON list, with one item for each problem.")
    return [
        Row(item if isinstance(item, dict) else {"item": item, "index": index}, place)
        for index, (place, item) in enumerate(items.items())
    ]


def _parse(text: str, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {lines_before + error.lineno} is not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise ValueError(f"line {lines_before + 1} is nested more than {MOST_NESTING} deep.") from None


def _csv_rows(text: str, wanted: Collection[str]) -> list[Row]:
    """By the separator that gives the best header."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))
    top = text[: 2 * MOST_CHARACTERS]
    headers = {mark: find_header(list(islice(_reader(top, mark), 2 * HEADER_WITHIN)), wanted) for mark in ",;\t"}
    if not (found := {mark: header for mark, header in headers.items() if header}):
        return []
    separator = max(found, key=found.__getitem__)
    table: Table = []
    try:
        for cells in _reader(text, separator, strict=separator != "\t"):
            table.append(cells)
    except csv.Error:
        raise ValueError(
            f'row {len(table) + 1} has a quote that is not closed, or an inner one that is not "".'
        ) from None
    return rows_of(table, found[separator].index, separator)


def _reader(text: str, separator: str, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
