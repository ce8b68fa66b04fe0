"""Beam search (Yao et al., 2023, algorithm 1). With no `beam_width` it is breadth first."""

from dspy_thoughts.search.tree import Tree


def beam_search(tree: Tree) -> None:
    beam = [tree.root]
    while beam:
        beam = tree.keep_best(tree.expand(beam), tree.settings.beam_width)
