"""Read the conventions of Hugging Face data sets: named splits, and labels that are stored as numbers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dspy_thoughts.data.tables import Row

PREFIX = "hf:"
UNUSED = "unused"
SPLIT_WORDS = {
    "test": {"test", "testing", "holdout", "heldout"},
    "val": {"val", "valid", "validation", "dev", "eval"},
    "train": {"train", "training"},
    UNUSED: {UNUSED},
}


class ClassIndex(int):
    """A `ClassLabel` cell. The type of its field decides whether the number or the name is wanted."""

    name: str


def split_named(name: object) -> str | None:
    """Return the split that a name such as `test_sft` or `validation_matched` stands for."""
    words = re.findall("[a-z]+", str(name).lower())
    if {"no", "non", "not"}.intersection(words):
        return None
    return next((split for split, spellings in SPLIT_WORDS.items() if spellings.intersection(words)), None)


def name_and_config(source: str) -> list[str]:
    """Return what `datasets` is given for a source. The name is a path if the data is on this machine."""
    return source.removeprefix(PREFIX).split(":", 1) if source.startswith(PREFIX) else [str(Path(source).resolve())]


def load_splits(source: str) -> Mapping[str, Any]:
    """Load a dataset from the hub, from a folder in the hub's layout, or from one that `save_to_disk` wrote.

    A split of local text files with no declared types is given as their paths, since `datasets` would guess types.
    """
    import datasets

    datasets.disable_progress_bars()
    if any((Path(source) / name).exists() for name in ("state.json", "dataset_dict.json")):
        found = datasets.load_from_disk(source)
        return found if isinstance(found, dict) else {"train": found}
    name = name_and_config(source)
    try:
        builder = datasets.load_dataset_builder(*name)
    except ValueError as error:
        cause = str(error).partition("Example of usage")[0].strip()
        raise ValueError(f"{cause}. A configuration is given as {PREFIX}{name[0]}:NAME.") from None
    files = {str(split): list(map(Path, paths)) for split, paths in builder.config.data_files.items()}
    if builder.name in ("csv", "json") and Path(name[0]).is_dir() and not builder.info.features:
        return files
    return datasets.load_dataset(*name)


def rows_of_splits(splits: Mapping[str, Iterable[Mapping[str, Any]]]) -> Iterator[Row]:
    """Each row names its split, but for those of train, which is where validation problems come from too.

    Beside a train split, one with a name of its own, such as `unsupervised`, is not for tuning.
    """
    kinds = {name: split_named(name) for name in splits}
    for name, rows in splits.items():
        is_unused = not kinds[name] and "train" in kinds.values()
        for number, cells in enumerate(with_class_names(rows), 1):
            row = cells if isinstance(cells, Row) else Row(cells, f"{name} row {number}")
            if kinds[name] != "train":
                row.setdefault("split", UNUSED if is_unused else name)
            yield row


def with_class_names(rows: Iterable[Any], features: Mapping[str, Any] | None = None) -> Iterable[Any]:
    """The rows with a `ClassIndex` for each class label. A label of -1 is one that is withheld, and is left out."""
    features = features or getattr(rows, "features", None) or {}
    if not (classes := {column: kind.names for column, kind in features.items() if hasattr(kind, "names")}):
        return rows
    return (
        {column: _class(cell, classes[column]) if column in classes else cell for column, cell in row.items()}
        for row in rows
    )


def _class(index: int | None, names: list[str]) -> ClassIndex | str:
    if index is None or not 0 <= index < len(names):
        return ""
    found = ClassIndex(index)
    found.name = names[index]
    return found
