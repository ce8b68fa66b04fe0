"""Set intersection (Besta et al., 2024): split one set, intersect each part with the other, and merge."""

from collections.abc import Mapping
from random import Random
from typing import Any, ClassVar

from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.tasks.lists import errors, overlap, share_out

LEAF = 8


class Intersection(GraphTask):
    """List the numbers that are in both sets."""

    # There is no `score` or `check`: code that could verify an answer would have to compute it.
    signature = "set1: list[int], set2: list[int] -> intersection: list[int]"
    settings: ClassVar[Mapping[str, Any]] = {"samples": 1, "keep": 1, "rounds": 0}

    def split(self, inputs: Values, parts: int) -> list[Values]:
        numbers = inputs["set2"]
        return [inputs | {"set2": run} for run in share_out(numbers, min(parts, -(-len(numbers) // LEAF)))]

    def merge(self, inputs: Values, parts: list[Values]) -> Values:
        return {"intersection": sorted({number for part in parts for number in part["intersection"]})}

    def dropped(self, parts: list[Values], outputs: Values) -> list[Any]:
        """Return the numbers missing from the merge, ignoring duplicates."""
        return sorted(set(self.merge({}, parts)["intersection"]) - set(outputs["intersection"]))

    def oracle(self, inputs: Values, example: Any) -> Values:
        return {"intersection": sorted(set(inputs["set1"]) & set(inputs["set2"]))}

    def metric(self, example: Any, pred: Any) -> float:
        return overlap(self.oracle(example, example)["intersection"], pred.intersection or [])

    def measures(self, example: Any, pred: Any) -> Mapping[str, float]:
        return {"errors": errors(self.oracle(example, example)["intersection"], pred.intersection or [])}

    def invent(self, rng: Random) -> Values:
        sets = {name: rng.sample(range(4 * LEAF), 2 * LEAF) for name in ("set1", "set2")}
        return sets | self.oracle(sets, None)
