"""One cap over a whole tuning, on what is really sent, shared out among its stages and its workers."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import dspy
import numpy as np
from dspy.lm15 import Response
from numpy.typing import NDArray

from dspy_thoughts.modules.door import Door
from dspy_thoughts.modules.sending import CapReached
from dspy_thoughts.optimize.store import FIGURES, Store
from dspy_thoughts.optimize.stray_calls import StrayCalls
from dspy_thoughts.search.budget import Budget, Spend
from dspy_thoughts.search.settings import MOST_CONCURRENCY, Settings

Amount = NDArray[np.float64]
"""Calls, tokens, dollars and seconds."""

# A worker draws for this many calls at a time. A worker that is killed leaves the rest of its draw counted as spent.
CALLS_A_DRAW = 16


class Purse:
    """Every call made within `share` is paid from here, whichever module, teleprompter or judge makes it."""

    def __init__(self, budget: Budget, store: Store) -> None:
        self.cap: Amount = np.array(
            [math.inf if most is None else most for most in budget.model_dump().values()], float
        )
        self.caps_dollars = budget.dollars is not None
        self.replies: dict[bytes, Response] = {}
        self.largest: Amount = np.zeros(4)
        """The worst case of the largest call so far. A call is refused unless that much is left."""
        self.cut_short: list[str] = []
        self._store, self._limits, self._started = store, [self.cap], time.monotonic()
        self._in_hand, self._in_flight, self._changed = np.zeros(3), 0, threading.Condition()

    @property
    def is_capped(self) -> bool:
        return bool(np.isfinite(self.cap).any())

    def spent(self) -> Amount:
        """By all workers, ever. The seconds are this process's own."""
        account = self._store.account()
        return np.array([*(np.array([account[name] for name in FIGURES]) - self._in_hand), self._seconds()])

    def left(self) -> Amount:
        return np.maximum(self._limits[-1] - self.spent(), 0)

    @contextmanager
    def share(self, stage: str, part: float = 1, *, keep: Amount | float = 0) -> Iterator[None]:
        """Allow a part of what is left beyond `keep`. At the limit the block ends, and is noted in `cut_short`."""
        self._give_back()
        self._limits.append(self.spent() + part * np.maximum(self.left() - keep, 0))
        door = Door(Settings(concurrency=MOST_CONCURRENCY), payer=self)
        try:
            callbacks = [callback for callback in dspy.settings.callbacks if not isinstance(callback, StrayCalls)]
            with door.open(), dspy.context(callbacks=[*callbacks, StrayCalls(self, door)]):
                yield
        except CapReached:
            self.cut_short.append(stage)
        finally:
            self._limits.pop()
            outermost = len(self._limits) == 1
            self._give_back(door.ledger.counted[:2] if outermost else (0, 0))

    def admit(self, worst: Spend) -> None:
        needed = np.array(worst, float)
        with self._changed:
            self.largest = np.maximum(self.largest, [*needed, 0])
            while self._seconds() >= self._limits[-1][3] or not self._draw(needed):
                # Calls in flight usually cost less than was set aside, so they are waited for.
                if not self._in_flight:
                    raise CapReached("The tuning's budget is spent.")
                self._changed.wait()
            self._in_hand -= needed
            self._in_flight += 1

    def settle(self, worst: Spend, sent: Spend) -> None:
        with self._changed:
            self._in_hand += worst.minus(sent)
            self._in_flight -= 1
            self._changed.notify_all()

    def check_time(self) -> None:
        if self._seconds() >= self._limits[-1][3]:
            raise CapReached("The tuning's time is up.")

    def _draw(self, needed: Amount) -> bool:
        if not (short := np.maximum(needed - self._in_hand, 0)).any():
            return True
        for amount in (np.maximum(CALLS_A_DRAW * needed - self._in_hand, 0), short):
            if self._store.draw(amount.tolist(), self._limits[-1].tolist()):
                self._in_hand += amount
                return True
        return False

    def _give_back(self, counted: tuple[int, int] = (0, 0)) -> None:
        with self._changed:
            self._store.draw((-self._in_hand).tolist(), counted=counted)
            self._in_hand = np.zeros(3)

    def _seconds(self) -> float:
        return time.monotonic() - self._started
