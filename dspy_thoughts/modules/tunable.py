"""What the tuner asks of a search, so that it need know none by its class."""

from typing import Any, Literal, Self

from dspy_thoughts.search.settings import Axes

Labelling = Literal["chains", "steps", "parts", "chunks", "runs"]

CHEAPEST: Axes = {
    "strategy": ["beam"],
    "branching": [2],
    "beam_width": [1],
    "samples": [1, 3],
    "keep": [1],
    "rounds": [0, 1],
    "max_width": [2],
    "max_layers": [1],
    "max_nesting": [0],
}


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

    def first_trials(self, axes: Axes, fewer_demos: Axes) -> list[Axes]:
        """Return the changes to try before the sampler takes over. A trial takes the first value that `axes` has."""
        return [CHEAPEST, fewer_demos]

    def needs_new_replies(self, setting: str) -> bool:
        """Return whether a trial with another value of the setting can reuse few of the earlier replies."""
        return setting in ("temperature", "chunk_size") or setting.endswith((".prompt", ".demos"))

    @property
    def is_a_vote(self) -> bool:
        """Whether it only samples whole answers and counts them, so that trials can replay the samples."""
        return False

    @property
    def samples_records(self) -> bool:
        """Whether it samples whole records, which a `FieldAggregator` could merge."""
        return False

    @property
    def merges_chunks_by_field(self) -> bool:
        """Whether its aggregator has a rule for each field, which gold records can choose."""
        return False

    def unguided(self: Any) -> Any:
        """Return the search with random scores in the evaluator's place."""
        return self.replace(scoring="random")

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
