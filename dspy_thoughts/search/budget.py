"""What a run may spend, what it has spent, and the ledger that holds one within the other."""

import math
import threading
import time
from collections import Counter
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat

Cap = Literal["max_calls", "max_tokens", "max_dollars", "max_seconds"]
# The caps on the fields of a `Spend`, in their order.
CAPS: tuple[Cap, ...] = ("max_calls", "max_tokens", "max_dollars")

# The share of `seconds` that searching may use when an answering call has to follow.
SEARCH_TIME = 0.8


class Budget(BaseModel):
    """Caps on one run. A cap that is left out does not apply.

    Calls, tokens and dollars are counted as if nothing were cached, so a run gives the same result when repeated.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    calls: NonNegativeInt | None = None
    tokens: NonNegativeInt | None = None
    dollars: NonNegativeFloat | None = None
    seconds: PositiveFloat | None = None


class Spend(NamedTuple):
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def plus(self, other: "Spend") -> "Spend":
        return Spend(self.calls + other.calls, self.tokens + other.tokens, self.dollars + other.dollars)

    def minus(self, other: "Spend") -> "Spend":
        return Spend(self.calls - other.calls, self.tokens - other.tokens, self.dollars - other.dollars)


class OutOfBudget(Exception):
    def __init__(self, cap: Cap, levels_up: int = 0) -> None:
        super().__init__(f"The budget is spent ({cap}).")
        self.cap = cap
        self.levels_up = levels_up
        """Whose cap it is: 0 for the run's own, 1 for that of the run around it, and so on."""


class Ledger:
    """Admits a call only if its worst case fits this budget and that of every enclosing run."""

    def __init__(self, budget: Budget, parent: "Ledger | None" = None) -> None:
        self.budget = budget
        self.counted = Spend()
        self.sent = Spend()
        self.in_vain = Spend()
        """Attempts that failed and were made again. They count against the caps, and not as a result's cost."""
        self.calls_by_role: Counter[str] = Counter()
        self.calls_by_model: Counter[str] = Counter()
        self.priced = True
        self.cached_tokens = self.thinking_tokens = 0
        self.started = time.monotonic()
        self.keep_room = False
        """Whether to hold back enough for one more call, the one that answers."""
        self._limits = budget.calls, budget.tokens, budget.dollars
        self._reserved = Spend()
        self._largest = Spend()
        self._chain: list[Ledger] = [self, *(parent._chain if parent else [])]
        self._changed: threading.Condition = parent._changed if parent else threading.Condition()

    @property
    def caps_dollars(self) -> bool:
        return any(ledger.budget.dollars is not None for ledger in self._chain)

    @property
    def calls_in_flight(self) -> int:
        return self._reserved.calls

    def seconds_left(self) -> float | None:
        deadlines = [
            ledger.started + ledger.budget.seconds * (SEARCH_TIME if ledger.keep_room else 1)
            for ledger in self._chain
            if ledger.budget.seconds
        ]
        return max(0.0, min(deadlines) - time.monotonic()) if deadlines else None

    def room(self) -> tuple[float, Cap]:
        """How many more calls fit, if none is larger than the largest so far, and the cap that decides it."""
        rooms: list[tuple[float, Cap]] = [(math.inf, "max_calls")]
        with self._changed:
            each = self._largest._replace(calls=1)
            for ledger in self._chain:
                used = ledger._used()
                for cap, limit, spent, size in zip(CAPS, ledger._limits, used, each, strict=True):
                    if limit is not None and size:
                        rooms.append(((limit - spent) // size - ledger.keep_room, cap))
        return min(rooms)

    def surely_fits(self, calls: float) -> bool:
        """Whether no cap can refuse any of that many calls, so that their order cannot matter."""
        by_size = any(limit is not None for ledger in self._chain for limit in ledger._limits[1:])
        return not by_size and calls <= self.room()[0]

    def reserve(self, worst: Spend) -> None:
        """Set `worst` aside, or raise `OutOfBudget`.

        Calls in flight usually cost less than they reserved, so a call is refused only once they have settled. That
        makes the verdict the one a sequential run would reach.
        """
        with self._changed:
            while True:
                if (left := self.seconds_left()) == 0:
                    raise OutOfBudget("max_seconds")
                over = [(ledger, cap) for ledger in self._chain if (cap := ledger._exceeded(worst))]
                if not over:
                    break
                for ledger, cap in over:
                    if not ledger._reserved.calls:
                        raise OutOfBudget(cap, self._chain.index(ledger))
                self._changed.wait(left)
            for ledger in self._chain:
                ledger._reserved = ledger._reserved.plus(worst)
                ledger._largest = _larger(ledger._largest, worst)

    def settle(
        self,
        worst: Spend,
        actual: Spend,
        *,
        role: str,
        model: str,
        cached: bool = False,
        priced: bool = True,
        reused: int = 0,
        thinking: int = 0,
    ) -> None:
        with self._changed:
            for ledger in self._chain:
                ledger._reserved = ledger._reserved.minus(worst)
                ledger.counted = ledger.counted.plus(actual)
                ledger.sent = ledger.sent if cached else ledger.sent.plus(actual)
                ledger.calls_by_role[role] += actual.calls
                ledger.calls_by_model[model] += actual.calls
                ledger.priced &= priced
                ledger.cached_tokens += reused
                ledger.thinking_tokens += thinking
            self._changed.notify_all()

    def note_free_calls(self, model: str, count: int) -> None:
        """Of a model that is sent no request, and so meets no cap."""
        with self._changed:
            for ledger in self._chain:
                ledger.calls_by_model[model] += count

    def write_off(self, worst: Spend, lost: Spend) -> None:
        with self._changed:
            for ledger in self._chain:
                ledger._reserved = ledger._reserved.minus(worst)
                ledger.in_vain, ledger.sent = ledger.in_vain.plus(lost), ledger.sent.plus(lost)
            self._changed.notify_all()

    def _used(self) -> Spend:
        return self.counted.plus(self._reserved).plus(self.in_vain)

    def _exceeded(self, worst: Spend) -> Cap | None:
        total = self._used().plus(worst)
        if self.keep_room:
            total = total.plus(_larger(self._largest, worst))
        limits = zip(CAPS, total, self._limits, strict=True)
        return next((cap for cap, used, limit in limits if limit is not None and used > limit), None)


def _larger(a: Spend, b: Spend) -> Spend:
    return Spend(max(a.calls, b.calls), max(a.tokens, b.tokens), max(a.dollars, b.dollars))
