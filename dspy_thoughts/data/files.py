"""Stream the rows of a data file, guessing no types: those come from the signature."""

import gzip
import json
import math
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import count, islice
from pathlib import Path
from typing import Any

from dspy_thoughts.data import hub
from dspy_thoughts.data.delimited import MAX_LINE, delimited_rows, read_lines, without_fence
from dspy_thoughts.data.tables import TOP_ROWS, Record, Row, find_header, table_rows
from dspy_thoughts.search.limits import MAX_NESTING

TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".txt")
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".xlsx")
MAX_BYTES = 500_000_000
# What a cell and a row take in memory, however little they take in a packed file.
CELL_BYTES, ROW_BYTES = 8, 200
PARQUET_BATCH = 256
# As `Dataset.to_json` writes a file, whatever it is called.
ONE_OBJECT_A_LINE = re.compile(r"\s*+\{[^\r\n]*\}[ \t]*+[\r\n]\s*+\{")
# How xlsx stores the characters that XML cannot hold, and an underscore that would look like such an escape.
SHEET_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")


def read_rows(source: str | Path, wanted: Collection[str] = ()) -> list[Row]:
    """Read all rows into memory. A file that is too large for that, or has a bad row, is refused."""
    rows = []
    for row in stream_rows(source, wanted, MAX_BYTES):
        if row.error:
            raise ValueError(f"{source}: {row.place} {row.error}")
        rows.append(row)
    return rows


def stream_rows(source: str | Path, wanted: Collection[str], max_bytes: float = math.inf) -> Iterator[Row]:
    """Yield a file's rows. A line of text has the column `text`; a JSON item that is no object, `item` and `index`.

    The `wanted` columns help to tell a table's header from a title above it.
    """
    try:
        if str(source).startswith(hub.PREFIX) or Path(source).is_dir():
            yield from _dataset_rows(str(source), wanted, max_bytes)
        else:
            yield from _file_rows(Path(source), wanted, max_bytes)
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text. Save it again as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError(f"{source}: it is damaged, or is no gzip file.") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _file_rows(path: Path, wanted: Collection[str], max_bytes: float) -> Iterable[Row]:
    is_packed = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if is_packed else path).suffix.lower()
    if suffix not in (TEXT_SUFFIXES if is_packed else SUFFIXES):
        raise ValueError(f"a data file ends in one of {', '.join(SUFFIXES)}. One of text may be packed as .gz.")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file.")
    max_bytes = MAX_BYTES if suffix == ".json" else max_bytes
    _check_bytes(path.stat().st_size, max_bytes)
    if is_packed and max_bytes < math.inf:
        with gzip.open(path) as file:
            _check_bytes(file.seek(int(max_bytes) + 1), max_bytes, so_far=True)
    match suffix:
        case ".parquet":
            return _parquet_rows(path, max_bytes)
        case ".xlsx":
            return _sheet_rows(path, wanted, max_bytes)
        case ".json":
            return _json_rows("".join(without_fence(read_lines(path, MAX_BYTES))), wanted)
        case ".jsonl":
            return _json_lines(without_fence(read_lines(path)))
        case ".txt":
            return (Row({"text": line.rstrip("\r\n")}, place) for place, line in _numbered(read_lines(path)))
    return delimited_rows(path, wanted, "\t,;" if suffix == ".tsv" else ",;\t")


def _check_bytes(size: int, limit: float, so_far: bool = False) -> None:
    if size > limit:
        holds = f"it unpacks to {size / 1e6:,.0f} MB or more" if so_far else f"it holds {size / 1e6:,.0f} MB"
        raise ValueError(f"{holds}, and the limit is {limit / 1e6:,.0f}. Give a sample.")


def _dataset_rows(source: str, wanted: Collection[str], max_bytes: float) -> Iterator[Row]:
    from datasets.exceptions import DatasetBuildError

    def rows_of(files: list[Path]) -> Iterator[Row]:
        for file in files:
            for row in stream_rows(file, wanted, max_bytes):
                row.place = f"{file}, {row.place}"
                yield row

    try:
        splits = hub.load_splits(source)
    except DatasetBuildError as error:
        raise ValueError(f"its files cannot be read as one data set ({error.__cause__ or error}).") from None
    if all(isinstance(part, list) for part in splits.values()):
        _check_bytes(sum(file.stat().st_size for files in splits.values() for file in files), max_bytes)
        return hub.rows_of_splits({name: rows_of(files) for name, files in splits.items()})
    _check_bytes(sum(rows.data.nbytes for rows in splits.values()), max_bytes)
    return hub.rows_of_splits(splits)


