"""One chunk's partial record, and the removal of values from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dspy_thoughts.documents.cutter import Chunk
from dspy_thoughts.documents.finder import Span
from dspy_thoughts.records.fields import ROOT, FieldPath, filled


@dataclass
class Part:
    """One chunk's partial record, in plain form."""

    chunk: Chunk
    share: float
    """How much of the input the chunk covers, in characters or in items."""
    values: dict[str, Any]
    spans: dict[str, Span]
    """Where the values that were found stand in the whole input, by their fields' names."""
    find: Callable[[Any], list[Span]]
    """Finds any other value in the chunk."""
    scores: dict[str, float] = field(default_factory=dict)
    """An evaluator's scores, by the same names."""

    @property
    def is_empty(self) -> bool:
        return not filled(self.values)

    def without(self, rejected: Mapping[str, bool]) -> "Part":
        """Return the part without the values that are rejected, by name. Other names have no verdict.

        A list loses an item only if every verdict on it is a rejection. Sibling lists of one length may be columns of
        a table, so they lose a whole row or nothing.
        """
        if not any(rejected.values()):
            return self
        renamed: dict[str, str] = {}

        def is_rejected(columns: Sequence[tuple[FieldPath, list[Any]]], row: int) -> bool:
            names = [leaf.name for path, items in columns for leaf, _ in filled(items[row], path.item(row))]
            return {rejected[name] for name in names if name in rejected} == {True}

        def kept(value: Any, old: FieldPath, new: FieldPath, siblings: Sequence[tuple[FieldPath, Any]] = ()) -> Any:
            if isinstance(value, dict):
                siblings = [(old.child(key), own) for key, own in value.items()]
                return {key: kept(own, old.child(key), new.child(key), siblings) for key, own in value.items()}
            if isinstance(value, list):
                columns = [(path, own) for path, own in siblings if isinstance(own, list) and len(own) == len(value)]
                rows = [row for row in range(len(value)) if not is_rejected(columns or [(old, value)], row)]
                return [kept(value[row], old.item(row), new.item(n)) for n, row in enumerate(rows)]
            if rejected.get(old.name) and not old.is_in_list:
                return None
            renamed[old.name] = new.name
            return value

        values = kept(self.values, ROOT, ROOT)
        spans = {new: self.spans[old] for old, new in renamed.items() if old in self.spans}
        scores = {new: self.scores[old] for old, new in renamed.items() if old in self.scores}
        return replace(self, values=values, spans=spans, scores=scores)


def without_double_counts(parts: Sequence[Part]) -> Iterator[Part]:
    """Yield the parts without the list items whose very words an earlier part gave, from the context of a cut."""
    seen: dict[str, set[Span]] = defaultdict(set)
    for part in parts:
        items = [path for path, _ in filled(part.values) if path.is_in_list and path.name in part.spans]
        yield part.without({path.name: part.spans[path.name] in seen[path.key] for path in items})
        for path in items:
            seen[path.key].add(part.spans[path.name])
