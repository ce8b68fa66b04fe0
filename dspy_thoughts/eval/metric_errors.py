"""Distinguish a metric that raises on an unusual prediction from one that is broken."""

import logging
import threading
import traceback
from pathlib import Path

from dspy_thoughts.lm.secrets import scrubbed

logger = logging.getLogger(__name__)

FIRST_PROBLEMS = 8
BROKEN = "The metric raised"
"""The prefix of the note that is added to a fatal metric error."""


class MetricErrors:
    """Counts a metric's errors and logs the first. Raises if the metric fails on most of the first few problems."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""
        self._early: dict[str, Exception | None] = {}
        self._lock = threading.Lock()

    @property
    def is_untried(self) -> bool:
        return not self._early

    def record(self, problem_id: str, error: Exception | None, answered: bool) -> None:
        """Record one call of the metric. Errors on unanswered problems are not evidence that it is broken."""
        with self._lock:
            if error and not self.count:
                self.first = describe(error)
                logger.warning("The metric raised %s. Such a prediction scores 0, and is counted.", self.first)
            self.count += error is not None
            if answered and len(self._early) < FIRST_PROBLEMS:
                self._early.setdefault(problem_id, error)
                self.check(FIRST_PROBLEMS)

    def check(self, out_of: int | None = None) -> None:
        """Re-raise the metric's error if it failed on over half of `out_of` problems (by default, of those seen)."""
        errors = [error for error in self._early.values() if error]
        if 2 * len(errors) > (out_of or len(self._early)):
            errors[0].add_note(f"{BROKEN} on {len(errors)} of the first {len(self._early)}: {describe(errors[0])}.")
            raise errors[0]


def describe(error: Exception) -> str:
    """Return the error's type and message, and the innermost line of user code in its traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not {"site-packages", "dspy_thoughts"} & set(Path(frame.filename).parts)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {scrubbed(str(error))[:200]}{place}"
