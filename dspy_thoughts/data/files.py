"""Read a data file as it stands, guessing no types: those come from the signature."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from dspy_thoughts.data import hub
from dspy_thoughts.data.tables import HEADER_WITHIN, Header, Row, Table, find_header, rows_of
from dspy_thoughts.search.limits import MAX_CHARACTERS, MAX_NESTING

TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".txt")
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".xlsx")
MAX_BYTES = 500_000_000
# What a cell and a row take in memory, however little they take in a packed file.
CELL_BYTES, ROW_BYTES = 8, 200
FENCE = re.compile(r"```\w*")
# As `Dataset.to_json` writes a file, whatever it is called.
ONE_OBJECT_A_LINE = re.compile(r"\s*+\{.*\}[ \t]*+\n\s*+\{")


def read_rows(source: str | Path, wanted: Collection[str] = ()) -> list[Row]:
    """Read a file's rows. A line of text has the column `text`; a JSON item that is no object, `item` and `index`.

    The `wanted` columns help to tell a table's header from a title above it.
    """
    path = Path(source)
    is_packed = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if is_packed else path).suffix.lower()
    try:
        if str(source).startswith(hub.PREFIX) or path.is_dir():
            return _dataset_rows(str(source), wanted)
        if suffix not in (TEXT_SUFFIXES if is_packed else SUFFIXES):
            raise ValueError(f"a data file ends in one of {', '.join(SUFFIXES)}. One of text may be packed as .gz.")
        if not path.is_file():
            raise FileNotFoundError(f"{path}: no such file.")
        _check_bytes(path.stat().st_size)
        if suffix == ".parquet":
            return _parquet_rows(path)
        if suffix == ".xlsx":
            return _sheet_rows(path, wanted)
        text = _unpacked(path) if is_packed else path.read_text("utf-8-sig")
        if suffix == ".txt":
            return [Row({"text": line}, f"line {n}") for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        text = "".join(without_fence(io.StringIO(text))) if text.startswith("```") else text
        return _json_rows(text, suffix, wanted) if suffix.startswith(".json") else _csv_rows(text, wanted)
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text. Save it again as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _check_bytes(size: int, so_far: bool = False) -> None:
    if size > MAX_BYTES:
        holds = f"it unpacks to {size / 1e6:,.0f} MB or more" if so_far else f"it holds {size / 1e6:,.0f} MB"
        raise ValueError(f"{holds}, and the limit is {MAX_BYTES / 1e6:,.0f}. Give a sample.")


def _unpacked(path: Path) -> str:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            _check_bytes(len(text := file.read(MAX_BYTES + 1)), so_far=True)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError("it is damaged, or is no gzip file.") from None
    return text


def _dataset_rows(source: str, wanted: Collection[str]) -> list[Row]:
    from datasets.exceptions import DatasetBuildError

    try:
        splits = hub.load_splits(source)
    except DatasetBuildError as error:
        raise ValueError(f"its files cannot be read as one data set ({error.__cause__ or error}).") from None
    if all(isinstance(part, list) for part in splits.values()):
        _check_bytes(sum(file.stat().st_size for files in splits.values() for file in files))
        return hub.rows_of_splits({name: _rows_of_files(files, wanted) for name, files in splits.items()})
    _check_bytes(sum(rows.data.nbytes for rows in splits.values()))
    return hub.rows_of_splits(splits)


def _rows_of_files(files: list[Path], wanted: Collection[str]) -> list[Row]:
    return [Row(row, f"{file}, {row.place}", row.separator) for file in files for row in read_rows(file, wanted)]


def _parquet_rows(path: Path) -> list[Row]:
    """A file stores a repeated value once, so its own sizes only bound how large one value can be."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        cells = sum(group.column(n).num_values for group in groups for n in range(group.num_columns))
        _check_bytes(sum(group.total_byte_size for group in groups))
        _check_bytes(size := file.metadata.num_rows * ROW_BYTES + cells * CELL_BYTES, so_far=True)
        at_once = MAX_BYTES // 2 // max([1, *(group.total_byte_size for group in groups)])
        batches, features = [], None
        for batch in file.iter_batches(min(max(at_once, 1), 4096)):
            _check_bytes(size := size + batch.nbytes, so_far=True)
            batches.append(batch)
        if b"huggingface" in (file.schema_arrow.metadata or {}):
            from datasets import Features

            features = Features.from_arrow_schema(file.schema_arrow)
    rows = hub.with_class_names((row for batch in batches for row in batch.to_pylist()), features)
    return [Row(row, f"row {number}") for number, row in enumerate(rows, 1)]


