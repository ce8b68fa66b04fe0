"""Each field of an answer: its confidence and evidence, as a batch and a held-out test keep them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

from dspy_thoughts.data.columns import Column, columns_of
from dspy_thoughts.records.fields import filled, is_within, to_plain
from dspy_thoughts.records.partial_gold import value_at
from dspy_thoughts.records.values import normalize
from dspy_thoughts.search.record import FieldResult, SearchRecord
from dspy_thoughts.search.tasks import Values

KEPT = {"confidence", "unsupported", "sources"}


def field_facts(fields: Mapping[str, FieldResult], outputs: Values, columns: Sequence[Column]) -> list[Values]:
    """Return the facts under paths that number a list's items as they are written.

    A set, or a list that a validator has sorted, is written in another order than it was merged in.
    """
    paths: dict[str, str] = {}
    for leaf in (leaf for column in columns for leaf in column.leaves):
        if isinstance(items := value_at(outputs, leaf.path), list | tuple | Set):
            paths |= _renumbered(fields, leaf.path, items)
    return [{"path": paths.get(path, path)} | field.model_dump(include=KEPT) for path, field in fields.items()]


def field_confidences(search: SearchRecord, signature: Any) -> dict[str, float]:
    """Return, by their paths in the plain record, the confidences on which a batch's marks would depend."""
    if not search.fields or search.status != "whole":
        return {}
    columns = columns_of(signature)
    facts = field_facts(search.fields, to_plain(search.outputs), columns)
    confidences = {own["path"]: None if own["unsupported"] else own["confidence"] for own in facts}
    for leaf in (leaf for column in columns for leaf in column.leaves if leaf.is_list):
        # A list is unmarked only if all its items are, and is then wrong if it lacks one.
        items: list[Any] = [confidence for path, confidence in confidences.items() if is_within(path, leaf.path)]
        confidences.setdefault(leaf.path, None if None in items else min(items, default=None))
    return {path: confidence for path, confidence in confidences.items() if confidence is not None}


def item_index(path: str, column: str) -> int | None:
    """Return which item of a column's list a path leads into."""
    found = re.match(r"\[(\d+)\]", path.removeprefix(column)) if is_within(path, column) else None
    return int(found[1]) if found else None


def _renumbered(fields: Mapping[str, FieldResult], column: str, items: Collection[Any]) -> dict[str, str]:
    paths_by_item, places = defaultdict(list), defaultdict(list)
    for path in fields:
        if (index := item_index(path, column)) is not None:
            paths_by_item[index].append(path)
    for place, item in reversed(list(enumerate(items))):
        places[_content(item)].append(place)
    moved: dict[str, str] = {}
    for index, paths in sorted(paths_by_item.items()):
        if own := places[_content([fields[path].value for path in paths])]:
            start = f"{column}[{own.pop()}]"
            moved |= {path: start + path.removeprefix(f"{column}[{index}]") for path in paths}
    return moved


def _content(value: Any) -> frozenset[str]:
    return frozenset(normalize(own) for _, own in filled(to_plain(value)))
