"""The budget of a whole tuning, shared among its stages and workers. Cache hits are free."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dspy_thoughts.lm.dspy_internals import Responses
from dspy_thoughts.optimize.store import FIGURES, Store
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.deferral import dry_run
from dspy_thoughts.runtime.ledger import CapReached, Ledger, limits_of
from dspy_thoughts.runtime.loop import wait
from dspy_thoughts.search.budget import Budget, Spend
from dspy_thoughts.search.settings import MAX_CONCURRENCY, Settings

Amount = NDArray[np.float64]
"""Calls, tokens, dollars and seconds."""

# A worker reserves budget for this many calls at a time. If it is killed, the unused part counts as spent.
CALLS_PER_DRAW = 16


class TuningBudget:
    """Holds a tuning's root ledger, and draws this worker's budget from the shared account in the store."""

    def __init__(self, budget: Budget, store: Store) -> None:
        self.cap: Amount = np.array(limits_of(budget), float)
        self.largest: Amount = np.zeros(4)
        """The highest worst-case cost of any call so far. A call is refused unless its worst case fits."""
        self.cut_short: list[str] = []
        self._store, self._limits, self._drawn = store, [self.cap], np.zeros(3)
        around = ModelClient.around()
        self._root = Ledger(limits_of(budget), around.ledger if around else None, self)

    @property
    def replies(self) -> dict[str, Responses]:
        """The replies that this worker has received, by request key."""
        return {} if (kept := self._root.replies.kept) is None else kept

    @property
    def is_capped(self) -> bool:
        return bool(np.isfinite(self.cap).any())

    def spent(self) -> Amount:
        """Return the total spent by all workers. Seconds are counted for this process only."""
        account = self._store.account()
        drawn_by_all = np.array([account[name] for name in FIGURES])
        return np.array([*(drawn_by_all - self._unspent()), time.monotonic() - self._root.started])

    def settled(self) -> list[float]:
        """Return the total spent, excluding what is reserved for this worker's calls in flight."""
        return list(self.spent() - [*self._root.reserved, 0])

    def left(self) -> Amount:
        return np.maximum(self._limits[-1] - self.spent(), 0)

    @contextmanager
    def share(self, stage: str, part: float = 1, *, keep: Amount | float = 0) -> Iterator[None]:
        """Limit the block to `part` of what is left after `keep`. At the limit it exits, and joins `cut_short`."""
        wait(self._refund)
        around, spent = ModelClient.around(), self.spent()
        parent = around.ledger if around and self._limits[1:] else self._root
        allowed = part * np.maximum(self._limits[-1] - spent - keep, 0)
        self._limits.append(spent + allowed)
        # One millisecond less, so that an inner stage times out before an outer one with the same deadline.
        ledger = Ledger([*self._limits[-1][:3], max(0, min(allowed[3], parent.seconds_left()) - 1e-3)], parent, self)
        try:
            client = ModelClient(Settings(concurrency=MAX_CONCURRENCY), ledger)
            with client.open(), dry_run():
                yield
        except CapReached:
            self.cut_short.append(stage)
        finally:
            self._limits.pop()
            wait(partial(self._refund, ledger.counted[:2] if parent is self._root else (0, 0)))

    def covers(self, worst: Spend, limits: Sequence[float]) -> bool:
        """Draw from the store until this worker holds enough for the call, if the limits allow that."""
        needed, unspent = np.array(worst, float), self._unspent()
        self.largest = np.maximum(self.largest, [*needed, 0])
        short = np.maximum(needed - unspent, 0)
        # Rounding must not leave a shortfall, or the ledger of an outer stage would draw past this stage's limit.
        if (short < 1e-12).all():
            return True
        for amount in (np.maximum(CALLS_PER_DRAW * needed - unspent, 0), short):
            if self._store.draw(amount.tolist(), limits):
                self._drawn += amount
                return True
        return False

    def _unspent(self) -> Amount:
        return self._drawn - self._root.sent.plus(self._root.reserved)

    async def _refund(self, counted: tuple[int, int] = (0, 0)) -> None:
        self._store.draw((-(spare := self._unspent())).tolist(), counted=counted)
        self._drawn -= spare
