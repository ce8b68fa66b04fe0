"""The ways to search a tree. Each is a class that holds its settings, its tuning space and its bound on calls."""

from collections.abc import Callable
from typing import Any, TypeVar

from dspy_thoughts.search.settings import Axes, TreeSettings
from dspy_thoughts.search.strategies.ab_mcts import AdaptiveBranching
from dspy_thoughts.search.strategies.base import Strategy
from dspy_thoughts.search.strategies.beam import Beam
from dspy_thoughts.search.strategies.best_first import BestFirst
from dspy_thoughts.search.strategies.chains import Chains
from dspy_thoughts.search.strategies.depth_first import DepthFirst
from dspy_thoughts.search.strategies.forks import ForkingChains
from dspy_thoughts.search.strategies.monte_carlo import MonteCarlo
from dspy_thoughts.search.strategies.paths import Paths
from dspy_thoughts.search.strategies.widening import Widening
from dspy_thoughts.search.tree import Tree

__all__ = ["BUILT_IN", "STEP_WISE", "AdaptiveBranching", "Chains", "Paths", "Strategy"]

T = TypeVar("T", bound=Callable[..., Any])

STEP_WISE: list[type[TreeSettings]] = [Beam, Widening, DepthFirst, BestFirst, MonteCarlo]
"""The step-wise strategies that a study tries."""
_ALL: list[type[TreeSettings]] = [ForkingChains, AdaptiveBranching, *STEP_WISE, Paths]
BUILT_IN = {kind.name: kind for kind in _ALL}
TreeSettings.registry.update(BUILT_IN)


class _FunctionStrategy(Beam, DepthFirst, MonteCarlo):
    """A function declares no settings, so it may read those of any step-wise strategy from `tree.settings`."""

    seed: int = 0

    def width_limit(self) -> None:
        return None

    def expansion_limit(self) -> int:
        return Strategy.expansion_limit(self)

    def tuning_space(self) -> Axes:
        return {}


def register_strategy(strategy: T) -> T:
    """Make a subclass of `Strategy`, or a function of a `Tree`, a value of the `strategy` setting.

    It is then tuned, saved and loaded like the built-in ones, by the class's `name` or the function's.

    Example:
        @register_strategy
        def greedy(tree: Tree) -> None:
            best = [tree.root]
            while best:
                best = tree.keep_best(tree.expand(best), 1)

        tot = TreeOfThoughts("question -> answer", strategy="greedy")
    """
    kind: Any = strategy
    if not isinstance(strategy, type):

        class Function(_FunctionStrategy):
            name = strategy.__name__

            def search(self, tree: Tree) -> None:
                strategy(tree)

        kind = Function
    name = vars(kind).get("name", kind.__name__)
    if name in BUILT_IN:
        raise ValueError(f"{name!r} is a built-in strategy. Give yours another name.")
    kind.name, TreeSettings.registry[name] = name, kind
    return strategy
