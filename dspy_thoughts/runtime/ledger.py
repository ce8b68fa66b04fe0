"""The tree of budgets. A tuning, a stage, a run and a nested run each have a ledger, and a call must fit them all."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol

from dspy_thoughts.runtime.refusals import Refusals
from dspy_thoughts.runtime.replies import ReplyCache
from dspy_thoughts.search.budget import CAPS, Budget, Cap, OutOfBudget, Spend

# The share of `seconds` that searching may use when an answering call has to follow.
SEARCH_TIME = 0.8


class CapReached(BaseException):
    """A tuning's stage has reached its cap. Unlike a run's own cap this ends the run, so no cut-short answer is scored.

    It is no `Exception`, which teleprompters and DSPy's callbacks would swallow.
    """


class Usage(NamedTuple):
    """Of a call's tokens, those read from the prompt cache, in the reply, spent thinking, and written to that cache."""

    cached: int = 0
    reply: int = 0
    thinking: int = 0
    written: int = 0


NO_USAGE = Usage()


class Account(Protocol):
    """What all the workers of a tuning have really sent."""

    def covers(self, worst: Spend, limits: Sequence[float]) -> bool:
        """Return whether one more call keeps that total within the limits."""


def limits_of(budget: Budget) -> list[float]:
    """Return the limits on calls, tokens, dollars and seconds."""
    return [math.inf if most is None else most for most in budget.model_dump().values()]


