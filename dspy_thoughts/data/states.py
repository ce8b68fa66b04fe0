"""The labelled state: one example for one role."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import dspy
from pydantic import BaseModel, Field

from dspy_thoughts.search.tasks import Values


class LabelledState(BaseModel):
    format: Literal[1] = 1
    problem_id: str
    role: str
    inputs: Values
    outputs: Values
    """What the role should reply."""
    label: float
    """For the evaluator, whether the candidate can still win. For other roles, the quality of `outputs`."""
    source: str = "oracle"
    depth: int
    group: str
    """Shared by the rivals that a search had to rank against each other."""
    weight: float = Field(default=1.0, exclude=True)
    """How many states this one stands for, after thinning."""
    key: Any = Field(default=None, exclude=True, repr=False)
    """Equal for equal states, across problems."""
    grade: Callable[[Values], float] | None = Field(default=None, exclude=True, repr=False)
    """Scores another reply to the same inputs, from 0 to 1."""

    @property
    def wins(self) -> bool:
        return self.label >= 0.5

    def example(self) -> dspy.Example:
        return dspy.Example(**self.inputs, **self.outputs).with_inputs(*self.inputs)


def group_by(states: Iterable[LabelledState], key: Callable[[LabelledState], Any]) -> dict[Any, list[LabelledState]]:
    groups: dict[Any, list[LabelledState]] = {}
    for state in states:
        groups.setdefault(key(state), []).append(state)
    return groups
