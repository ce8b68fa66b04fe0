"""Find documents: those in a folder, and those that a column names."""

import os
import re
import sqlite3
import unicodedata
import warnings
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dspy_thoughts.data import hub
from dspy_thoughts.data.document_text import READERS, read_document
from dspy_thoughts.data.tables import Row

Files = str | Iterable[str] | Mapping[str, str | Path | None]
"""The inputs whose cells name documents; as a mapping, each with its folder, or with None to keep the names."""

NAME_COLUMN = "file"
DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".gz")
FILE_NAME = re.compile(rf"(?!.*://).{{1,255}}(?:{'|'.join(map(re.escape, READERS))})", re.IGNORECASE)


def document_rows(source: str | Path) -> list[Row]:
    """Return a row with the name of each document at the source, or none if it is a data file or a data set."""
    path = Path(source)
    if path.suffix.lower() in READERS.keys() - {".txt"} and not path.is_dir():
        return [Row({NAME_COLUMN: path.name}, "the document")]
    names = _visible_files(path) if path.is_dir() else []
    documents = [name for name in names if name.suffix.lower() in READERS]
    tables = [name for name in names if name.suffix.lower() in DATA_SUFFIXES]
    if _is_dataset(path, documents, tables):
        return []
    if others := sorted({*names} - {*documents, *tables}):
        count = f"{len(others):,} of its files, such as {others[0]}"
        warnings.warn(f"{source}: leaving out {count}. A document ends in one of {', '.join(READERS)}.", stacklevel=2)
    is_by_split = all(len(name.parts) > 1 and _is_split(name.parts[0]) for name in documents)
    splits: dict[str, list[Row]] = {}
    for number, name in enumerate(documents, 1):
        row = Row({NAME_COLUMN: name.as_posix()}, f"document {number}")
        splits.setdefault(name.parts[0] if is_by_split else "train", []).append(row)
    return list(hub.rows_of_splits(splits))


def _visible_files(folder: Path) -> list[Path]:
    """List files at any depth, but for what systems and editors leave behind."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(name for name in names if not any(part.startswith((".", "~$", "__MACOSX")) for part in name.parts))


def _is_dataset(folder: Path, documents: list[Path], tables: list[Path]) -> bool:
    """A data set declares itself, names its files after splits, or has at least as many data files as documents."""
    documents = [name for name in documents if name != Path("README.md")]
    card = (folder / "README.md").read_bytes() if (folder / "README.md").is_file() else b""
    if card.startswith(b"---") and re.search(rb"^(configs|dataset_info):", card, re.MULTILINE):
        return True
    are_lines = all(name.suffix.lower() == ".txt" and _is_split(name.stem) for name in documents)
    has_splits = are_lines or any(_is_split(name.stem) for name in tables)
    return has_splits or len(tables) >= len(documents)


def _is_split(name: str) -> bool:
    """Match `train` or `test-00001-of-00004`, and not a title such as `training agreement`."""
    words = [word for word in re.findall(r"[^\W\d_]+", name) if word != "of"]
    return len(words) == 1 and hub.split_named(words[0]) is not None


def folders_by_input(files: Files | None, source: str | Path) -> dict[str, Path | None]:
    """Return each declared input's folder. By default that is the one that holds the data."""
    if isinstance(files, Mapping):
        return {name: None if folder is None else Path(folder) for name, folder in files.items()}
    return dict.fromkeys([files] if isinstance(files, str) else files or (), home_of(source))


def home_of(source: str | Path) -> Path:
    return Path(source) if Path(source).is_dir() else Path(source).parent


def check_not_paths(name: str, column: list[Any], source: str | Path) -> None:
    """Refuse a column of file names, which would be sent in place of the documents."""
    cells = [cell.strip() for cell in column if isinstance(cell, str) and cell.strip()]
    named = [cell for cell in cells if FILE_NAME.fullmatch(cell)]
    # A sentence may end in a file's name, so a cell with spaces needs more evidence.
    sure = [cell for cell in named if " " not in cell or any(map(os.path.isfile, [Path(cell), home_of(source) / cell]))]
    if 2 * len(sure) > len(cells) or len(named) == len(cells) > 2:
        raise ValueError(
            f"{source}: {name!r} holds names of files, such as {named[0]!r}. To read the files, give files= or --files "
            f"{name}=FOLDER. To send the names themselves, give files={{{name!r}: None}} or --files {name}=none."
        )


class DocumentCache:
    """Extracts each document once, and keeps its text on disk, since a batch passes over its rows several times."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # A temporary file, gone once it is closed.
        self._database.execute("CREATE TABLE documents (path BLOB PRIMARY KEY, text TEXT, error TEXT)")
        weakref.finalize(self, self._database.close)

    def text(self, folder: Path, name: str) -> str:
        key = os.fsencode(path := _locate(folder, name))
        found = self._database.execute("SELECT text, error FROM documents WHERE path = ?", [key]).fetchone()
        if not found:
            try:
                found = read_document(path), None
            except ValueError as error:
                found = None, str(error)
            self._database.execute("INSERT INTO documents VALUES (?, ?, ?)", [key, *found])
        text, reason = found
        if reason:
            raise ValueError(f"{name} {reason}")
        return text


def _locate(folder: Path, name: str) -> Path:
    """Find a file by a name as any system writes it. A table cannot name one outside the folder."""
    root = os.path.abspath(folder)  # noqa: PTH100
    portable = name.replace("\\", "/")
    spellings = [name, portable, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))]
    paths = [Path(os.path.normpath(Path(root, spelling))) for spelling in spellings]
    if not all(path.is_relative_to(root) for path in paths):
        raise ValueError(f"{name} is outside {root}. Give files= or --files a folder that holds it.")
    if not (path := next(filter(os.path.isfile, paths), None)):
        raise ValueError(f"there is no file {name!r} in {root}.")
    return path
