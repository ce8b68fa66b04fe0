"""Label every candidate value from the gold records."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dspy_thoughts.records.fields import ROOT, Record, RecordType, is_within
from dspy_thoughts.records.layout import HAS_ITEM, LACKS_ITEM, MISSING, Layout
from dspy_thoughts.records.merge import Candidate
from dspy_thoughts.records.partial_gold import overlay
from dspy_thoughts.records.table import Table
from dspy_thoughts.records.values import Same, agree, same_value
from dspy_thoughts.records.weights import FieldRules

TOLERANCE = 1e-9
# Under F1 a wrong value costs precision and recall, and an empty one only recall.
F1_EMPTY_CREDIT = 0.5
# A key in fewer problems than this may be data, as a dict's keys are, so the weights do not name it.
MIN_PROBLEMS = 3
# Where sources find less than this share of a key's gold values, the metric cannot tell a good value from a bad one.
MIN_FOUND = 0.05


class Problem(NamedTuple):
    candidates: Sequence[Candidate]
    gold: Record
    metric: Callable[[Record], float] | None = None
    """Scores a typed record for this problem. Without one, a value is right if it equals the gold one."""


class Labels:
    """A table of problems, in which the last column is the gold record, and how right each of its options is.

    A value is put into the gold record, and is right if the metric does not fall. With one value changed at a time,
    even an all-or-nothing metric labels each field.
    """

    def __init__(
        self,
        problems: Sequence[Problem],
        records: Sequence[dict[int, Record]],
        record_type: RecordType,
        same: Same,
        width: int,
    ) -> None:
        """`records` has each problem's candidates by column, and `width` is the number of those columns.

        `same` compares a gold value with a candidate's. Candidates agree with each other as they do in a merge.
        """
        self._type, self._gold = record_type, width
        rows = []
        for problem, own in zip(problems, records, strict=True):
            plain = {column: record_type.outputs(record) for column, record in own.items()}
            # The metric needs a whole record, so a candidate supplies the outputs that have no gold value.
            plain[self._gold] = overlay(next(iter(plain.values()), {}), record_type.read(problem.gold))
            rows.append(plain)
        self.keys = _common_keys(Layout(row, self._gold) for row in rows)
        layouts = [Layout(row, self._gold, self.keys) for row in rows]
        table = self.table = Table(layouts, self._gold + 1, same_value, {})
        has_gold = [
            any(is_within(slot.key, path) for path in problem.gold)
            for problem, layout in zip(problems, layouts, strict=True)
            for slot in layout.slots
        ]
        self._has_gold = np.array(has_gold, bool)
        # A field of a made-up item has no label, since the item as a whole has one.
        self._is_labelled = (self._has_gold & (table.option[:, -1] >= 0))[table.slot]

        self._is_gold = self._equal_to_gold(same)

        losses = np.full(len(table.values), np.nan)
        for row, problem in enumerate(problems):
            if problem.metric:
                self._measure(row, problem.metric, losses)
        # A near match earns part of what the field is worth, which is what an empty one loses.
        worth = losses[table.empty][table.slot]
        right = np.where(worth > TOLERANCE, 1 - losses / np.fmax(worth, TOLERANCE), losses <= TOLERANCE).clip(0, 1)
        self._right = np.where(self._is_labelled, np.where(np.isnan(losses), self._is_gold, right), np.nan)

        wrong = (self._right == 0) & ~table.is_empty & (worth > TOLERANCE) & (losses > TOLERANCE)
        credit = float(np.median(1 - worth[wrong] / losses[wrong])) if wrong.any() else 0.0
        if not any(problem.metric for problem in problems):
            credit = F1_EMPTY_CREDIT
        self.rules = FieldRules(
            optional=self._optional(),
            unscored=self._unscored(losses),
            unmatched=self._unmatched(),
            empty_credit=min(credit, F1_EMPTY_CREDIT),
        )

    def right(self, columns: list[int]) -> np.ndarray:
        """Return each option's label, or NaN. That a list lacks nothing is wrong if these columns miss a gold item."""
        table, right = self.table, self._right.copy()
        missed = (table.end >= 0) & table.mentions[:, -1] & ~table.mentions[:, columns].any(axis=1)
        ends = table.empty[table.end[missed]]
        np.multiply.at(right, ends, right[table.empty[missed]])
        return right

    def _equal_to_gold(self, same: Same) -> np.ndarray:
        table = self.table
        is_equal, gold = table.equal[:, -1].copy(), table.option[table.slot, -1]
        for option in np.flatnonzero(~is_equal & (gold >= 0)):
            is_equal[option] = agree(table.values[gold[option]], table.values[option], same)
        return is_equal

    def _measure(self, row: int, metric: Callable[[Record], float], losses: np.ndarray) -> None:
        """Fill in what each option loses. It stays NaN where the validators reject the record."""
        table, layout = self.table, self.table.layouts[row]
        start, stop = table.starts[row : row + 2]
        chosen = [slot.said.get(self._gold, next(iter(slot.said.values()))) for slot in layout.slots]

        def score(values: list[Any]) -> float:
            try:
                record = self._type.build(layout.root.assemble(values, self._gold))
            except ValueError:
                return math.nan
            return float(metric(record))

        perfect = score(chosen)
        if not perfect > 0:
            return
        for option in range(*np.searchsorted(table.slot, [start, stop])):
            if self._is_labelled[option] and not table.gave[option, -1]:
                slot = table.slot[option] - start
                losses[option] = perfect - score([*chosen[:slot], table.values[option], *chosen[slot + 1 :]])

    def _optional(self) -> dict[str, Any]:
        optional: dict[str, Any] = {key: None for key in self.keys if key.endswith(HAS_ITEM)}
        common = set(self.keys)
        for slot, has_gold in zip(self.table.slots, self._has_gold, strict=True):
            if has_gold and slot.key in common and slot.said.get(self._gold, MISSING) in (None, ""):
                optional[slot.key] = slot.said[self._gold]
        return optional

    def _unscored(self, losses: np.ndarray) -> tuple[str, ...]:
        """Return the keys that have no gold value, and those in which values other than the gold one lose nothing."""
        table = self.table
        keys = table.key[table.slot]
        ignored = set(keys[~np.isnan(losses) & ~self._is_gold]) - set(keys[losses > TOLERANCE])
        unlabelled = set(table.key) - set(table.key[self._has_gold])
        unscored = {table.keys[key] for key in ignored | unlabelled}
        unscored |= {key.replace(HAS_ITEM, LACKS_ITEM) for key in unscored}
        return tuple(key for key in self.keys if key in unscored)

    def _unmatched(self) -> tuple[str, ...]:
        """Return the keys that the sources fill about as often as the gold records do, but with other values.

        Leaving them empty would score best, and would throw away every summary and remark.
        """
        table = self.table
        is_filled = (table.option >= 0) & ~table.is_empty[table.option]
        found = np.where(is_filled, np.nan_to_num(self._right)[table.option], 0)[:, :-1].max(axis=1, initial=0)
        unmatched = set()
        for number, key in enumerate(table.keys):
            own = table.key == number
            in_gold = own & is_filled[:, -1]
            as_often = in_gold.sum() / 2 <= is_filled[own, :-1].mean(axis=1).sum() <= 2 * in_gold.sum()
            if in_gold.sum() >= MIN_PROBLEMS and as_often and found[in_gold].mean() < MIN_FOUND:
                unmatched.add(key)
        lists = {key.removesuffix(end) for key in unmatched for end in ("[]", HAS_ITEM) if key.endswith(end)}
        unmatched |= {key + end for key in lists for end in (HAS_ITEM, LACKS_ITEM)}
        unmatched |= {own for key in lists for own in self.keys if own.startswith(f"{key}[]")}
        return tuple(key for key in self.keys if key in unmatched)


