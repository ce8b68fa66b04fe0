"""Match a row's columns to a task's fields, and convert its cells to their types."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.data.chats import columns_but_chat, is_chat, without_chat
from dspy_thoughts.data.folders import (
    FILE_NAME,
    NAME_COLUMN,
    DocumentCache,
    Files,
    check_not_paths,
    document_rows,
    folders_by_input,
    home_of,
)
from dspy_thoughts.data.hub import ClassIndex
from dspy_thoughts.data.tables import Row, by_position, check_distinct, check_is_header, is_empty, plain_name
from dspy_thoughts.search.limits import check_input
from dspy_thoughts.search.tasks import Task, TreeTask, Values
from dspy_thoughts.signatures.derive import signature_of

SAMPLED_ROWS = 100


class FieldReader:
    """Reads the named fields of a task from rows. It opens no file unless `use_source` has told it to."""

    def __init__(self, task: Task, columns: Mapping[str, str], names: Collection[str]) -> None:
        self.task, self._signature = task, signature_of(task)
        # Fields within an output, such as terms.law, have been gathered into it by now.
        self._columns = {name: column for name, column in columns.items() if "." not in name}
        self._inputs = self._signature.input_fields
        self._needed = [name for name, field in self._inputs.items() if field.is_required()]
        self._spelling = {plain_name(name): name for name in names}
        self.types = {name: FieldType(self._signature.fields[name].annotation, name in self._inputs) for name in names}
        self._undeclared = [name for name in self._inputs if self.types[name].is_text]
        self._folders: dict[str, Path] = {}

    @property
    def wanted(self) -> list[str]:
        """The columns by which a table's header is known."""
        own = [name for name in self._inputs if name not in self._columns and name not in self._folders]
        return [*own, *self._columns.values()]

    def use_source(self, source: str | Path, files: Files | None) -> list[Row]:
        """Settle which inputs are read from documents. If the source is itself documents, return their rows."""
        declared = folders_by_input(files, source)
        if wrong := [name for name in declared if name not in self._undeclared]:
            raise ValueError(f"files= and --files take an input that is text, and {wrong[0]!r} is not one.")
        if rows := document_rows(source):
            candidates = {*declared, *self._needed} or {*self._inputs}
            if len(candidates) != 1 or not candidates <= {*self._undeclared}:
                raise ValueError(
                    f"{source} gives one text input, and the inputs are {', '.join(self._inputs)}. Give a table with "
                    f"the others and a column {NAME_COLUMN!r}, and name the documents' input with files= or --files."
                )
            declared = dict.fromkeys(candidates, home_of(source))
        self._undeclared = [name for name in self._undeclared if name not in declared]
        self._folders = {name: folder for name, folder in declared.items() if folder}
        self._documents = DocumentCache()
        return rows

    def check_paths_declared(self, rows: Iterable[Row], source: str | Path) -> None:
        sample = []
        for row in islice(rows, SAMPLED_ROWS):
            with suppress(ValueError):
                sample.append(self.match(row))
        for name in self._undeclared:
            check_not_paths(name, [fields.get(name) for fields in sample], source)

    def match(self, row: Mapping[str, Any]) -> Values:
        flat, columns = _unnested(row, self._columns)
        renamed = _renamed(without_chat(flat, self._signature), self._spelling, columns_but_chat(flat, columns))
        if NAME_COLUMN in renamed:
            renamed = dict.fromkeys(self._folders, renamed[NAME_COLUMN]) | renamed
        fields = _fields(renamed, self.task, self._needed, row)
        for name in self._folders if NAME_COLUMN not in self._signature.fields else ():
            fields.setdefault(NAME_COLUMN, fields.get(name))
        return fields

    def observe(self, row: Mapping[str, Any]) -> Values:
        """Match a row, and learn from it how each column writes its numbers."""
        fields = self.match(row)
        for name, kind in self.types.items():
            kind.observe(fields.get(name), semicolons=getattr(row, "separator", None) == ";")
        return fields

    def convert(self, fields: Values) -> Values:
        typed = _typed(fields, self.types, self._inputs, self._needed)
        for name, folder in self._folders.items():
            if typed.get(name):
                typed[name] = self._documents.text(folder, typed[name])
        if isinstance(self.task, TreeTask) and all(name in typed for name in self._inputs):
            self.task.start(**{name: typed[name] for name in self._inputs})  # It refuses bad inputs.
        return typed


