"""Read a data file a row at a time, so that memory does not grow with it."""

import csv
import gzip
import json
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from dspy_thoughts.data.files import MAX_BYTES, cell_value, csv_reader, find_separator, read_rows, without_fence
from dspy_thoughts.data.tables import HEADER_WITHIN, Row, check_distinct, column_names, find_header, is_empty

PARQUET_BATCH = 256


class BadRow(Row):
    """A row that cannot be read, with as much of it as can be."""

    def __init__(self, cells: dict[str, Any], place: str, reason: str) -> None:
        super().__init__(cells, place)
        self.reason = reason


def stream_rows(source: str | Path, wanted: Collection[str]) -> Iterator[Row]:
    """Yield every row, in order. A JSON list, a folder and a hub's data set are read whole."""
    path = Path(source)
    is_packed = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if is_packed else path).suffix.lower()
    try:
        if not path.is_file() or suffix not in (".csv", ".tsv", ".jsonl", ".txt", ".parquet", ".xlsx"):
            yield from read_rows(source, wanted)
        elif suffix == ".parquet":
            yield from _parquet_rows(path)
        elif suffix == ".xlsx":
            yield from _sheet_rows(path, wanted)
        else:
            with (gzip.open if is_packed else open)(path, "rt", encoding="utf-8-sig") as file:
                yield from _text_rows(file, suffix, wanted)
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text. Save it again as UTF-8.") from None
    except (csv.Error, EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{source} is damaged: {error}.") from None


def _text_rows(file: IO[str], suffix: str, wanted: Collection[str]) -> Iterator[Row]:
    lines = iter(file) if suffix == ".txt" else without_fence(file)
    if suffix in (".txt", ".jsonl"):
        numbered = ((f"line {number}", line.rstrip("\n")) for number, line in enumerate(lines, 1) if line.strip())
        yield from (
            Row({"text": line}, place) if suffix == ".txt" else _json_row(line, place) for place, line in numbered
        )
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    top = list(islice(lines, 50 * HEADER_WITHIN))
    separator, _ = find_separator("".join(top), wanted)
    yield from _table_rows(csv_reader(chain(top, lines), separator, strict=separator != "\t"), wanted, separator)


def _json_row(line: str, place: str) -> Row:
    try:
        item = json.loads(line)
    except (ValueError, RecursionError):
        return BadRow({"line": line}, place, "it is not valid JSON.")
    return Row(item if isinstance(item, dict) else {"item": item}, place)


def _table_rows(table: Iterable[list[Any]], wanted: Collection[str], separator: str | None = None) -> Iterator[Row]:
    lines = iter(table)
    top = list(islice(lines, 2 * HEADER_WITHIN))
    if not (header := find_header(top, wanted)):
        return
    start, names = column_names(top, header, wanted)
    check_distinct(names)
    for number, cells in enumerate(chain(top[start + 1 :], lines), start + 2):
        values = dict(zip(names, [*cells, *[None] * len(names)], strict=False))
        if extra := [str(cell) for cell in cells[len(names) :] if not is_empty(cell)]:
            yield BadRow(values, f"row {number}", f"it has more cells than the header: {', '.join(extra)}")
        elif cells:
            yield Row(values, f"row {number}", separator)


def _parquet_rows(path: Path) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        rows = (row for batch in file.iter_batches(PARQUET_BATCH) for row in batch.to_pylist())
        yield from (Row(row, f"row {number}") for number, row in enumerate(rows, 1))


def _sheet_rows(path: Path, wanted: Collection[str]) -> Iterator[Row]:
    from zipfile import BadZipFile

    from openpyxl import load_workbook

    def cells_of(sheet: Any) -> Iterator[list[Any]]:
        """A row with no value at all may be there only for its style."""
        sheet.reset_dimensions()
        for row in sheet.values:
            width = max((n for n, cell in enumerate(row, 1) if cell is not None), default=0)
            yield list(map(cell_value, row[:width]))

    try:
        book = load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, LookupError, SyntaxError):
        raise ValueError(f"{path} is damaged, has a password, or is no Excel workbook.") from None
    try:
        headers = {own: find_header(list(islice(cells_of(own), 2 * HEADER_WITHIN)), wanted) for own in book.worksheets}
        sheets = [own for own, header in headers.items() if header and header.has_wanted]
        sheets = sheets or [own for own, header in headers.items() if header]
        if len(sheets) > 1:
            raise ValueError(f"{path} has several sheets that could be the data. Save one by itself.")
        yield from _table_rows(cells_of(sheets[0]), wanted) if sheets else ()
    finally:
        book.close()
