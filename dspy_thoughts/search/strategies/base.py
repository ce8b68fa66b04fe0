"""The base class of a step-wise strategy."""

from dspy_thoughts.search.bounds import VAST
from dspy_thoughts.search.step_settings import StepSettings
from dspy_thoughts.search.tasks import TreeTask
from dspy_thoughts.search.tree import Tree


class Strategy(StepSettings):
    """A way to search a tree step by step. Its fields are its settings, and it keeps no state.

    Example:
        @register_strategy
        class Greedy(Strategy):
            name = "greedy"
            width: int = 1

            def search(self, tree):
                best = [tree.root]
                while best:
                    best = tree.keep_best(tree.expand(best), self.width)

            def tuning_space(self):
                return {"width": [1, 2, 3]}

        tot = TreeOfThoughts("question -> answer", strategy=Greedy(width=2))
    """

    def search(self, tree: Tree) -> None:
        """Expand and evaluate until nothing is left to try. The tree raises at a solution or a limit."""
        raise NotImplementedError

    def width_limit(self) -> int | None:
        """Return the most thoughts that are kept at one depth, if there is such a limit."""
        return None

    def expansion_limit(self) -> int:
        """Return the most thoughts that are expanded. A `Tree` expands each once, so this holds for any strategy."""
        widest, limit = self.width_limit() or VAST, self.max_expansions or VAST
        total, level = 0, 1
        for depth in range(self.max_depth):
            wider = min(level * self.branching, widest)
            if wider == level:
                return min(limit, total + level * (self.max_depth - depth))
            total, level = total + level, wider
        return min(limit, total)

    def max_calls(self, task: TreeTask) -> int:
        """Return the most calls that a search makes to the generator and the reflector."""
        expansions = self.expansion_limit()
        return expansions * self.asks_per_expansion(task) + (expansions - 1 if self.reflect else 0)

    def max_scored(self) -> int:
        """Return the most thoughts that are scored."""
        return self.expansion_limit() * self.branching

    def _refuse_votes(self, setting: str) -> None:
        if self.evaluation == "vote":
            raise ValueError(f"{setting} needs one thought judged at a time, which a vote cannot do")
