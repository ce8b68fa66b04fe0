"""Gold records in which some fields are unknown, as the cells that no reviewer checked are.

An output with an unknown field is absent from the gold record, so nothing can take it for a whole answer. Its known
fields stand beside the other outputs, under their paths: `{"title": "Lease", "terms.law": "Ohio"}`.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from dspy_thoughts.records.values import is_empty

UNCHECKED = "unchecked"
"""The key under which an example from a reviewed sheet lists the paths that have no gold value."""


def output_of(path: str) -> str:
    return path.partition(".")[0]


def gold_names(gold: Iterable[str], outputs: Iterable[str]) -> list[str]:
    """Return the outputs, and the paths within them, for which a gold record or an example has values."""
    wanted = set(outputs)
    return [name for name in gold if output_of(name) in wanted]


def value_at(record: Any, path: str) -> Any:
    """Return a field of a typed or a plain record, or None if it has none."""
    for name in path.split("."):
        record = record.get(name) if isinstance(record, Mapping) else getattr(record, name, None)
    return record


def overlay(record: Mapping[str, Any], gold: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a typed or a plain record, with the gold values in place of its own."""
    merged = dict(record)
    for path, value in gold.items():
        merged = _replaced(merged, path.split("."), value)
    return merged


def completed(gold: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the outputs that a gold record lacks, for a metric that needs them whole.

    Their unknown fields are the prediction's own, so no answer gains or loses against another by them.
    """
    names = dict.fromkeys(map(output_of, [*gold.get(UNCHECKED, ()), *(name for name in gold if "." in name)]))
    lacking = {name: record[name] for name in names if name in record and name not in gold}
    return overlay(lacking, {path: gold[path] for path in gold_names(gold, lacking)})


def _replaced(whole: Any, names: Sequence[str], value: Any) -> Any:
    if not names:
        return value
    if whole is None and is_empty(value):
        return None
    inner = _replaced(value_at(whole, names[0]), names[1:], value)
    if whole is None or isinstance(whole, Mapping):
        return {**(whole or {}), names[0]: inner}
    changed = copy(whole)
    object.__setattr__(changed, names[0], inner)  # It may be frozen, and its validators have run.
    return changed