def _unnested(row: Mapping[str, Any], columns: Mapping[str, str]) -> tuple[Mapping[str, Any], Mapping[str, str]]:
    """Give each mapped path such as `answers.text` a column of its own. Chat turns become the row's `messages`."""
    flat, columns = dict(row), dict(columns)
    plain = {plain_name(str(name)): cell for name, cell in row.items()} if columns else {}
    for field, column in columns.items():
        root, *keys = column.split(".")
        if keys and plain_name(column) not in plain and plain_name(root) in plain:
            value = _descend(plain[plain_name(root)], keys, column)
            columns[field] = "messages" if is_chat(value) else column
            flat[columns[field]] = value
    return flat, columns


def _descend(value: Any, keys: list[str], column: str) -> Any:
    """Follow keys and indexes. A key into a list is taken from each of its items."""
    if not keys or is_empty(value):
        return value
    if isinstance(value, str):  # In a table, a nested cell is JSON.
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    key, *rest = keys
    if isinstance(value, list) and key.isdecimal():
        return _descend(value[int(key)], rest, column) if int(key) < len(value) else None
    if isinstance(value, list):
        return [_descend(item, keys, column) for item in value]
    if isinstance(value, Mapping) and key in value:
        return _descend(value[key], rest, column)
    found = ", ".join(map(repr, value)) if isinstance(value, Mapping) else repr(value)[:60]
    raise ValueError(f"there is no {key!r} for the column {column!r}, only {found}.")


def _renamed(row: Mapping[str, Any], spelling: Mapping[str, str], columns: Mapping[str, str]) -> Values:
    plain = {plain_name(str(name)): value for name, value in row.items()}
    if len(plain) < len(row):
        check_is_header(list(map(str, row)), list(spelling.values()))
        check_distinct([plain_name(str(name)) for name in row])
    if missing := [column for column in columns.values() if plain_name(column) not in plain]:
        raise ValueError(f"there is no column {missing[0]!r}, only {', '.join(map(repr, row))}.")
    moved = set(map(plain_name, columns.values()))
    kept = {spelling.get(name, name): value for name, value in plain.items() if name not in moved}
    return kept | {field: plain[plain_name(column)] for field, column in columns.items()}


def _fields(row: Values, task: Task, needed: list[str], as_read: Mapping[str, Any]) -> Values:
    missing = [name for name in needed if name not in row]
    try:
        fields = {"split": row.get("split"), **task.read(row)}
        missing = [name for name in needed if name not in fields]
    except KeyError as column:
        # Not the layout of the task's public file. Columns named after the fields will do.
        fields, missing = row, missing and [column.args[0]]
    if missing:
        header, fields_wanted = list(map(str, as_read)), list(signature_of(task).fields)
        is_table = isinstance(as_read, Row) and (as_read.separator or as_read.place.startswith("row"))
        has_names = any(isinstance(cell, str) and FILE_NAME.fullmatch(cell) for cell in as_read.values())
        check_is_header(header, fields_wanted)
        raise ValueError(
            f"there is no column {missing[0]!r}, only {', '.join(map(repr, header))}. "
            f"Name the one to use with columns= or --column {missing[0]}=NAME."
            + (f" If a column names documents, add files= or --files {missing[0]}=FOLDER." if has_names else "")
            + (f" Has the table no header? {by_position(fields_wanted)}" if is_table else "")
        )
    return fields


def check_fields(fields: Any) -> None:
    for name, value in fields.items():
        check_input(name, value)


def _typed(fields: Values, types: dict[str, FieldType], inputs: Collection[str], needed: list[str]) -> Values:
    typed = {}
    check_fields(fields)
    for name, value in fields.items():
        if name in types and name not in inputs and types[name].is_single and isinstance(value, list) and not value:
            value = None  # No answer is acceptable, as in SQuAD 2.
        if name in types and not is_empty(value):
            typed[name] = types[name].read(value, name) if name in inputs else types[name].read_gold(value, name)
        elif not is_empty(value):
            typed[name] = int(value) if isinstance(value, ClassIndex) else value
        elif value is None and name in types and types[name].allows_none and name not in needed:
            typed[name] = None
        elif name in needed:
            raise ValueError(f"{name!r} is empty.")
    return {name: value for name, value in typed.items() if name not in ("self", "base")}
