"""A new strategy. Try it:

thoughts solve game24 4 5 6 10 --set use_moves=true --set strategy=examples/limited_discrepancy.py:limited_discrepancy
"""

from dspy_thoughts import Thought, Tree, register_strategy


@register_strategy
def limited_discrepancy(tree: Tree) -> None:
    """Follow the evaluator all the way down, then overrule it once on a path, then twice, and so on."""

    def descend(thought: Thought, overrulings: int) -> None:
        tree.expand([thought])  # It pays only the first time.
        for rank, child in enumerate(tree.evaluate(tree.children(thought))[: overrulings + 1]):
            descend(child, overrulings - rank)

    for overrulings in range(tree.settings.branching):
        descend(tree.root, overrulings)
