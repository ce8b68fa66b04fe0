"""Sorting by a merge tree (Besta et al., 2024)."""

import heapq
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from random import Random
from typing import Any, ClassVar

from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.tasks.lists import errors, share_out

LEAF = 4


class Sorting(GraphTask):
    """Sort the numbers from smallest to largest, keeping every repeat."""

    signature = "numbers: list[int] -> sorted_numbers: list[int]"
    settings: ClassVar[Mapping[str, Any]] = {"samples": 1, "keep": 1, "rounds": 0, "threshold": 1}

    def split(self, inputs: Values, parts: int) -> list[Values]:
        numbers = inputs["numbers"]
        return [{"numbers": run} for run in share_out(numbers, min(parts, -(-len(numbers) // LEAF)))]

    def merge(self, inputs: Values, parts: list[Values]) -> Values:
        return {"sorted_numbers": list(heapq.merge(*(part["sorted_numbers"] for part in parts)))}

    def score(self, inputs: Values, outputs: Values) -> float:
        """Score the order and the counts of the numbers, which needs no gold answer."""
        return _quality(inputs["numbers"], outputs["sorted_numbers"])

    def check(self, inputs: Values, outputs: Values) -> str | None:
        wanted, got = Counter[int](inputs["numbers"]), Counter[int](outputs["sorted_numbers"])
        faults = {
            "Missing": sorted((wanted - got).elements()),
            "Surplus": sorted((got - wanted).elements()),
            "Out of order": [b for a, b in pairwise(outputs["sorted_numbers"]) if a > b],
        }
        return " ".join(f"{kind}: {', '.join(map(str, found))}." for kind, found in faults.items() if found) or None

    def dropped(self, parts: list[Values], outputs: Values) -> list[Any]:
        """Return nothing: `check` already reports missing numbers, and a merge should drop a part's extra ones."""
        return []

    def oracle(self, inputs: Values, example: Any) -> Values:
        return {"sorted_numbers": sorted(inputs["numbers"])}

    def metric(self, example: Any, pred: Any) -> float:
        return _quality(example.numbers, pred.sorted_numbers or [])

    def measures(self, example: Any, pred: Any) -> Mapping[str, float]:
        return {"errors": _errors(example.numbers, pred.sorted_numbers or [])}

    def read(self, row: Values) -> Values:
        return {"numbers": row["unsorted"], "sorted_numbers": row["sorted"]}

    def invent(self, rng: Random) -> Values:
        numbers = rng.choices(range(10), k=2 * LEAF)
        return {"numbers": numbers, "sorted_numbers": sorted(numbers)}


def _errors(numbers: list[int], got: list[int]) -> int:
    """Return the paper's error scope: neighbours out of order, plus missing and surplus numbers."""
    return sum(a > b for a, b in pairwise(got)) + errors(numbers, got)


def _quality(numbers: list[int], got: list[int]) -> float:
    return max(0.0, 1 - _errors(numbers, got) / max(len(numbers), 1))
