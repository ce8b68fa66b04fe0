"""The settings that every step-wise strategy has, and how many requests an expansion takes under them."""

from collections.abc import Mapping
from math import ceil
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from dspy_thoughts.search.settings import Probability, Size, TreeSettings
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.tasks import TreeTask, defines

# Models repeat themselves in longer lists, so further children come from further samples.
MAX_ALTERNATIVES = 8


class StepSettings(TreeSettings):
    branching: Size = 3
    max_asks: Size = 8
    max_expansions: PositiveInt | None = None
    threshold: Probability | None = None
    generation: Literal["sample", "propose"] = "sample"
    evaluation: Literal["value", "vote"] = "value"
    ballot_size: Annotated[int, Field(ge=2)] = 8
    use_moves: bool = True
    reflect: bool = False

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        rules = {"max_expansions": values["max_expansions"] is not None, "ballot_size": values["evaluation"] == "vote"}
        return rules.get(name, super().is_used(name, values))

    def lists_moves(self, task: TreeTask) -> bool:
        """Return whether the task's `moves` replaces the generator."""
        return self.use_moves and defines(task, "moves")

    @property
    def steps_per_ask(self) -> int:
        if self.generation == "sample":
            return 1
        needed = ceil(self.branching / self.max_asks)
        return max(needed, min(self.branching, MAX_ALTERNATIVES))

    @property
    def first_asks(self) -> int:
        """The number of requests that an expansion begins with."""
        return self.branching if self.generation == "sample" else 1

    def asks_per_expansion(self, task: TreeTask) -> int:
        """Return the maximum requests for one expansion. Free-form steps are never illegal, so none is resampled."""
        if self.generation == "sample" and isinstance(task, StepByStep):
            return self.branching
        return max(self.first_asks, self.max_asks)

    def further_asks(self, task: TreeTask, asked: int, found: int) -> int:
        """Return how many more requests to make at once, after `asked` gave `found` distinct legal steps."""
        wanted = ceil((self.branching - found) / self.steps_per_ask)
        return max(0, min(wanted, self.asks_per_expansion(task) - asked))
