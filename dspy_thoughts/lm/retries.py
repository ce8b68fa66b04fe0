"""When a failed request is sent again.

DSPy's own retries are out of a budget's sight, sleep past any deadline, and multiply an outage by the concurrency.
"""

import asyncio
import math
import time
from contextlib import suppress
from typing import Self

from dspy.utils.exceptions import LMError, LMRateLimitError

# After this many failures in a row, one request at a time tries the server while the others wait.
OPEN_AFTER = 2
FIRST_PAUSE, MAX_PAUSE = 1.0, 8.0
# A provider that asks for a longer wait than this has run out of quota.
MAX_RETRY_AFTER = 900
MAX_ATTEMPTS = 20
# The request that tries the server may hang, so after this many seconds another does.
PROBE_SECONDS = 1.0


class CircuitBreaker:
    """The health of the way to one model."""

    def __init__(self) -> None:
        self.answers, self.failures_in_a_row, self.streaks = 0, 0, 0
        self.last_answer = -math.inf
        self.prober: Attempts | None = None
        self.probe_ends = math.inf
        self.outage: LMError | None = None
        """The last error that a prober gave up on."""
        self.changed = asyncio.Event()

    def notify(self) -> None:
        self.changed.set()
        self.changed.clear()


class Attempts:
    """One request's attempts."""

    def __init__(self, breaker: CircuitBreaker, retries: int) -> None:
        self._breaker, self._retries = breaker, retries
        self._answers, self._old_outage = breaker.answers, breaker.outage
        self._made, self._in_silence, self._streak = 0, 0, breaker.streaks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._breaker.prober is self:
            self._breaker.prober = None
            self._breaker.notify()

    def may_go(self) -> bool:
        """Return whether to send now. Raises the error of a prober that has given up since this request began."""
        breaker, self._streak = self._breaker, self._breaker.streaks
        if breaker.failures_in_a_row < OPEN_AFTER:
            return True
        if breaker.outage and breaker.outage is not self._old_outage:
            raise breaker.outage
        if breaker.prober in (None, self) or time.monotonic() > breaker.probe_ends:
            breaker.prober, breaker.probe_ends = self, time.monotonic() + PROBE_SECONDS
        return breaker.prober is self

    async def wait_to_go(self) -> None:
        while not self.may_go():
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_SECONDS):
                    await self._breaker.changed.wait()

    def answered(self) -> None:
        """A reply to a request from before the failures began says nothing of the server as it is now."""
        self._breaker.last_answer = time.monotonic()
        if self._streak == self._breaker.streaks or not self._breaker.failures_in_a_row:
            self._breaker.answers += 1
            self._breaker.failures_in_a_row = 0
            self._breaker.notify()

    def failed(self) -> None:
        if self._breaker.prober is self:
            self._breaker.probe_ends = math.inf  # The others wait out its pause.
        self._breaker.streaks += not self._breaker.failures_in_a_row
        self._breaker.failures_in_a_row += 1

    def pause_after(self, error: LMError) -> float | None:
        """Return the seconds until the next attempt, or None to give up. Any success resets the count."""
        breaker, self._made = self._breaker, self._made + 1
        self._in_silence = 1 if breaker.answers > self._answers else self._in_silence + 1
        self._answers = breaker.answers
        asked = error.retry_after if error.retry_after is not None and 0 <= error.retry_after < math.inf else None
        # A server that has answered before is likely to come back, and a limit on each minute has to be sat out.
        patience = 4 if isinstance(error, LMRateLimitError) else 2
        if not breaker.answers:
            patience = 1
        is_spent = self._in_silence > patience * self._retries or self._made >= MAX_ATTEMPTS
        if is_spent or (asked or 0) > MAX_RETRY_AFTER:
            breaker.outage = error if breaker.prober is self else breaker.outage
            return None
        return min(FIRST_PAUSE * 2 ** (self._in_silence - 1), MAX_PAUSE) if asked is None else asked
