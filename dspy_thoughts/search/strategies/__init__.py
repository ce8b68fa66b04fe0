"""Ways to search a tree. Each is a function of a `Tree`."""

from collections.abc import Callable

from dspy_thoughts.search.strategies.beam import beam_search
from dspy_thoughts.search.tree import Tree

STRATEGIES: dict[str, Callable[[Tree], None]] = {"beam": beam_search}