def _parquet_rows(path: Path, max_bytes: float) -> Iterator[Row]:
    """A file stores a repeated value once, so its own sizes only bound how large one value can be."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        cells = sum(group.column(n).num_values for group in groups for n in range(group.num_columns))
        _check_bytes(sum(group.total_byte_size for group in groups), max_bytes)
        _check_bytes(size := file.metadata.num_rows * ROW_BYTES + cells * CELL_BYTES, max_bytes, so_far=True)
        if any(group.total_byte_size > MAX_LINE * group.num_rows > 0 for group in groups):
            raise ValueError(f"a row is longer than the limit of {MAX_LINE:,} bytes.")
        features, numbers = None, count(1)
        if b"huggingface" in (file.schema_arrow.metadata or {}):
            from datasets import Features

            features = Features.from_arrow_schema(file.schema_arrow)
        at_once = MAX_BYTES // 2 // max([1, *(group.total_byte_size for group in groups)])
        for batch in file.iter_batches(min(max(at_once, 1), PARQUET_BATCH)):
            _check_bytes(size := size + batch.nbytes, max_bytes, so_far=True)
            for cells in batch.to_pylist():
                [named] = hub.with_class_names([cells], features)
                row = Row(named, f"row {next(numbers)}")
                row.verbatim = cells
                yield row


def _sheet_rows(path: Path, wanted: Collection[str], max_bytes: float) -> Iterator[Row]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()), MAX_BYTES)
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            tops = {own.title: [cells for cells, _ in islice(_records(own), TOP_ROWS)] for own in book.worksheets}
            headers = {name: header for name, top in tops.items() if (header := find_header(top, wanted))}
            if len(named := [name for name, header in headers.items() if header.has_wanted] or list(headers)) > 1:
                raise ValueError(
                    f"its sheets {', '.join(map(repr, named))} could each be the data. Save one by itself."
                )
            if named:
                yield from table_rows(_records(book[named[0]], max_bytes), wanted)
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError):
        raise ValueError("it is damaged, has a password, or is no Excel workbook.") from None


def _records(sheet: Any, max_bytes: float = math.inf) -> Iterator[Record]:
    """Yield rows as wide as the widest value so far. A sheet's own size takes in cells that only have a style."""
    sheet.reset_dimensions()
    size = width = 0
    for row in sheet.rows:
        if not row:
            yield [], []
            continue
        width = max([width, *(n for n, cell in enumerate(row, 1) if cell.value is not None)])
        verbatim: list[Any] = [*map(_cell_value, row[:width]), *[None] * (width - len(row))]
        size += CELL_BYTES * (1 + len(row) + width) + sum(len(cell) for cell in verbatim if isinstance(cell, str))
        _check_bytes(size, max_bytes, so_far=True)
        yield [cell.date() if _is_midnight(cell) else cell for cell in verbatim], verbatim


def _cell_value(cell: Any) -> Any:
    """Excel holds a date as its midnight, and only the cell's format tells the two apart."""
    from openpyxl.styles.numbers import is_datetime

    if isinstance(cell.value, str):
        return SHEET_ESCAPE.sub(lambda code: chr(int(code[1], 16)), cell.value)
    is_date = _is_midnight(cell.value) and is_datetime(cell.number_format.lower()) == "date"
    return cell.value.date() if is_date else cell.value


def _is_midnight(value: Any) -> bool:
    return isinstance(value, datetime) and value.time() == time()


def _json_rows(text: str, wanted: Collection[str]) -> Iterable[Row]:
    if ONE_OBJECT_A_LINE.match(text):
        return _json_lines(re.split(r"\r\n?|\n", text))
    if _is_object(found := _parse(text)) and wanted and all(isinstance(found.get(name), str) for name in wanted):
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
    return (_item_row(item, index, f"item {index + 1}") for index, item in enumerate(found))


def _json_lines(lines: Iterable[str]) -> Iterator[Row]:
    for index, (place, line) in enumerate(_numbered(lines)):
        try:
            row = _item_row(json.loads(line), index, place)
        except (ValueError, RecursionError) as error:
            row = Row({"line": line.rstrip("\r\n")}, place)
            row.error = _json_fault(error)
        yield row


def _numbered(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    return ((f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip())


def _is_object(item: Any) -> bool:
    return isinstance(item, dict)


def _item_row(item: Any, index: int, place: str) -> Row:
    return Row(item if _is_object(item) else {"item": item, "index": index}, place)


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"line {getattr(error, 'lineno', 1)} {_json_fault(error)}") from None


def _json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"is nested more than {MAX_NESTING} deep."
    return f"is not valid JSON ({getattr(error, 'msg', error)})."
