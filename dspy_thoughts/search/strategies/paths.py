"""Independent paths, sampled until the task confirms one. It is the baseline for a search with a checker."""

from random import Random

from pydantic import PositiveInt

from dspy_thoughts.search.strategies.base import Strategy
from dspy_thoughts.search.tasks import TreeTask
from dspy_thoughts.search.tree import Tree


class Paths(Strategy):
    """Samples `iterations` independent paths, with no evaluator."""

    name = "paths"

    iterations: PositiveInt = 16
    seed: int = 0

    def search(self, tree: Tree) -> None:
        """Each step is a fresh sample. No evaluator steers: a path takes the first legal step that is proposed."""
        rng = Random(f"{self.seed} {tree.root.text}")
        for _ in range(self.iterations):
            thought = tree.root
            while not tree.is_leaf(thought):
                proposed = tree.resample(thought)
                known = tree.children(thought)
                if not known:
                    break
                thought = proposed[0] if proposed else rng.choice(known)

    def expansion_limit(self) -> int:
        return self.iterations * self.max_depth

    def asks_per_expansion(self, task: TreeTask) -> int:
        return 1