def _common_keys(layouts: Iterable[Layout]) -> list[str]:
    """Return the keys that get weights of their own. A model or a list that is sometimes None has none itself."""
    counts = Counter(key for layout in layouts for key in dict.fromkeys(slot.key for slot in layout.slots))
    outer = {key[:end] for key in counts for end, mark in enumerate(key) if mark in ".["}
    return [key for key, count in counts.items() if count >= MIN_PROBLEMS and key not in outer]


def correct_fields(
    record: Record,
    paths: Iterable[str],
    gold: Record,
    record_type: RecordType,
    metric: Callable[[Record], float] | None = None,
    same: Same = same_value,
) -> dict[str, float]:
    """Return how right the record is at each path, from 0 to 1. Outputs with no gold value are left out."""
    labels = Labels([Problem([], gold, metric)], [{0: record}], record_type, same, 1)
    table = labels.table
    chosen = table.option[:, 0]
    right = np.nan_to_num(labels.right([0]), nan=1.0)[chosen]
    # An item that only the gold record has counts once, against its list.
    right[(table.end >= 0) & ~table.mentions[:, 0]] = 1.0
    located = table.layouts[0].root.locate(table.values_of(chosen), 0, ROOT)
    found = {own.path.name: float(right[own.slots].prod()) for own in located}
    # An empty dict is one field in one record, and several beside a record that fills it.
    return {
        path: found[path]
        if path in found
        else min((found[own] for own in found if is_within(own, path) or is_within(path, own)), default=1.0)
        for path in paths
        if any(is_within(path, output) for output in gold)
    }
