"""Depth-first search with pruning and backtracking (Yao et al., 2023, algorithm 2)."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import Axes, Probability
from dspy_thoughts.search.strategies.base import Strategy
from dspy_thoughts.search.tree import Tree


class DepthFirst(Strategy):
    """Follows one path at a time, and backtracks when it is pruned."""

    name = "dfs"

    order: Literal["value", "proposal"] = "value"
    sure: Probability | None = None
    try_last: bool = False

    def search(self, tree: Tree) -> None:
        stack = [iter([tree.root])]
        while stack:
            if thought := next(stack[-1], None):
                stack.append(self._in_order(tree, tree.expand([thought])))
            else:
                stack.pop()

    def _in_order(self, tree: Tree, children: list[Thought]) -> Iterator[Thought]:
        """Yield the children to descend into. Where the order allows, each is scored only when it is reached."""
        if self.try_last and all(map(tree.is_near_proof, children)):
            yield from children  # Scoring one costs as much as expanding it, which settles it.
            return
        if self.order == "proposal" or len(children) == 1:
            for child in children:
                yield from tree.keep_best([child], 1)
            return
        if self.sure is not None:
            for child in list(children):
                if tree.evaluate([child]) and (child.score or 0) >= self.sure:
                    children.remove(child)
                    yield child
        yield from tree.evaluate(children)

    def tuning_space(self) -> Axes:
        limits: Axes = {"max_expansions": range(4, 17, 4), "try_last": [False, True]}
        return {"order": ["value", "proposal"], **limits, "sure": [None, 0.8]}

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        rules = {"max_expansions": True, "sure": values["order"] == "value"}
        return rules.get(name, super().is_used(name, values))

    def model_post_init(self, _: Any) -> None:
        if self.sure is not None:
            self._refuse_votes("`sure`")
