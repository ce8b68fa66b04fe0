"""Depth-first search with pruning and backtracking (Yao et al., 2023, algorithm 2)."""

from collections.abc import Iterator

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tree import Tree


def depth_first_search(tree: Tree) -> None:
    stack = [iter([tree.root])]
    while stack:
        if thought := next(stack[-1], None):
            stack.append(_in_turn(tree, tree.expand([thought])))
        else:
            stack.pop()


def _in_turn(tree: Tree, children: list[Thought]) -> Iterator[Thought]:
    """The children worth a descent, in order. Each is valued only when the search has come back for it."""
    if tree.settings.try_last and all(map(tree.is_near_proof, children)):
        yield from children  # To value one takes a call, and so does the proof.
        return
    if tree.settings.order == "proposal" or len(children) == 1:
        for child in children:
            yield from tree.keep_best([child], 1)
        return
    if (sure := tree.settings.sure) is not None:
        for child in list(children):
            if tree.evaluate([child]) and (child.score or 0) >= sure:
                children.remove(child)
                yield child
    yield from tree.evaluate(children)
