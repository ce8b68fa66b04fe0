"""Compare a record with the gold one, field by field. List items are matched in any order, as F1 matches them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dspy_thoughts.records.fields import ROOT, FieldPath, Record, RecordType
from dspy_thoughts.records.labels import TOLERANCE
from dspy_thoughts.records.layout import MISSING, Branch, Items, Layout, Node

# The columns of a layout.
GIVEN, EXPECTED = 0, 1


class Pair(NamedTuple):
    """One field in two records."""

    path: str
    """In the expected record or, within an extra item, in the given one."""
    given_path: str | None
    """None within an item that the given record lacks."""
    expected: Any
    given: Any
    is_extra: bool
    """Whether it is within an item that the expected record lacks."""
    slot: int
    unmatched_item: int | None
    """The slot of the item around it, if only one record has that."""


class Comparison:
    """Two plain records, laid over each other."""

    def __init__(self, expected: Record, given: Record) -> None:
        self._layout = Layout({EXPECTED: dict(expected), GIVEN: dict(given)})
        self.pairs = list(_pairs(self._layout.root, {EXPECTED: ROOT, GIVEN: ROOT}, None))

    def given_by_path(self) -> dict[str, Any]:
        """Return the given record's value for each field of the expected one."""
        return {pair.path: pair.given for pair in self.pairs if not pair.is_extra}

    def change(self, pair: Pair) -> tuple[int, Any]:
        """Return the slot and the value that bring this one difference into the expected record."""
        slot = pair.slot if pair.unmatched_item is None else pair.unmatched_item
        return slot, self._layout.slots[slot].said[GIVEN]

    def accepter(self, metric: Callable[[Record], float], record_type: RecordType) -> Callable[[int, Any], bool]:
        """Return a test of whether the expected record scores as well with another value in one slot."""
        expected = [slot.said.get(EXPECTED, slot.said.get(GIVEN)) for slot in self._layout.slots]

        def score(values: list[Any]) -> float:
            try:
                return metric(record_type.build(self._layout.root.assemble(values, EXPECTED)))
            except ValueError:
                return math.nan

        def accepts(slot: int, value: Any) -> bool:
            return best > 0 and score([*expected[:slot], value, *expected[slot + 1 :]]) >= best - TOLERANCE

        best = score(expected)
        return accepts


def _pairs(node: Node, paths: dict[int, FieldPath], unmatched_item: int | None) -> Iterator[Pair]:
    """`paths` says where the node is in each record that has it."""
    if isinstance(node, Branch):
        for name, child in node.children.items():
            yield from _pairs(child, {column: path.child(name) for column, path in paths.items()}, unmatched_item)
    elif isinstance(node, Items):
        for entry in node.entries:
            own = {column: paths[column].item(index) for column, index in entry.indices.items()}
            yield from _pairs(entry.node, own, entry.slot if len(own) < len(paths) else unmatched_item)
    else:
        names = {column: path.name for column, path in paths.items()}
        values = {column: value for column, value in node.said.items() if value is not MISSING}
        yield Pair(
            path=names[max(names)],
            given_path=names.get(GIVEN),
            expected=values.get(EXPECTED),
            given=values.get(GIVEN),
            is_extra=EXPECTED not in names,
            slot=node.number,
            unmatched_item=unmatched_item,
        )
