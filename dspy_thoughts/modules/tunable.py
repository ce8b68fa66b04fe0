"""What the tuner asks of a search, so that it need know none by its class."""

from typing import Literal, Self

from dspy_thoughts.search.settings import Axes

Labelling = Literal["chains", "steps", "parts", "chunks", "runs"]


class Tunable:
    """Says how a search's states are labelled, and which settings a study tries. The defaults suit any search."""

    @property
    def labelling(self) -> Labelling:
        """How the tuner labels its roles' states. `runs` suits any search."""
        return "runs"

    @property
    def has_oracle(self) -> bool:
        return False

    def tuning_space(self) -> Axes:
        """Return the values that a study tries, each setting after those that decide whether it matters."""
        return {}

    def has_job(self, role: str) -> bool:
        """Return False if it is known before any run that code does the role's job, or that there is none."""
        return True

    def single_path(self) -> Self:
        """Return the search following one path, which is the cheapest way to see what its generator is worth."""
        return self

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        """Return the search, set so that it meets the role's states at the least cost."""
        return self.single_path() if role == "answerer" or (role == "generator" and not by_oracle) else self

    def pruning(self) -> tuple[int | None, float | None]:
        """Return how many rivals it keeps, and the value below which it drops one, as far as it does either."""
        return None, None
