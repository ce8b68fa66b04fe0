"""One cap over a whole tuning, on what is really sent, shared out among its stages and its workers."""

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

# A worker draws for this many calls at a time. A worker that is killed leaves the rest of its draw counted as spent.
CALLS_A_DRAW = 16


class TuningBudget:
    """The root of a tuning's ledgers, and this worker's part of the account that all workers have in the store."""

    def __init__(self, budget: Budget, store: Store) -> None:
        self.cap: Amount = np.array(limits_of(budget), float)
        self.largest: Amount = np.zeros(4)
        """The worst case of the largest call so far. A call is refused unless that much is left."""
        self.cut_short: list[str] = []
        self._store, self._limits, self._drawn = store, [self.cap], np.zeros(3)
        around = ModelClient.around()
        self._root = Ledger(limits_of(budget), around.ledger if around else None, self)

    @property
    def replies(self) -> dict[str, Responses]:
        """All that this worker has had, by request."""
        return {} if (kept := self._root.replies.kept) is None else kept

    @property
    def is_capped(self) -> bool:
        return bool(np.isfinite(self.cap).any())

    def spent(self) -> Amount:
        """Return what all workers have ever spent. The seconds are this process's own."""
        account = self._store.account()
        drawn_by_all = np.array([account[name] for name in FIGURES])
        return np.array([*(drawn_by_all - self._in_hand()), time.monotonic() - self._root.started])

    def settled(self) -> list[float]:
        """Return what is spent, without the worst case of this worker's calls in flight."""
        return list(self.spent() - [*self._root.reserved, 0])

    def left(self) -> Amount:
        return np.maximum(self._limits[-1] - self.spent(), 0)

    @contextmanager
    def share(self, stage: str, part: float = 1, *, keep: Amount | float = 0) -> Iterator[None]:
        """Allow a part of what is left beyond `keep`. At the limit the block ends, and is noted in `cut_short`."""
        wait(self._give_back)
        around, spent = ModelClient.around(), self.spent()
        parent = around.ledger if around and self._limits[1:] else self._root
        allowed = part * np.maximum(self._limits[-1] - spent - keep, 0)
        self._limits.append(spent + allowed)
        # A moment less, so that of two stages that end together it is the inner one whose time is up.
        ledger = Ledger([*self._limits[-1][:3], max(0, min(allowed[3], parent.seconds_left()) - 1e-3)], parent, self)
        try:
            client = ModelClient(Settings(concurrency=MAX_CONCURRENCY), ledger)
            with client.open(), dry_run():
                yield
        except CapReached:
            self.cut_short.append(stage)
        finally:
            self._limits.pop()
            wait(partial(self._give_back, ledger.counted[:2] if parent is self._root else (0, 0)))

    def covers(self, worst: Spend, limits: Sequence[float]) -> bool:
        """Draw from the store until this worker holds enough for the call, if the limits allow that."""
        needed, in_hand = np.array(worst, float), self._in_hand()
        self.largest = np.maximum(self.largest, [*needed, 0])
        if not (short := np.maximum(needed - in_hand - 1e-12, 0)).any():
            return True
        for amount in (np.maximum(CALLS_A_DRAW * needed - in_hand, 0), short):
            if self._store.draw(amount.tolist(), limits):
                self._drawn += amount
                return True
        return False

    def _in_hand(self) -> Amount:
        return self._drawn - self._root.sent.plus(self._root.reserved)

    async def _give_back(self, counted: tuple[int, int] = (0, 0)) -> None:
        self._store.draw((-(spare := self._in_hand())).tolist(), counted=counted)
        self._drawn -= spare
