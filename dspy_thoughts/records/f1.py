"""F1 over a record's filled fields: the default metric for records."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dspy_thoughts.records.fields import Record, to_plain
from dspy_thoughts.records.layout import HAS_ITEM, Layout
from dspy_thoughts.records.partial_gold import value_at
from dspy_thoughts.records.values import Same, is_empty, same_value


class Counts(NamedTuple):
    """Filled fields: those that are right, and all of each side."""

    right: int
    gold: int
    predicted: int

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.gold + self.predicted) if self.gold or self.predicted else 1.0


def field_f1(gold: Record, record: Record | None, same: Same = same_value) -> float:
    """Score the outputs that the gold record has. List items are matched in any order.

    A gold record from a file should go through `RecordType.read` first.
    """
    if record is None:
        return 0.0
    counts = counts_by_key([(gold, record)], same).values()
    return Counts(*map(sum, zip((0, 0, 0), *counts, strict=True))).f1


def counts_by_key(pairs: Iterable[tuple[Record, Record | None]], same: Same = same_value) -> dict[str, Counts]:
    """Total the fields of (gold, record) pairs by key. A record that is None has no field filled."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for gold, record in pairs:
        outputs = {path: value_at(record, path) for path in gold}
        for slot in Layout({0: to_plain(gold), 1: to_plain(outputs)}).slots:
            expected, given = slot.said.get(0), slot.said.get(1)
            has_gold, has_value = not is_empty(expected), not is_empty(given)
            if (has_gold or has_value) and not slot.key.endswith(HAS_ITEM):
                total = totals[slot.key.replace("[]", "")]
                total["right"] += has_gold and has_value and bool(same(expected, given))
                total["gold"] += has_gold
                total["predicted"] += has_value
    return {key: Counts(**total) for key, total in totals.items()}
