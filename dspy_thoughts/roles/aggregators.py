"""The aggregators: a prompt, a vote, and the task's code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

import dspy

from dspy_thoughts.roles.base import Prompted, Role, Wrapper
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import GraphTask, Values


class Run(Protocol):
    """The operations of a `GraphRun` that an aggregator chooses among rivals with."""

    def keep_best(self, answers: Sequence[Thought], n: int | None = None) -> list[Thought]: ...

    def aggregate(self, answers: Sequence[Thought], samples: int | None = None, *, by: Any) -> list[Thought]: ...


class Aggregator(Role):
    """The base of your own aggregator. `forward` takes the search's inputs and `parts`, and returns its outputs.

    Annotated class attributes are its settings. The tuner compiles its predictors, and tries the values in
    `tuning_space`.

    Example:
        class Join(Aggregator):
            separator: str = " "

            def forward(self, parts, **inputs):
                return dspy.Prediction(summary=self.separator.join(parts))

        got = GraphOfThoughts("report -> summary", split="report")
        got.aggregator = Join(separator="; ")
    """

    merges_fields: ClassVar[bool] = False
    """Whether it builds a record from the fields of rival ones."""

    def samples_wanted(self, rivals: Callable[[], Any], left: int) -> int | None:
        """Return how many of the samples that are `left` to draw next. None leaves that to the search's `lead`."""
        return None

    def select(self, run: Run, rivals: Sequence[Thought]) -> list[Thought]:
        """Return the answers to each problem that the search goes on with."""
        return run.keep_best(rivals)

    @property
    def merges_by_code(self) -> bool:
        """Whether `merge` combines the answers to parts, so that no call is made."""
        return False

    def merge(self, task: GraphTask, inputs: Values, parts: list[Values]) -> Values:
        return task.merge(inputs, parts)

    def as_keywords(self) -> Values:
        return {"aggregation": "merge", "use_merge": False}


class PromptAggregator(Prompted, Aggregator):
    """Asks a model to combine the answers to a problem's parts, or rival answers to all of it.

    Args:
        module: Your own module with the role's fields, to ask in the place of a `dspy.Predict`.
    """


class AggregatorWrapper(Wrapper, Aggregator):
    """Does one of an aggregator's jobs, and leaves the others to a fallback, which by default is a prompt."""

    def __init__(self, fallback: dspy.Module | None = None, **settings: Any) -> None:
        super().__init__(fallback if isinstance(fallback, Aggregator) else PromptAggregator(fallback), **settings)

    def select(self, run: Run, rivals: Sequence[Thought]) -> list[Thought]:
        return self.module.select(run, rivals)

    @property
    def merges_by_code(self) -> bool:
        return self.module.merges_by_code

    def merge(self, task: GraphTask, inputs: Values, parts: list[Values]) -> Values:
        return self.module.merge(task, inputs, parts)

    def as_keywords(self) -> Values:
        return self.module.as_keywords() | Role.as_keywords(self)


class VoteAggregator(AggregatorWrapper):
    """Picks one of the rival answers to each problem. The `fallback` merges the answers to parts.

    Args:
        method: `vote` weighs each answer by its score and by how often it came. `select` takes the best score.
    """

    keywords: ClassVar[Mapping[str, str]] = {"method": "aggregation"}

    method: Literal["vote", "select"] = "vote"

    def select(self, run: Run, rivals: Sequence[Thought]) -> list[Thought]:
        return run.aggregate(rivals, by=self.method)


class CodeAggregator(AggregatorWrapper):
    """Merges the answers to parts with the task's `merge`. The `fallback` combines rival answers."""

    merges_by_code = True

    def as_keywords(self) -> Values:
        return super().as_keywords() | {"use_merge": True}
