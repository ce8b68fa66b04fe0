"""Best-first search, over one frontier for all depths."""

import heapq
from collections.abc import Mapping
from typing import Any

from dspy_thoughts.search.settings import Axes
from dspy_thoughts.search.strategies.base import Strategy
from dspy_thoughts.search.tree import Tree


class BestFirst(Strategy):
    """Always expands the best thought, whatever its depth."""

    name = "best_first"

    def search(self, tree: Tree) -> None:
        frontier = [(0.0, 0, tree.root.id)]
        while frontier:
            best = tree.graph[heapq.heappop(frontier)[-1]]
            if tree.is_leaf(best) and not tree.provable:
                return  # No unfinished path scores higher than this answer.
            for child in tree.evaluate(tree.expand([best])):
                # Scores often tie. Prefer the deeper thought, which is nearer to an answer.
                heapq.heappush(frontier, (-tree.value(child), -child.depth, child.id))

    def tuning_space(self) -> Axes:
        return {"max_expansions": range(4, 17, 4)}

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        return name == "max_expansions" or super().is_used(name, values)
