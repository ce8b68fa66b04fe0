"""Beam search (Yao et al., 2023, algorithm 1). With no `beam_width` it is breadth first."""

from collections.abc import Mapping
from typing import Any

from pydantic import PositiveInt

from dspy_thoughts.search.settings import Axes, around
from dspy_thoughts.search.strategies.base import Strategy
from dspy_thoughts.search.tree import Tree


class Beam(Strategy):
    """Keeps the best `beam_width` thoughts at each depth."""

    name = "beam"

    beam_width: PositiveInt | None = 2
    eager: bool | None = None

    def search(self, tree: Tree) -> None:
        beam, width = [tree.root], self.beam_width
        while beam:
            # A solution ends the search, so at the last step expand the best thought first. That may save calls.
            first = tree.expand(beam[:1]) if beam[0].score and tree.is_near_proof(beam[0]) else []
            beam = tree.keep_best(first + tree.expand(beam, to_keep=width), width)

    def width_limit(self) -> int | None:
        return self.beam_width

    def tuning_space(self) -> Axes:
        return {"beam_width": around(self.beam_width or self.branching, 1, 2)}

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        return values["band"] < 1 if name == "near_cut" else super().is_used(name, values)
