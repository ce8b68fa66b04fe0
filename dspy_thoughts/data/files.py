"""Read a data file as it stands, guessing no types: those come from the signature."""

import csv
import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from dspy_thoughts.search.tasks import Values

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".txt", ".parquet")
HEADER_WITHIN = 20
HUB = "hf:"


def read_rows(source: str | Path) -> list[Values]:
    """The file's rows. A line of text has the column `text`; a JSON item that is no object, `item` and `index`."""
    path = Path(source)
    if str(source).startswith(HUB) or path.is_dir():
        return _dataset_rows(str(source))
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: a data file ends in one of {', '.join(SUFFIXES)}.")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file.")
    try:
        if suffix == ".parquet":
            return _load(path, "parquet")
        text = path.read_text("utf-8-sig")
        if suffix == ".txt":
            return [{"text": line} for line in text.split("\n") if line.strip()]
        return _json_rows(text, suffix) if suffix.startswith(".json") else _csv_rows(path, text)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _dataset_rows(source: str) -> list[Values]:
    """A data set from the hub or from `save_to_disk`. Where it has several splits, each row names its own."""
    import datasets

    datasets.disable_progress_bars()
    if source.startswith(HUB):
        found = datasets.load_dataset(*source.removeprefix(HUB).split(":", 1))
    else:
        found = datasets.load_from_disk(source)
    splits = found if isinstance(found, dict) else {"train": found}
    # A split called train is where validation problems come from too, so its rows stay free.
    return [{**({} if name == "train" else {"split": name}), **row} for name, rows in splits.items() for row in rows]


def _json_rows(text: str, suffix: str) -> list[Values]:
    # Not through `datasets`, which would turn a date into a datetime and refuse a list of lists.
    if suffix == ".jsonl":
        items = [_parse(line, number) for number, line in enumerate(text.split("\n")) if line.strip()]
    elif not isinstance(items := _parse(text, 0), list):
        raise ValueError("it must hold a JSON list, with one item for each problem.")
    return [item if isinstance(item, dict) else {"item": item, "index": index} for index, item in enumerate(items)]


def _parse(text: str, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {lines_before + error.lineno} is not valid JSON ({error.msg}).") from None


def _csv_rows(path: Path, text: str) -> list[Values]:
    from datasets import Features, Value

    separator, top, table = _find_header(text)
    if not any(map(_width, table[top + 1 :])):
        return []
    names = [name.strip() or f"column_{number}" for number, name in enumerate(table[top], 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}.")
    for number, cells in enumerate(table[top:], top + 1):
        if _width(cells[len(names) :]):
            raise ValueError(f"row {number} has more cells than the header. Quote any that hold {separator!r}.")
    layout = {"sep": separator, "skiprows": top + 1, "header": None, "names": names, "usecols": names}
    as_text = {"features": Features(dict.fromkeys(names, Value("string"))), "keep_default_na": False}
    rows = _load(path, "csv", encoding="utf-8-sig", skipinitialspace=True, **layout, **as_text)
    return [row for row in rows if _width([cell or "" for cell in row.values()])]


def _find_header(text: str) -> tuple[str, int, list[list[str]]]:
    """The separator, the header's index and the cells. Rows of one cell above a wider table are titles."""
    readings = []
    for separator in ",;\t":
        table = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        filled = [number for number, cells in enumerate(table[:HEADER_WITHIN]) if _width(cells)]
        top = next((number for number in filled if _width(table[number]) > 1), None)
        if top is not None and all(len(cells) >= _width(table[top]) for cells in table[top:] if _width(cells)):
            readings.append((top, -_width(table[top]), separator, table))
        elif separator == ",":
            plain = separator, filled[0] if filled else 0, table
    if not readings:
        return plain
    top, _, separator, table = min(readings)
    return separator, top, table


def _width(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _load(path: Path, kind: str, **options: Any) -> list[Values]:
    import datasets

    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        # `datasets` reads a path as a pattern, so a name with brackets in it would match nothing.
        copy = shutil.copyfile(path, f"{scratch}/data.{kind}")
        read = getattr(datasets.Dataset, f"from_{kind}")
        try:
            return read(copy, cache_dir=scratch, keep_in_memory=True, **options).to_list()
        except datasets.exceptions.DatasetGenerationError as error:
            raise ValueError(str(error.__cause__).strip().splitlines()[0]) from None
