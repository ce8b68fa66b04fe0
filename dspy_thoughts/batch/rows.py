"""Answer one row of a batch, and record its result."""

import threading

from dspy.utils.exceptions import LMServerError

from dspy_thoughts.batch.calls import RowCalls
from dspy_thoughts.batch.journal import Journal
from dspy_thoughts.data.columns import FACTS, columns_of
from dspy_thoughts.data.examples import Entry
from dspy_thoughts.eval.fields import field_facts
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.runtime.deferral import collecting
from dspy_thoughts.runtime.ledger import CapReached
from dspy_thoughts.search.record import Action
from dspy_thoughts.search.result import Search

# This many rows in a row with nothing but empty replies are an outage.
OUTAGE_ROWS = 5


class RowRunner:
    """Serves many threads. After a failure no row begins, and those under way finish their deferred calls."""

    def __init__(self, program: SearchModule, journal: Journal) -> None:
        self._program, self._journal, self._columns = program, journal, columns_of(program.signature)
        self._lock, self._empty_rows = threading.Lock(), 0
        self.failure: BaseException | None = None

    def is_pending(self, key: str) -> bool:
        result = self._journal.get(key)
        return not result or result["retry"]

    def run(self, key: str, entry: Entry) -> None:
        if self.failure:
            return
        try:
            self._answer(key, entry)
        except (Exception, CapReached) as error:
            self.failure = self.failure or error

    def _answer(self, key: str, entry: Entry) -> None:
        actions: list[Action] = []
        with collecting(actions):
            pred = self._program(**entry.inputs)
        search, earlier = pred.search, self._journal.get(key)
        retry = search.status != "whole" and "empty" in search.bad_replies
        if fault := RowCalls(self._journal, entry).make(actions, self._program.settings):
            search.complaint = f"{search.complaint or ''} {fault.complaint}".strip()
            retry |= fault.retry
        if search.answered or not earlier or earlier["status"] == "missing":  # A retry never costs a row its answer.
            outputs = {column.path: pred[column.path] for column in self._columns}
            result = {"outputs": list(outputs.values()), **search.model_dump(include={*FACTS, "status"})}
            result |= {"fields": field_facts(search.fields, outputs, self._columns)} if search.fields else {}
            self._journal.put(key, result | {"error": search.status_reason, "retry": retry})
        self._watch_for_outage(search, is_retry=bool(earlier))

    def _watch_for_outage(self, search: Search, is_retry: bool) -> None:
        """Rows that are tried again do not count, or a few that always get empty replies would block the others."""
        with self._lock:
            if search.answered or search.bad_replies.keys() != {"empty"}:
                self._empty_rows = 0
            elif not is_retry:
                self._empty_rows += 1
            if self._empty_rows >= OUTAGE_ROWS:
                raise LMServerError(
                    f"The model gave only empty replies for {OUTAGE_ROWS} rows in a row, so the batch has stopped. "
                    "Run it again once the model answers, and those rows will be asked again."
                )
