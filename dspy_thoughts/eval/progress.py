"""Progress reports for long-running work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dspy_thoughts.runtime.client import ModelClient


class Status(NamedTuple):
    """What a `progress` callback is given.

    Example:
        ThoughtTuner(progress=lambda status: print(status.stage, status.best, status.dollars))
    """

    stage: str
    done: int
    total: int
    best: float | None
    """The best validation score so far, in a tuning."""
    calls: int
    tokens: int
    dollars: float
    """Calls, tokens and dollars spent so far, without cache hits. A model with no known price adds no dollars."""


Listener = Callable[[Status], None]
Progress = Callable[[str, int, int], None]
"""Called with a stage's name, and how many of how many items are done."""


class Reporter:
    """Adds the best score and the total spend to each progress update, and passes it to the listener."""

    def __init__(self, listener: Listener | None = None) -> None:
        self._listener = listener
        self.best: float | None = None
        self.spent: Callable[[], Sequence[float]] = ModelClient.sent_so_far

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._listener:
            calls, tokens, dollars, *_ = self.spent()
            self._listener(Status(stage, done, total, self.best, round(calls), round(tokens), dollars))


def counting(progress: Progress, stage: str, total: int) -> Callable[[int], None]:
    return lambda done: progress(stage, done, total)