def _sheet_rows(path: Path, wanted: Collection[str]) -> list[Row]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()))
        book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = {sheet.title: _sheet_table(sheet) for sheet in book.worksheets}
    except (zipfile.BadZipFile, LookupError, SyntaxError):
        raise ValueError("it is damaged, has a password, or is no Excel workbook.") from None
    headers = {name: header for name, table in sheets.items() if (header := find_header(table, wanted))}
    if len(named := [name for name, header in headers.items() if header.has_wanted] or list(headers)) > 1:
        raise ValueError(f"its sheets {', '.join(map(repr, named))} could each be the data. Save one by itself.")
    return rows_of(sheets[named[0]], headers[named[0]], wanted) if named else []


def _sheet_table(sheet: Any) -> Table:
    """The cells up to the last that has a value. A sheet's own size takes in every cell that only has a style."""
    sheet.reset_dimensions()
    table: Table = []
    size = width = 0
    for number, row in enumerate(sheet.values):
        size += CELL_BYTES * (1 + len(row))
        if filled := [n for n, cell in enumerate(row, 1) if cell is not None]:
            table += [[]] * (number - len(table)) + [list(map(cell_value, row[: filled[-1]]))]
            size, width = size + sum(len(cell) for cell in table[-1] if isinstance(cell, str)), max(width, filled[-1])
        _check_bytes(size + CELL_BYTES * width * len(table), so_far=True)
    return [row and row + [None] * (width - len(row)) for row in table]


def cell_value(value: Any) -> Any:
    """Excel holds a date as its midnight."""
    return value.date() if isinstance(value, datetime) and value.time() == time() else value


def _json_rows(text: str, suffix: str, wanted: Collection[str]) -> list[Row]:
    if suffix == ".jsonl" or ONE_OBJECT_A_LINE.match(text):
        return _items({f"line {n + 1}": _parse(line, n) for n, line in enumerate(text.split("\n")) if line.strip()})
    if _is_object(found := _parse(text, 0)) and wanted and all(isinstance(found.get(name), str) for name in wanted):
        found = [found]  # As in MATH, which has a file for each problem.
    if not isinstance(found, list):
        held = found.items() if isinstance(found, dict) else ()
        lists = {key: rows for key, rows in held if rows and isinstance(rows, list) and all(map(_is_object, rows))}
        if len(lists) > 1 and all(map(hub.split_named, lists)):
            return hub.rows_of_splits(lists)
        if len(lists) > 1:
            raise ValueError(f"its lists {', '.join(map(repr, lists))} could each be the data. Save one by itself.")
        if not lists:
            raise ValueError("it must hold a JSON list with one item for each problem, by itself or under one key.")
        [found] = lists.values()
    return _items({f"item {number}": item for number, item in enumerate(found, 1)})


def _is_object(item: Any) -> bool:
    return isinstance(item, dict)


def _items(items: dict[str, Any]) -> list[Row]:
    return [
        Row(item if _is_object(item) else {"item": item, "index": index}, place)
        for index, (place, item) in enumerate(items.items())
    ]


def _parse(text: str, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {lines_before + error.lineno} is not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise ValueError(f"line {lines_before + 1} is nested more than {MAX_NESTING} deep.") from None


def _csv_rows(text: str, wanted: Collection[str]) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    separator, header = find_separator(text[: 2 * MAX_CHARACTERS], wanted)
    if not header:
        return []
    table: Table = []
    try:
        for cells in csv_reader(io.StringIO(text), separator, strict=separator != "\t"):
            table.append(cells)
    except csv.Error:
        raise ValueError(
            f'row {len(table) + 1} has a quote that is not closed, or an inner one that is not "".'
        ) from None
    return rows_of(table, header, wanted, separator)


def find_separator(top: str, wanted: Collection[str]) -> tuple[str, Header | None]:
    """Return the separator that gives the best header, and that header."""
    tables = {mark: list(islice(csv_reader(io.StringIO(top), mark), 2 * HEADER_WITHIN)) for mark in ",;\t"}
    found = {mark: header for mark, table in tables.items() if (header := find_header(table, wanted))}
    separator = max(found, key=found.__getitem__, default=",")
    return separator, found.get(separator)


def csv_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def without_fence(lines: Iterable[str]) -> Iterator[str]:
    """Drop a Markdown fence around a whole file, as when it is copied from a chat. Lines keep their numbers."""
    lines = iter(lines)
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
