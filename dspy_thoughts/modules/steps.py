"""The rules of a tree search over a plain signature, where a state is just the steps written so far."""

from dataclasses import dataclass
from typing import Any

from dspy_thoughts.search.tasks import TreeTask


@dataclass(frozen=True)
class Steps:
    steps: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(self.steps)


class StepByStep(TreeTask[Steps]):
    thought = "one short step of reasoning, or 'Answer: ...' once the steps so far settle it"

    def start(self, **inputs: Any) -> Steps:
        return Steps()

    def step(self, state: Steps, thought: str) -> Steps:
        return Steps((*state.steps, thought))

    def done(self, state: Steps) -> bool:
        return bool(state.steps) and "answer:" in state.steps[-1].lower()

    def key(self, state: Steps) -> str:
        return " ".join(str(state).split())
