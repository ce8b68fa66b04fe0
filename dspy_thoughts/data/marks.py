"""Read which cells of a batch's output are marked for review, and which of those a reviewer has checked."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

from dspy_thoughts.data.columns import CHECKED, FACTS, PREFIX, REVIEW, STATUS, Column, overlap
from dspy_thoughts.data.tables import is_empty, plain_name
from dspy_thoughts.search.record import AnswerStatus

YES, NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0")
# As in "parties (items 2, 5)".
REMARK = re.compile(r"\([^()]*\)")


class Header:
    """A table's columns, by their plain names."""

    def __init__(self, rows: Sequence[Mapping[Any, Any]]) -> None:
        self._names = {plain_name(str(name)): name for name in dict.fromkeys(name for row in rows for name in row)}

    def namesakes(self, name: str) -> list[Any]:
        """Return the column of this name, and those that batches added after it under a prefix."""
        candidates = (self._names.get(plain_name(PREFIX * count + name)) for count in range(4))
        return [own for own in candidates if own is not None]


class Marks:
    """The marks of one table. One that no batch wrote has none."""

    def __init__(
        self, rows: Sequence[Mapping[Any, Any]], header: Header, outputs: Sequence[Column], taken: Collection[str]
    ) -> None:
        """`taken` has the plain names of the columns that hold inputs and outputs."""
        self._paths = [leaf.path for output in outputs for leaf in output.leaves]

        def own_columns(name: str) -> list[Any]:
            return [own for own in header.namesakes(name) if plain_name(own) not in taken]

        statuses = [name for name in own_columns(STATUS) if any(_is_status(row.get(name)) for row in rows)]
        if len(statuses) > 1:
            raise ValueError(f"it has the answers of two batches, as {statuses[-1]!r} shows. Delete one's columns.")
        self._status, self._review, self._checked = (
            names[-1] if names else None for names in (statuses, own_columns(REVIEW), own_columns(CHECKED))
        )
        self.is_output = bool(self._status) or all(map(own_columns, FACTS))
        # Users' own tables have columns of these names too, so short of all three it is the cells that decide.
        if self._review and not (self.is_output and self._checked):
            cells = [row.get(self._review) for row in rows]
            has_names = any(self._named(cell) and _word(cell) not in YES for cell in cells)
            is_ours = all(self._named(cell) is not None for cell in cells)
            self._review = self._review if is_ours and (self.is_output or self._checked or has_names) else None
        self.is_output |= bool(self._review)
        self._checked = self._checked if self.is_output else None
        self.is_reviewed = bool(self._review or self._checked)

    def status(self, row: Mapping[Any, Any]) -> str:
        return _word(row.get(self._status))

    def is_checked(self, row: Mapping[Any, Any]) -> bool:
        return _word(row.get(self._checked)) in YES

    def unchecked(self, row: Mapping[Any, Any]) -> list[str]:
        """Return the paths of the cells that are marked, and that no one has checked."""
        marked = self._read(row, self._review)
        says_no = _word(row.get(self._checked)) in NO
        if self.status(row) not in ("whole", "") or (says_no and not marked):
            marked = self._paths
        checked = self._read(row, self._checked) if marked else []
        return [path for path in marked if path not in checked]

    def _read(self, row: Mapping[Any, Any], column: Any) -> list[str]:
        if (paths := self._named(row.get(column))) is None:
            raise ValueError(
                f"{column!r} is {repr(row[column])[:60]}, and must be yes, no, or some of: {', '.join(self._paths)}."
            )
        return paths

    def _named(self, cell: Any) -> list[str] | None:
        """Return the paths that a cell names, where yes names all. None means that it says something else."""
        if not isinstance(cell, list) and _word(cell) in ("", *NO, *YES):
            return self._paths if _word(cell) in YES else []
        names = cell if isinstance(cell, list) else re.split(r"[;,\n]", REMARK.sub("", str(cell)))
        found = [{path for path in self._paths if overlap(word, _word(path))} for word in map(_word, names) if word]
        return [path for path in self._paths if any(path in own for own in found)] if all(found) else None


def _word(cell: Any) -> str:
    return "" if is_empty(cell) else str(cell).strip().casefold()


def _is_status(cell: Any) -> bool:
    return _word(cell) in get_args(AnswerStatus)
