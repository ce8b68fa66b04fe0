"""A new strategy. Try it:

thoughts solve game24 4 5 6 10 --set use_moves=true --set strategy=examples/widening_beam.py:widening_beam
"""

from dspy_thoughts import Tree, register_strategy


@register_strategy
def widening_beam(tree: Tree) -> None:
    """Go greedily first, and widen only on failure. No pass pays again for what an earlier one expanded or valued."""
    for width in range(1, (tree.settings.beam_width or 8) + 1):
        beam = [tree.root]
        while beam:
            tree.expand(beam)
            children = dict.fromkeys(child for parent in beam for child in tree.children(parent))
            beam = tree.evaluate(list(children))[:width]
