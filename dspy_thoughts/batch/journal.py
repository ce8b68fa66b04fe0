"""What a batch has finished and spent, in a SQLite file beside its output. It outlives a kill."""

import json
import sqlite3
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from dspy_thoughts.runtime.ledger import Ledger, limits_of
from dspy_thoughts.runtime.replies import ReplyCache
from dspy_thoughts.search.budget import Budget, Spend

FORMAT = 2
# Spending is written down this many calls ahead, so that not every call waits for the disk.
CALLS_AHEAD = 8


class Journal:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            # The lock ends with the process, and keeps a second one from paying for the same rows.
            self._database.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;"
            )
            is_newer = self.setdefault("format", FORMAT) > FORMAT
        except sqlite3.DatabaseError as error:
            self.close()
            raise ValueError(f"Cannot use {path}: {error}. Is the same batch running already?") from None
        if is_newer:
            self.close()
            raise ValueError(f"{path} has a format newer than {FORMAT}. Upgrade dspy-thoughts.")
        self.cache_scope: str = self.setdefault("cache scope", uuid.uuid4().hex)

    def get(self, key: str) -> Any:
        with self._lock:
            found = self._database.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchone()
        return found and json.loads(found[0])

    def put(self, key: str, value: Any) -> None:
        self.put_all({key: value})

    def put_all(self, values: Mapping[str, Any]) -> None:
        """Write all of them or, after a kill, none."""
        cells = [cell for key, value in values.items() for cell in (key, to_json(value, fallback=str).decode())]
        with self._lock:
            self._database.execute(f"REPLACE INTO entries VALUES {', '.join(['(?, ?)'] * len(values))}", cells)

    def keys(self) -> list[str]:
        with self._lock:
            return [key for (key,) in self._database.execute("SELECT key FROM entries")]

    def setdefault(self, key: str, value: str | int) -> Any:
        self.put(key, self.get(key) or value)
        return self.get(key)

    def close(self) -> None:
        self._database.close()


class Account:
    """Holds a batch to its cap across kills. Once a run has ended by itself, the next has the whole cap again."""

    def __init__(self, journal: Journal, cap: Budget) -> None:
        self._journal = journal
        self._before = self._written = Spend(*journal.get("spent") or ())
        self.ledger = Ledger(limits_of(cap), account=self)
        self.ledger.replies = ReplyCache(keeps_all=False)

    def covers(self, worst: Spend, limits: Sequence[float]) -> bool:
        total = self._before.plus(self.ledger.sent).plus(self.ledger.reserved).plus(worst)
        if any(amount > limit for amount, limit in zip(total, limits, strict=True)):
            return False
        if any(amount > written for amount, written in zip(total, self._written, strict=True)):
            self._written = total.plus(Spend(*(CALLS_AHEAD * amount for amount in worst)))  # type: ignore[arg-type]
            self._journal.put("spent", self._written)
        return True

    def settle(self, has_ended: bool) -> None:
        self._journal.put("spent", Spend() if has_ended else self._before.plus(self.ledger.sent))
