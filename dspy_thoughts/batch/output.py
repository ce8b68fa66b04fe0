"""Replace a batch's output file without losing anything that it holds."""

import hashlib
import uuid
from collections.abc import Callable, Iterable
from itertools import count, islice
from pathlib import Path

from pydantic import BaseModel

from dspy_thoughts.batch.journal import Journal
from dspy_thoughts.data.examples import Entry
from dspy_thoughts.runtime.asks import content_key


class Version(BaseModel):
    """One writing of the output."""

    stamp: str
    identity: str = ""
    rows: int = 0
    rows_digest: str = ""


class RowsDigest:
    """A running digest of the input's rows."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.rows, self._hash = 0, hashlib.sha256()
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self.rows += 1
        self._hash.update(content_key([entry.row, entry.inputs]))

    def __str__(self) -> str:
        return self._hash.hexdigest()


class Output:
    def __init__(self, path: Path, journal: Journal, identity: str) -> None:
        self._path, self._journal, self._identity = path, journal, identity
        self._key = f"versions/{path.name}"

    def current(self) -> Version | None:
        """Return the version that the file holds. Refuse a file that this batch did not write, or that was edited."""
        if not self._path.exists():
            return None
        for version in self._journal.get(self._key) or []:
            if version["stamp"] == _stamp(self._path):
                return Version(**version)
        raise ValueError(
            f"{self._path} exists, and is not as this batch left it. Move it, and run this again: "
            "rows that are finished will not be paid for twice."
        )

    def replace(self, write: Callable[[Path], RowsDigest], entries: Iterable[Entry]) -> Path | None:
        """Write a draft and put it in place. If it does not extend the old file, move that aside and return where."""
        draft = self._path.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            written = write(draft)
            new = Version(stamp=_stamp(draft), identity=self._identity, rows=written.rows, rows_digest=str(written))
            old = self.current()
            is_superseded = old is None or self._extends(old, entries)
            # Both are on record, so that a kill may leave either.
            self._journal.put(self._key, [new, old] if old else [new])
            self.current()  # It may have been edited while the input was read.
            kept = None if is_superseded else self._path.rename(self._free_name())
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        return kept

    def _extends(self, old: Version, entries: Iterable[Entry]) -> bool:
        """Return whether the same program has answered the same rows, and perhaps more after them."""
        return old.identity == self._identity and old.rows_digest == str(RowsDigest(islice(entries, old.rows)))

    def _free_name(self) -> Path:
        names = (self._path.with_stem(f"{self._path.stem}.earlier-{number}") for number in count(1))
        return next(name for name in names if not name.exists())


def _stamp(path: Path) -> str:
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}"
