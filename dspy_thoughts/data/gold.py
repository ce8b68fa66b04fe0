"""Gather gold records from a table that spreads them over columns, leaving out the marked cells that no one checked."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import dspy
from pydantic import TypeAdapter, ValidationError

from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.data.columns import ADDED, CHECKED, FORMULA, PAGE, QUOTE, Column, columns_of
from dspy_thoughts.data.marks import Header, Marks
from dspy_thoughts.data.tables import Row, is_empty, plain_name
from dspy_thoughts.documents.annotations import bare, is_a, item_type
from dspy_thoughts.records.fields import filled, to_plain
from dspy_thoughts.records.partial_gold import UNCHECKED, value_at

Gold = dict[str, Any]
"""The known values, by the path of an output or of a field within one."""
Places = dict[str, Any]
"""By path, the column that holds it."""


class GoldReader:
    """Rewrites the rows of one table so that each output is one cell, or is blank if any part of it is unknown."""

    def __init__(self, rows: Sequence[Row], signature: type[dspy.Signature], columns: Mapping[str, str]) -> None:
        outputs, self._header, self._columns = columns_of(signature), Header(rows), columns
        self._inputs = {plain_name(columns.get(name, name)) for name in signature.input_fields}
        taken = {plain_name(columns.get(name, name)) for name in signature.fields}
        self._marks = Marks(rows, self._header, outputs, taken)
        self._outputs = [output for output in outputs if not self._is_mapped_elsewhere(output)]
        self._has_other_gold = len(self._outputs) < len(outputs)
        self._answers: Places = {}
        self._own_gold: Places = {}
        for output in self._outputs:
            self._find_columns(output)
        self._types = cache(lambda path, annotation: FieldType(annotation))
        self._adapters = cache(TypeAdapter)
        self._left_out = 0
        self._leaves = {leaf.path: leaf for output in self._outputs for leaf in output.leaves}
        if unread := [path for path in columns if "." in path and path not in self._answers]:
            raise ValueError(
                f"either {unread[0]!r} is no field of an output, or there is no column {columns[unread[0]]!r}."
            )
        self.is_needed = self._marks.is_output or any("." in path for path in self._answers)
        for row in rows if self.is_needed else ():
            for leaf in self._leaves.values():
                self._observe(leaf, row)

    def read(self, row: Row) -> Row | None:
        """Return the row with its gold values, or None for a batch's row that has none."""
        if row.separator and self._marks.is_output:
            row = Row({name: _unguarded(cell) for name, cell in row.items()}, row.place, row.separator)
        # Where the batch's input had gold values of its own, only a reviewer overrules them.
        has_own_gold = any(not is_empty(row.get(column)) for column in self._own_gold.values())
        is_answer = self._marks.is_output and (self._marks.is_checked(row) or not has_own_gold)
        places = self._own_gold if has_own_gold and not is_answer else self._answers
        unchecked = (
            [path for path in self._marks.unchecked(row) if path in self._leaves] if is_answer and places else []
        )
        self._left_out += len(unchecked)

        gold: Gold = {}
        is_blank = all(is_empty(row.get(column)) for column in places.values())
        if not is_blank or self._marks.status(row) in ("whole", "partial"):
            for output in self._outputs:
                gold |= self._gold(output, row, places, unchecked, is_answer)
        if is_answer and places and not gold and not self._has_other_gold:
            return None
        return self._rewritten(row, gold, unchecked)

    def warn(self, source: str) -> None:
        if self._left_out:
            advice = f"Put yes under {CHECKED!r} in each row that is now right."
            warnings.warn(
                f"{source}: leaving out {self._left_out:,} marked cells that no one checked. {advice}", stacklevel=4
            )

    def _is_mapped_elsewhere(self, output: Column) -> bool:
        """Return whether the user has named a column of gold values that stands beside the output's own."""
        own = [plain_name(name) for path in _paths(output) for name in self._header.namesakes(path)]
        return bool(own) and output.path in self._columns and plain_name(self._columns[output.path]) not in own

    def _find_columns(self, output: Column) -> None:
        """Find the columns of an output's answers, and those of the same names that the batch's input had already."""
        for path in _paths(output):
            names = self._header.namesakes(self._columns.get(path, path))
            names = [name for name in names if plain_name(name) not in self._inputs]
            if self._marks.is_output and path in ADDED:
                names = names[:-1] or names  # The batch's own column of this name comes after the output's.
            if len(names) > 1:
                self._own_gold[path] = names[0]
            if len(names) == 1 or (names and self._marks.is_reviewed):
                self._answers[path] = names[-1]
        if (
            output.children
            and output.path in self._answers
            and any(leaf.path in self._answers for leaf in output.leaves)
        ):
            self._own_gold[output.path] = self._answers.pop(output.path)

    def _observe(self, leaf: Column, row: Row) -> None:
        """Learn how the column writes numbers and dates."""
        cell = row.get(self._answers.get(leaf.path))  # type: ignore[arg-type]
        for item in leaf.items(cell) if leaf.is_list and isinstance(cell, str) else [cell]:
            if not is_empty(item):
                self._single_type(leaf).observe(item, semicolons=row.separator == ";")

    def _gold(self, column: Column, row: Row, places: Places, unchecked: Collection[str], is_answer: bool) -> Gold:
        known = [leaf for leaf in column.leaves if leaf.path not in unchecked]
        if not known:
            return {}
        if column.path in places:
            gold = self._cell(column, row.get(places[column.path]), is_answer)
            if len(known) == len(column.leaves) or not gold:
                return gold
            kind = self._types(column.path, column.annotation)
            whole = {path: kind.read(cell, path) for path, cell in gold.items()}
            return {leaf.path: value_at(whole, leaf.path) for leaf in known}
        if not column.children:
            return {}
        gold = {}
        for child in column.children:
            gold |= self._gold(child, row, places, unchecked, is_answer)
        has_all = len(known) == len(column.leaves) and all(leaf.path in places for leaf in known)
        if has_all and column.allows_none and not filled(to_plain(gold)):
            return {column.path: None}
        if all(child.path in gold for child in column.children):
            return {column.path: self._validated(column, {child.name: gold[child.path] for child in column.children})}
        return gold

    def _cell(self, column: Column, cell: Any, is_answer: bool) -> Gold:
        """Read one cell. That of a whole output is left as it is, for the task to read as in any table."""
        is_nested = "." in column.path
        if is_empty(cell):
            return _blank(column) if is_answer or is_nested or column.allows_none else {}
        if is_answer and column.is_list and not isinstance(cell, list):
            return {column.path: self._list(column, cell)}
        return {column.path: self._types(column.path, column.annotation).read(cell, column.path) if is_nested else cell}

    def _list(self, column: Column, cell: Any) -> Any:
        if str(cell).lstrip().startswith("["):
            with suppress(ValidationError):
                return self._adapters(column.annotation).validate_json(cell, by_name=True)
        kind = self._single_type(column)
        items = column.items(cell) if isinstance(cell, str) else [cell]
        is_read = isinstance(cell, str) and bare(item_type(column.annotation)) in (str, Any)
        return self._validated(column, items if is_read else [kind.read(item, column.path) for item in items])

    def _single_type(self, leaf: Column) -> FieldType:
        return self._types(leaf.path, item_type(leaf.annotation) if leaf.is_list else leaf.annotation)

    def _validated(self, column: Column, value: Any) -> Any:
        try:
            return self._adapters(column.annotation).validate_python(value, strict=False, by_name=True, by_alias=False)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, [column.path, *first['loc']]))!r}: {first['msg']}.") from None

    @cached_property
    def _used(self) -> set[Any]:
        """The columns of values, quotations and pages, none of which stays on an example under its own name."""
        evidence = (self._header.namesakes(form.format(path)) for path in self._answers for form in (QUOTE, PAGE))
        return {*self._answers.values(), *self._own_gold.values()}.union(*evidence)

    def _rewritten(self, row: Row, gold: Gold, unchecked: list[str]) -> Row:
        new = Row({name: cell for name, cell in row.items() if name not in self._used}, row.place, row.separator)
        for output in self._outputs:
            if any(path in self._answers or path in self._own_gold for path in _paths(output)):
                new[self._columns.get(output.path, output.path)] = gold.get(output.path, "")
        new.typed = {path: value for path, value in gold.items() if "." in path}
        new.typed |= {UNCHECKED: unchecked} if unchecked else {}
        return new


def _paths(output: Column) -> list[str]:
    """An output may stand in one column, as JSON, or in a column for each field."""
    return list(dict.fromkeys([output.path, *(leaf.path for leaf in output.leaves)]))


def _blank(column: Column) -> Gold:
    """A blank cell is the type's empty value. If the type has none, the value is unknown."""
    if column.allows_none:
        return {column.path: None}
    if column.children:
        return {}
    if is_a(column.annotation, str) and "." in column.path:
        return {column.path: ""}
    if is_a(column.annotation, list):
        return {column.path: []}
    return {column.path: {}} if is_a(column.annotation, dict) else {}


def _unguarded(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and FORMULA.match(cell, 1) else cell
