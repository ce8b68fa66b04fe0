"""Best-first search, over one frontier for all depths."""

import heapq

from dspy_thoughts.search.tree import Tree


def best_first_search(tree: Tree) -> None:
    frontier = [(0.0, 0, tree.root.id)]
    while frontier:
        best = tree.graph[heapq.heappop(frontier)[-1]]
        if tree.is_leaf(best) and not tree.provable:
            return  # Nothing unfinished looks better than this answer.
        for child in tree.evaluate(tree.expand([best])):
            # Verdicts tie often, and of equals the deeper is nearer to an answer.
            heapq.heappush(frontier, (-tree.value(child), -child.depth, child.id))
