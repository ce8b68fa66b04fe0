"""Tell a metric that trips on an odd prediction from one that is broken."""

import logging
import threading
import traceback
from pathlib import Path

from dspy_thoughts.lm.secrets import scrubbed

logger = logging.getLogger(__name__)

FIRST_PROBLEMS = 8
BROKEN = "The metric raised"
"""How the note begins on an error that stops the work."""


class MetricErrors:
    """Counts a metric's errors, shows the first, and raises one if most of the first few problems have one."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""
        self._early: dict[str, Exception | None] = {}
        self._lock = threading.Lock()

    @property
    def is_untried(self) -> bool:
        return not self._early

    def record(self, problem_id: str, error: Exception | None, answered: bool) -> None:
        """An error on a prediction with no answer says nothing against the metric."""
        with self._lock:
            if error and not self.count:
                self.first = describe(error)
                logger.warning("The metric raised %s. Such a prediction scores 0, and is counted.", self.first)
            self.count += error is not None
            if answered and len(self._early) < FIRST_PROBLEMS:
                self._early.setdefault(problem_id, error)
                self.check(FIRST_PROBLEMS)

    def check(self, out_of: int | None = None) -> None:
        """Raise the metric's own error, if it had one on more than half of that many problems, or of all so far."""
        errors = [error for error in self._early.values() if error]
        if 2 * len(errors) > (out_of or len(self._early)):
            errors[0].add_note(f"{BROKEN} on {len(errors)} of the first {len(self._early)}: {describe(errors[0])}.")
            raise errors[0]


def describe(error: Exception) -> str:
    """Return its type, its text, and the innermost line of it that is in no installed library."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not {"site-packages", "dspy_thoughts"} & set(Path(frame.filename).parts)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {scrubbed(str(error))[:200]}{place}"
