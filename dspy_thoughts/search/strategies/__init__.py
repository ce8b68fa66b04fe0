"""Ways to search a tree a step at a time. Each is a function of a `Tree`."""

from collections.abc import Callable

from dspy_thoughts.search.settings import BUILT_IN, STRATEGIES
from dspy_thoughts.search.strategies.beam import beam_search
from dspy_thoughts.search.strategies.best_first import best_first_search
from dspy_thoughts.search.strategies.depth_first import depth_first_search
from dspy_thoughts.search.strategies.monte_carlo import monte_carlo_tree_search
from dspy_thoughts.search.strategies.paths import independent_paths
from dspy_thoughts.search.strategies.widening import widening_search
from dspy_thoughts.search.tree import Tree

Strategy = Callable[[Tree], None]

STRATEGIES |= {
    "beam": beam_search,
    "widening": widening_search,
    "dfs": depth_first_search,
    "best_first": best_first_search,
    "mcts": monte_carlo_tree_search,
    "paths": independent_paths,
}


def register_strategy(strategy: Strategy) -> Strategy:
    """Make a function's name a value of the `strategy` setting, to be tuned, saved and loaded like the built-in ones.

    Example:
        @register_strategy
        def greedy(tree: Tree) -> None:
            best = [tree.root]
            while best:
                best = tree.keep_best(tree.expand(best), 1)

        tot = TreeOfThoughts("question -> answer", strategy="greedy")
    """
    if strategy.__name__ in BUILT_IN:
        raise ValueError(f"{strategy.__name__!r} is a built-in strategy. Give the function another name.")
    STRATEGIES[strategy.__name__] = strategy
    return strategy
