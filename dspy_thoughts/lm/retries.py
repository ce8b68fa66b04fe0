"""When a failed request is sent again.

DSPy's own retries are out of a budget's sight, sleep past any deadline, and multiply an outage by the concurrency.
"""

import math
import threading

from dspy.utils.exceptions import LMError

# After this many failures in a row, one request at a time tries the line while the others wait.
DOWN_AFTER = 2
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 8.0
# A provider that asks for a longer wait than this has run out of quota.
LONGEST_RETRY_AFTER = 900
MOST_TRIES = 20


class Line:
    """The health of the way to one model."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.answers, self.failures_in_a_row, self.streaks = 0, 0, 0
        self.prober: Tries | None = None
        self.outage: LMError | None = None
        """The last error that a prober gave up on."""


class Tries:
    """One request's attempts on a line."""

    def __init__(self, line: Line, retries: int) -> None:
        self._line, self._retries = line, retries
        self._answers, self._old_outage = line.answers, line.outage
        self._made, self._in_silence, self._streak = 0, 0, line.streaks

    def may_go(self) -> bool:
        """Raises the error of a prober that has given up since this request began."""
        line, self._streak = self._line, self._line.streaks
        if line.failures_in_a_row < DOWN_AFTER:
            return True
        with line.lock:
            if line.outage and line.outage is not self._old_outage:
                raise line.outage
            line.prober = line.prober or self
            return line.prober is self

    def answered(self) -> None:
        """A reply to a request from before the failures began says nothing of the line as it is now."""
        if self._streak == self._line.streaks or not self._line.failures_in_a_row:
            self._line.answers += 1
            self._line.failures_in_a_row = 0

    def failed(self) -> None:
        self._line.streaks += not self._line.failures_in_a_row
        self._line.failures_in_a_row += 1

    def pause_after(self, error: LMError) -> float | None:
        """Seconds until the next attempt, or None to give up. Any other request's success renews the patience."""
        line, self._made = self._line, self._made + 1
        self._in_silence, self._answers = 1 if line.answers > self._answers else self._in_silence + 1, line.answers
        asked = error.retry_after if error.retry_after is not None and 0 <= error.retry_after < math.inf else None
        # A line that has answered before is more likely to come back than one that never has.
        allowed = self._retries * (2 if line.answers else 1)
        if self._in_silence > allowed or self._made >= MOST_TRIES or (asked or 0) > LONGEST_RETRY_AFTER:
            line.outage = error if line.prober is self else line.outage
            return None
        return min(FIRST_PAUSE * 2 ** (self._in_silence - 1), LONGEST_PAUSE) if asked is None else asked

    def end(self) -> None:
        if self._line.prober is self:
            self._line.prober = None
