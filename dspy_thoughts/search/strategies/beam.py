"""Beam search (Yao et al., 2023, algorithm 1). With no `beam_width` it is breadth first."""

from dspy_thoughts.search.tree import Tree


def beam_search(tree: Tree) -> None:
    beam, width = [tree.root], tree.settings.beam_width
    while beam:
        beam = tree.keep_best(tree.expand(beam, to_keep=width), width)
