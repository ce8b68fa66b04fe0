"""A beam that starts narrow and doubles only on failure, so that easy problems are cheap."""

from typing import Any

from pydantic import PositiveInt

from dspy_thoughts.search.settings import Axes, Probability, around
from dspy_thoughts.search.strategies.base import Strategy
from dspy_thoughts.search.tree import Tree

MAX_WIDTH = 64


class Widening(Strategy):
    """Searches with a beam of one, and doubles its width after each failure."""

    name = "widening"

    beam_width: PositiveInt | None = 2
    sure: Probability | None = None

    def search(self, tree: Tree) -> None:
        """Each pass reuses the expansions and scores of earlier passes."""
        widest, width = self.beam_width or MAX_WIDTH, 1
        while not self._finds_answer(tree, width) and width < widest:
            width = min(2 * width, widest)

    def _finds_answer(self, tree: Tree, width: int) -> bool:
        """Run one beam search. Return whether it found a high-scoring leaf, if the task cannot verify solutions."""
        beam = [tree.root]
        while beam:
            tree.expand(beam)
            children = list(dict.fromkeys(child for parent in beam for child in tree.children(parent)))
            beam = tree.best_of(children, width)
            leaves = [] if tree.provable else tree.evaluate([thought for thought in beam if tree.is_leaf(thought)])
            if leaves and leaves[0].score is not None and leaves[0].score >= (self.sure or 0.5):
                return True
        return False

    def tuning_space(self) -> Axes:
        return {"beam_width": around(self.beam_width or self.branching, 1, 2), "sure": [None, 0.8]}

    def model_post_init(self, _: Any) -> None:
        if self.sure is not None:
            self._refuse_votes("`sure`")
