"""Beam search (Yao et al., 2023, algorithm 1). With no `beam_width` it is breadth first."""

from dspy_thoughts.search.tree import Tree


def beam_search(tree: Tree) -> None:
    beam, width = [tree.root], tree.settings.beam_width
    while beam:
        # A solution ends the search, so at the last step the best thought goes first and may save the others' calls.
        first = tree.expand(beam[:1]) if beam[0].score and tree.is_near_proof(beam[0]) else []
        beam = tree.keep_best(first + tree.expand(beam, to_keep=width), width)
