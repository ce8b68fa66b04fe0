"""Follow one path to its end, with no evaluator. An agent's chain is one, and so is a rollout."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values


class Step(NamedTuple):
    text: str
    state: Any
    """The state after the step."""
    passed_over: dict[str, Any]
    """The other legal proposals, with their states."""


@dataclass
class Path:
    end: Any
    """The last state."""
    steps: list[Step] = field(default_factory=list)
    outputs: Values = field(default_factory=dict)

    def take(self, text: str, state: Any, passed_over: dict[str, Any] | None = None) -> None:
        self.steps.append(Step(text, state, passed_over or {}))
        self.end = state


def follow_path(task: TreeTask, state: Any, max_steps: int, propose: Callable[[Any], Iterable[str]]) -> Path:
    """Take the first legal step that is proposed for each state, until the path ends or none is legal."""
    path = Path(state)
    while not is_finished(task, path.end, max_steps - len(path.steps)):
        children = legal_children(task, path.end, propose(path.end))
        if not children:
            break
        step = next(iter(children))
        path.take(step, children.pop(step), children)
    return path


def is_finished(task: TreeTask, state: Any, steps_left: int) -> bool:
    return steps_left <= 0 or task.done(state) or task.solved(state)


def legal_children(task: TreeTask, state: Any, steps: Iterable[str]) -> dict[str, Any]:
    """Return the legal steps that lead to distinct states, with those states."""
    distinct: dict[Any, tuple[str, Any]] = {}
    for step in filter(None, steps):
        with suppress(IllegalThought):
            child = task.step(state, step)
            distinct.setdefault(task.key(child), (step, child))
    return dict(distinct.values())
