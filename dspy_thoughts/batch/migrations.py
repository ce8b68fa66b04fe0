"""Convert a progress file of an earlier format, as it is opened."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import get_args

from dspy_thoughts.batch.calls import RowCalls
from dspy_thoughts.batch.journal import FORMAT, Journal
from dspy_thoughts.data.examples import Entry
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.migrations import old_digest
from dspy_thoughts.runtime.asks import content_key
from dspy_thoughts.runtime.tools import DeferredTool
from dspy_thoughts.search.budget import Cap
from dspy_thoughts.search.tasks import Values


def upgrade_progress(
    journal: Journal, program: SearchModule, entries: Iterable[Entry], key_of: Callable[[Values], str], out: Path
) -> None:
    """Format 1 kept rows under the program's old digest, with no status and no record of their deferred calls."""
    if journal.get("format") == FORMAT:
        return
    digest, found = old_digest(program), 0
    has_deferred = any(program.named_sub_modules(DeferredTool))
    for entry in entries:
        if not entry.error and (result := journal.get(content_key([digest, entry.inputs]).hex())):
            found += 1
            journal.put(key_of(entry.inputs), _with_status(result))
            if has_deferred and not result["error"]:
                RowCalls(journal, entry).mark_finished()
    keys = journal.keys()
    if has_deferred and not found and any(len(key) == len(digest) and "/" not in key for key in keys):
        raise ValueError(
            f"An earlier version began {out} with other settings or rows, and did not record its deferred calls. "
            "Run it once as it was begun, so that none is repeated."
        )
    for key in keys:
        if key.startswith("written/"):
            journal.put(key.replace("written/", "versions/", 1), [{"stamp": journal.get(key)}])
    journal.put("format", FORMAT)


def _with_status(result: Values) -> Values:
    """A row with no answer is asked again, since an outage may have been the cause."""
    if result["error"]:
        return result | {"status": "missing", "retry": True}
    if result["stop_reason"] in get_args(Cap):
        return result | {"status": "partial", "retry": False, "error": "A cap stopped the search."}
    return result | {"status": "whole", "retry": False}
