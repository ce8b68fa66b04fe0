"""The labelled state: one example for one role."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import dspy
from pydantic import BaseModel, Field, NonNegativeInt

from dspy_thoughts.data.examples import digest
from dspy_thoughts.roles.evaluators.base import Candidate
from dspy_thoughts.search.settings import Probability
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.scales import write_value

FORMAT = 1
# Any other source is taken for a person.
OWN_SOURCES = ("oracle", "rollouts")


class Grade(NamedTuple):
    score: float
    feedback: str
    """What was right or wrong, in words, for a teleprompter that reflects."""
    from_metric: Callable[[str], str] = lambda role: ""
    """Asks the user's metric for its own feedback on a role."""


class LabelledState(BaseModel):
    """A row of a states file."""

    format: int = FORMAT
    problem_id: str
    role: str
    inputs: Values
    outputs: Values = {}
    """What the role should reply. Empty for an evaluator of values, whose reply follows from the label."""
    label: Probability
    """For the evaluator, whether the candidate can still win. For other roles, whether `outputs` is one to learn."""
    source: str = "user"
    rollouts: NonNegativeInt | None = None
    won: NonNegativeInt | None = None
    """How many rollouts the label rests on, and how many of them won."""
    score: float | None = None
    """The best final score that `outputs` led to."""
    depth: NonNegativeInt = 0
    group: str = ""
    """Shared by the rivals that a search had to rank against each other."""
    weight: float = Field(default=1.0, exclude=True)
    """How many states this one stands for, after thinning."""
    grade: Callable[[Values], Grade] | None = Field(default=None, exclude=True, repr=False)
    """Judges another reply to the same inputs."""
    calls: list[Values] = Field(default=[], exclude=True, repr=False)
    """For a run of a user's module, the fields of each predictor's call."""
    thought: Any = Field(default=None, exclude=True, repr=False)
    """For the evaluator, the candidate as a search in this process met it."""

    @property
    def wins(self) -> bool:
        return self.label >= 0.5

    @property
    def is_value(self) -> bool:
        return not self.outputs

    @property
    def key(self) -> str:
        """Equal where a role is asked the same, whichever problem that arose in."""
        return digest([self.role, self.inputs])

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.inputs, self.depth, self.thought)

    def example(self) -> dspy.Example:
        outputs = self.outputs or write_value(self.label, "logprob")
        return dspy.Example(**self.inputs, **outputs).with_inputs(*self.inputs)


def group_by(states: Iterable[LabelledState], key: Callable[[LabelledState], Any]) -> dict[Any, list[LabelledState]]:
    groups: dict[Any, list[LabelledState]] = {}
    for state in states:
        groups.setdefault(key(state), []).append(state)
    return groups
