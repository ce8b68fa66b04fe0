"""Make each row's deferred calls once, whatever program answers the row and however often."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from dspy_thoughts.batch.journal import Journal
from dspy_thoughts.data.examples import Entry
from dspy_thoughts.runtime.asks import content_key
from dspy_thoughts.runtime.tools import failure_message, run_deferred
from dspy_thoughts.search.record import Action
from dspy_thoughts.search.settings import Settings


class CallRecord(BaseModel):
    made: list[str] = []
    started: str | None = None
    """A call that is written down before it begins, so that a kill cannot hide it."""
    finished: bool = False


class CallFault(NamedTuple):
    complaint: str
    retry: bool = False


class RowCalls:
    """A row is known by its inputs or by its cells, so that neither a new signature nor an edited note makes it new."""

    def __init__(self, journal: Journal, entry: Entry) -> None:
        self._journal = journal
        self._keys = [f"calls/{content_key(known).hex()}" for known in (list(entry.inputs.values()), entry.row)]
        self._record = CallRecord(**next(filter(None, map(journal.get, self._keys)), {}))

    def make(self, actions: Sequence[Action], settings: Settings) -> CallFault | None:
        """Make the calls that earlier runs have left, in order, as far as the first that fails."""
        record, wanted = self._record, set(map(str, actions))
        if record.started:
            return CallFault(f"{record.started} was interrupted and may have taken effect, so it is not repeated.")
        if set(record.made) == wanted:
            return None
        if record.finished or not wanted.issuperset(record.made):
            made = ", ".join(record.made) or "its deferred calls"
            now = f"calls for {', '.join(map(str, actions))}, which was not done" if actions else "calls for nothing"
            return CallFault(f"An earlier run made {made} for this row. This answer {now}.")
        left = [action for action in actions if str(action) not in record.made]
        while left:
            action = left.pop(0)
            self._save(started=str(action))
            attempt = run_deferred(action, settings)
            if attempt.failed:
                self._save(started=None if attempt.ended else str(action))
                return CallFault(failure_message(action, attempt, left), retry=attempt.ended)
            self._save(started=None, made=[*self._record.made, str(action)], finished=not left)
        return None

    def mark_finished(self) -> None:
        self._save(finished=True)

    def _save(self, **changes: object) -> None:
        self._record = self._record.model_copy(update=changes)
        self._journal.put_all(dict.fromkeys(self._keys, self._record))
