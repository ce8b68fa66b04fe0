"""A beam that starts narrow and doubles only on failure, so that easy problems are cheap."""

from dspy_thoughts.search.tree import Tree

WIDEST = 64


def widening_search(tree: Tree) -> None:
    """No pass pays again for what an earlier one expanded or valued."""
    widest, width = tree.settings.beam_width or WIDEST, 1
    while True:
        beam = [tree.root]
        while beam:
            tree.expand(beam)
            children = list(dict.fromkeys(child for parent in beam for child in tree.children(parent)))
            beam = tree.best_of(children, width)
            # With no proof to stop at, an answer that the evaluator believes in ends the search.
            leaves = [] if tree.provable else tree.evaluate([thought for thought in beam if tree.is_leaf(thought)])
            if leaves and leaves[0].score is not None and leaves[0].score >= (tree.settings.sure or 0.5):
                return
        if width == widest:
            return
        width = min(2 * width, widest)
