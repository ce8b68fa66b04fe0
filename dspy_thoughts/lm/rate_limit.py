"""Pace requests to the rate that a server admits, which is learnt from its 429s.

Fewer permits alone would not do: against a fast server, even one request at a time can be over its rate.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

# A refusal leaves this share of the rate.
DECREASE = 0.85
# A rate is measured from one refusal to a later one, with at least this many requests admitted in between. The
# server's allowance is empty at both ends, so no burst can inflate the measure.
MIN_ADMITTED = 8
# The rate stays above this share of the best of the last few measures.
FLOOR, MEASURES = 0.9, 5
# Some servers refuse a few requests at any rate, which would wear it down to nothing. So it also stays above this share
# of the best measure of all, until more than `OVERLOADED` of the requests in one measure are refused.
LASTING_FLOOR, OVERLOADED = 0.25, 0.5
# The growth with each reply: until the second measure, and after it. The latter rises as the last refusal recedes.
FIRST_GROWTH, GROWTH, REPLIES_TO_DOUBLE_GROWTH = 0.05, 0.002, 20


class RateLimiter:
    def __init__(self) -> None:
        self.rate = math.inf
        """Requests a second."""
        self._queue = asyncio.Lock()
        self._measures: deque[float] = deque(maxlen=MEASURES)
        self._sent = self._sent_at_decrease = self._first_measured = self._refusals = self._streak = self._users = 0
        self._last_send = self._idle_since = self._highest = 0.0
        self._refusals_in_a_row = 0
        self._measuring_since: float | None = None

    @property
    def is_coping(self) -> bool:
        """Whether pacing still gets requests through, so that a refusal is no reason for all of them to wait."""
        return self.rate < math.inf and self._refusals_in_a_row < MIN_ADMITTED

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Mark the time of a request's attempts. Idle time says nothing of the server, and is not measured."""
        if not self._users and self._measuring_since is not None:
            self._measuring_since += time.monotonic() - self._idle_since
        self._users += 1
        try:
            yield
        finally:
            self._users, self._idle_since = self._users - 1, time.monotonic()

    async def wait_to_send(self) -> None:
        if self.rate < math.inf:
            async with self._queue:
                await asyncio.sleep((due := self._last_send + 1 / self.rate) - time.monotonic())
                self._last_send = max(due, time.monotonic() - 0.5 / self.rate)  # A timer's lateness is made up for.

    def sent(self) -> int:
        """Count a request, and return its number."""
        self._sent += 1
        return self._sent

    def admitted(self) -> None:
        self._streak, self._refusals_in_a_row = self._streak + 1, 0
        growth = GROWTH * (1 + self._streak / REPLIES_TO_DOUBLE_GROWTH)
        self.rate *= 1 + (growth if len(self._measures) > 1 else FIRST_GROWTH)

    def refused(self, number: int) -> None:
        self._refusals_in_a_row += 1
        self._streak, self._refusals = 0, self._refusals + (number > self._first_measured)
        if number <= self._sent_at_decrease:  # It was already on its way when the rate last fell.
            return
        now, self._sent_at_decrease = time.monotonic(), self._sent
        admitted = number - self._first_measured - self._refusals
        if self._measuring_since is None or admitted >= MIN_ADMITTED:
            if self._measuring_since is not None:
                self._measures.append(admitted / max(now - self._measuring_since, 1e-3))
                is_overloaded = admitted < (1 - OVERLOADED) * (number - self._first_measured)
                self._highest = max(0 if is_overloaded else self._highest, self._measures[-1])
            self._measuring_since, self._first_measured, self._refusals = now, number, 0
        if best := max(self._measures, default=0):
            self.rate = min(max(DECREASE * self.rate, FLOOR * best, LASTING_FLOOR * self._highest), 2 * best)