class Ledger:
    """Holds some work to its limits and to those of all the work around it, and counts what it spends.

    A run's limits are on its calls as if nothing were cached. With an `account`, they are on what is really sent.
    Only the event loop reserves and records, so there is no lock.
    """

    def __init__(self, limits: Sequence[float], parent: "Ledger | None" = None, account: Account | None = None) -> None:
        self.chain: list[Ledger] = [self, *(parent.chain if parent else [])]
        self.started = time.monotonic()
        self.counted = self.sent = self.reserved = Spend()
        self.retries = self.cached_tokens = self.reply_tokens = self.thinking_tokens = 0
        self.cached_calls = self.cache_write_tokens = 0
        self.calls_by_role: Counter[str] = Counter()
        self.calls_by_model: Counter[str] = Counter()
        self.priced = True
        self.keep_room = False
        """Whether to hold back enough for one more call, the one that answers."""
        self.cap: Cap | None = None
        self.failure: BaseException | None = None
        self.caps_dollars: bool = limits[2] < math.inf or bool(parent and parent.caps_dollars)
        self.replies: ReplyCache = parent.replies if parent else ReplyCache(keeps_all=account is not None)
        self.refusals = Refusals()
        self._limits, self._seconds, self._account = limits[:3], limits[3], account
        self._lost = self._largest = Spend()
        self._released: asyncio.Event = parent._released if parent else asyncio.Event()
        self._runs = [ledger for ledger in self.chain if not ledger._account]
        self._stages = [ledger for ledger in self.chain if ledger._account]
        self._timed = [ledger for ledger in self.chain if ledger._seconds < math.inf]

    @property
    def is_tuning(self) -> bool:
        return self.replies.kept is not None

    def check(self) -> None:
        """Raise what has ended this work, if anything has: a failure, a cap or the clock."""
        self.raise_failure()
        if self.cap:
            raise OutOfBudget(self.cap)
        if self.seconds_left() == 0:
            raise self.expire()

    def fail(self, error: BaseException) -> None:
        """End this work and all around it, even if the code that gets the error should swallow it."""
        for ledger in self.chain:
            ledger.failure = ledger.failure or error

    def raise_failure(self) -> None:
        for ledger in reversed(self.chain):
            if ledger.failure:
                raise ledger.failure

    def seconds_left(self) -> float:
        return max(0.0, min(map(Ledger._deadline, self._timed)) - time.monotonic()) if self._timed else math.inf

    def expire(self) -> BaseException:
        """Give up for want of time. Returns what to raise."""
        return self._stop(min(self._timed, key=Ledger._deadline), "max_seconds")

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Cancel the block when time is up."""
        try:
            async with asyncio.timeout(self.seconds_left() if self._timed else None) as timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise self.expire() from None

    def room(self) -> tuple[float, Cap]:
        """Return how many more calls of the largest size so far fit the run, and the cap that decides it."""
        rooms: list[tuple[float, Cap]] = [(math.inf, "max_calls")]
        each = self._largest._replace(calls=1)
        for ledger in self._runs:
            for cap, limit, spent, size in zip(CAPS, ledger._limits, ledger._used(), each, strict=True):
                if limit < math.inf and size:
                    rooms.append(((limit - spent) // size - ledger.keep_room, cap))
        return min(rooms)

    def surely_fits(self, calls: float) -> bool:
        """Return whether no cap of a run can refuse any of that many calls, so that their order cannot matter."""
        by_size = any(limit < math.inf for ledger in self._runs for limit in ledger._limits[1:])
        return not by_size and calls <= self.room()[0]

    def could_hold(self, worst: Spend, calls: int) -> bool:
        """Return whether the run's whole caps on tokens and dollars have room for that many such calls."""
        return all(
            calls * worst.tokens <= tokens and calls * worst.dollars <= dollars
            for _, tokens, dollars in (ledger._limits for ledger in self._runs)
        )

    async def reserve(self, worst: Spend, *, sending: bool = False, optional: bool = False) -> bool:
        """Set `worst` aside in the runs' ledgers or, when it is about to be sent, in the tuning's.

        Calls in flight usually cost less than they reserved, so a call is refused only once they have settled. That
        makes the verdict the one a sequential run would reach. A refusal ends the work, unless the call is `optional`.
        """
        ledgers = self._stages if sending else self._runs
        while ledgers:
            self.check()
            if not (over := next(((own, cap) for own in ledgers if (cap := own._exceeded(worst))), None)):
                break
            if not over[0].reserved.calls:
                if optional:
                    return False
                raise self._stop(*over)
            await self._released.wait()
        for ledger in ledgers:
            ledger.reserved, ledger._largest = ledger.reserved.plus(worst), _larger(ledger._largest, worst)
        return True

    def release(self, worst: Spend, *, sending: bool = False) -> None:
        for ledger in self._stages if sending else self._runs:
            ledger.reserved = ledger.reserved.minus(worst)
        self._released.set()
        self._released.clear()

    def record(self, spend: Spend, role: str, model: str, *, sent: bool, priced: bool, usage: Usage = NO_USAGE) -> None:
        for ledger in self.chain:
            ledger.counted = ledger.counted.plus(spend)
            ledger.sent = ledger.sent.plus(spend) if sent else ledger.sent
            ledger.calls_by_role[role] += spend.calls
            ledger.calls_by_model[model] += spend.calls
            ledger.priced &= priced
            ledger.cached_calls += 0 if sent else spend.calls
            ledger.cache_write_tokens += usage.written
            ledger.cached_tokens += usage.cached
            ledger.reply_tokens += usage.reply
            ledger.thinking_tokens += usage.thinking

    def write_off(self, lost: Spend, *, retries: int) -> None:
        """Count what was sent in vain against the caps, and not as a result's cost."""
        for ledger in self.chain:
            ledger._lost, ledger.sent = ledger._lost.plus(lost), ledger.sent.plus(lost)
            ledger.retries += retries

    async def note_free_calls(self, model: str, count: int) -> None:
        """Count calls of a model that is sent no request, and so meets no cap."""
        for ledger in self.chain:
            ledger.calls_by_model[model] += count

    def _stop(self, at: "Ledger", cap: Cap) -> BaseException:
        """End all work up to the ledger whose cap it is. Returns what to raise."""
        error = CapReached("The tuning's budget is spent.") if at._account else None
        for ledger in self.chain[: self.chain.index(at) + 1]:
            ledger.cap, ledger.failure = cap, ledger.failure or error
        return error or OutOfBudget(cap)

    def _deadline(self) -> float:
        return self.started + self._seconds * (SEARCH_TIME if self.keep_room else 1)

    def _used(self) -> Spend:
        return self.counted.plus(self.reserved).plus(self._lost)

    def _exceeded(self, worst: Spend) -> Cap | None:
        if self._account:
            return None if self._account.covers(worst, self._limits) else "max_calls"
        if min(self._limits) == math.inf:
            return None
        total = self._used().plus(worst)
        if self.keep_room:
            total = total.plus(_larger(self._largest, worst))
        return next((cap for cap, used, limit in zip(CAPS, total, self._limits, strict=True) if used > limit), None)


def _larger(a: Spend, b: Spend) -> Spend:
    return Spend(max(a.calls, b.calls), max(a.tokens, b.tokens), max(a.dollars, b.dollars))
