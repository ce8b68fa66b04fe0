"""Rows become `dspy.Example`s whose values have the signature's types."""

import hashlib
import inspect
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random
from string import ascii_uppercase
from typing import Any, NamedTuple

import dspy
from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.data.cells import FieldType, Verbatim
from dspy_thoughts.data.chats import columns_but_chat, without_chat
from dspy_thoughts.data.files import read_rows, stream_rows
from dspy_thoughts.data.hub import ClassIndex, rows_of_splits, with_class_names
from dspy_thoughts.data.tables import Row, by_position, check_distinct, check_is_header, is_empty, plain_name
from dspy_thoughts.lm.dspy_internals import has_inputs
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.targets import as_task
from dspy_thoughts.parsing.context import OPTION_INPUTS
from dspy_thoughts.search.limits import check_input
from dspy_thoughts.search.tasks import Task, TreeTask, Values, defines
from dspy_thoughts.signatures.derive import signature_of


def read_examples(path: str | Path, task: Any, *, columns: Mapping[str, str] | None = None) -> list[dspy.Example]:
    """Read the problems in a data file, a `datasets` folder or `hf:NAME[:CONFIG]`, as examples for a task.

    `columns` says, by field, which column holds it, where that has another name. In a table with no header, it
    gives each column's position, counted from 1.

    Example:
        examples = read_examples("mine.xlsx", "question -> answer: int", columns={"answer": "Right answer"})
    """
    task, columns = as_task(task), {name: str(column) for name, column in (columns or {}).items()}
    wanted = [columns.get(name, name) for name in signature_of(task).input_fields]
    return to_examples(read_rows(path, [*wanted, *columns.values()]), task, str(path), columns)


def invent_examples(task: Task | type[Task], count: int, seed: int = 0) -> list[dspy.Example]:
    """Make up to `count` distinct problems with the task's `invent`."""
    if not defines(task := as_task(task), "invent"):
        raise ValueError("This task cannot make its own problems. Give it a data file.")
    rng = Random(seed)
    inputs = signature_of(task).input_fields
    found: dict[str, dspy.Example] = {}
    for _ in range(count * 20):
        example = dspy.Example(**task.invent(rng)).with_inputs(*inputs)
        found.setdefault(problem_id(example), example)
        if len(found) == count:
            break
    return list(found.values())


def task_of(program: dspy.Module) -> Task:
    """Return a search's task. A pipeline has none, and so no metric, measures or reader of its own."""
    return program.task if isinstance(program, SearchModule) else Task()


def examples_for(program: dspy.Module, rows: Iterable[Any], source: str = "the data") -> list[dspy.Example]:
    """Convert rows to a program's examples. Unless a row says otherwise, a pipeline's inputs are `forward`'s."""
    if isinstance(program, SearchModule):
        return to_examples(rows, program.task, source)
    examples = []
    for number, row in enumerate(rows, 1):
        example = row if isinstance(row, dspy.Example) else dspy.Example(**row)
        with _at(f"{source}, row {number}"):
            _check(example.inputs() if has_inputs(example) else example)
        if not has_inputs(example):
            names = [name for name in inspect.signature(type(program).forward).parameters if name in example]
            if not names and (predictors := program.predictors()):  # A wrapper such as BestOfN takes **kwargs.
                names = [name for name in predictors[0].signature.input_fields if name in example]
            if not names:
                raise ValueError(f"{source} has no column named after an argument of forward. Use with_inputs().")
            example = example.with_inputs(*names)
        examples.append(example)
    if not examples:
        raise ValueError(f"{source} holds no problems.")
    return examples


def to_examples(
    rows: Iterable[Any], task: Task, source: str = "the data", columns: Mapping[str, str] | None = None
) -> list[dspy.Example]:
    """Convert dicts or a `datasets.Dataset` to examples. Rows that are examples already pass through."""
    signature, read = signature_of(task), {}
    reader = _FieldReader(task, columns or {}, signature.fields)
    is_by_split = isinstance(rows, Mapping) and all(hasattr(part, "features") for part in rows.values())
    for number, row in enumerate(rows_of_splits(rows) if is_by_split else with_class_names(rows), 1):  # type: ignore[arg-type]
        with _at(place := f"{source}, {getattr(row, 'place', f'row {number}')}"):
            if isinstance(row, dspy.Example):
                _check(row.inputs() if has_inputs(row) else row)
                read[place] = row
            elif not isinstance(row, Mapping):
                raise ValueError(f"a row is a dict or an Example, not {repr(row)[:60]}.")
            elif not all(map(is_empty, row.values())):
                read[place] = reader.observe(row)
    if not read:
        raise ValueError(f"{source} holds no problems.")
    for name in signature.output_fields:
        if reader.types[name].is_text:
            _letter_the_options(list(read.values()), name)
    examples = []
    for place, fields in read.items():
        with _at(place):
            example = fields if isinstance(fields, dspy.Example) else dspy.Example(reader.convert(fields))
        examples.append(example.with_inputs(*(name for name in signature.input_fields if name in example)))
    return examples


class _FieldReader:
    """Matches a row's columns to the named fields of a task, and converts its cells to their types."""

    def __init__(self, task: Task, columns: Mapping[str, str], names: Collection[str]) -> None:
        self._task, self._columns, self._signature = task, columns, signature_of(task)
        self._inputs = self._signature.input_fields
        self._needed = [name for name, field in self._inputs.items() if field.is_required()]
        self._spelling = {plain_name(name): name for name in names}
        self.types = {name: FieldType(self._signature.fields[name].annotation, name in self._inputs) for name in names}

    def match(self, row: Mapping[str, Any]) -> Values:
        renamed = _renamed(without_chat(row, self._signature), self._spelling, columns_but_chat(row, self._columns))
        return _fields(renamed, self._task, self._needed, row)

    def observe(self, row: Mapping[str, Any]) -> Values:
        """Match a row, and learn from it how each column writes its numbers."""
        fields = self.match(row)
        for name, kind in self.types.items():
            kind.observe(fields.get(name), semicolons=getattr(row, "separator", None) == ";")
        return fields

    def convert(self, fields: Values) -> Values:
        typed = _typed(fields, self.types, self._inputs, self._needed)
        if isinstance(self._task, TreeTask) and all(name in typed for name in self._inputs):
            self._task.start(**{name: typed[name] for name in self._inputs})  # It refuses bad inputs.
        return typed


class Entry(NamedTuple):
    """A row as its file holds it, with its typed inputs or the reason that it has none."""

    row: Row
    inputs: Values
    error: str | None


class InputReader(_FieldReader):
    """Reads the inputs of one row at a time, whatever else the row holds."""

    def __init__(self, task: Task, columns: Mapping[str, str]) -> None:
        super().__init__(task, columns, signature_of(task).input_fields)
        self.wanted = [columns.get(name, name) for name in self.types]
        self._must_observe = any(kind.is_number for kind in self.types.values())

    def read(self, row: Mapping[str, Any]) -> Values:
        return self.convert({name: value for name, value in self.match(row).items() if name in self.types})

    def entries(self, source: str | Path) -> Iterator[Entry]:
        """Stream a file. With a numeric input, the first call reads it once beforehand to find the decimal marks."""
        if self._must_observe:
            for row in stream_rows(source, self.wanted):
                with suppress(ValueError):
                    self.observe(row)
            self._must_observe = False
        for row in stream_rows(source, self.wanted):
            verbatim = Row(row | row.verbatim, row.place)
            try:
                entry = Entry(verbatim, {}, f"it {row.error}") if row.error else Entry(verbatim, self.read(row), None)
            except ValueError as error:
                entry = Entry(verbatim, {}, str(error))
            yield entry


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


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
        check_is_header(header, fields_wanted)
        raise ValueError(
            f"there is no column {missing[0]!r}, only {', '.join(map(repr, header))}. "
            f"Name the one to use with columns= or --column {missing[0]}=NAME."
            + (f" Has the table no header? {by_position(fields_wanted)}" if is_table else "")
        )
    return fields


def _letter_the_options(rows: list[Any], name: str) -> None:
    """Where every gold value is an index into its row's options, as in MMLU, make it that option's letter."""
    pairs = []
    for row in rows:
        options = next((row[column] for column in OPTION_INPUTS if column in row), None)
        if isinstance(row, dspy.Example) or not isinstance(options, list) or type(row.get(name)) is not int:
            return
        pairs.append((row[name], options))
    is_value = all(str(gold) in map(str, options) for gold, options in pairs)
    if not is_value and all(0 <= gold < len(options) <= len(ascii_uppercase) for gold, options in pairs):
        for row in rows:
            row[name] = ascii_uppercase[row[name]]


def _check(fields: Any) -> None:
    for name, value in fields.items():
        check_input(name, value)


def _typed(fields: Values, types: dict[str, FieldType], inputs: Collection[str], needed: list[str]) -> Values:
    typed = {}
    _check(fields)
    for name, value in fields.items():
        if name in types and not is_empty(value):
            typed[name] = types[name].read(value, name) if name in inputs else types[name].read_gold(value, name)
        elif not is_empty(value):
            typed[name] = int(value) if isinstance(value, ClassIndex) else value
        elif value is None and name in types and types[name].allows_none and name not in needed:
            typed[name] = None
        elif name in needed:
            raise ValueError(f"{name!r} is empty.")
    return {name: value for name, value in typed.items() if name not in ("self", "base")}


def digest(value: Any) -> str:
    if isinstance(value, dict):
        value = {name: item.strip() if isinstance(item, Verbatim) else item for name, item in value.items()}
    return hashlib.sha256(json.dumps(serialize_for_json(value), sort_keys=True).encode()).hexdigest()[:12]


def problem_id(example: dspy.Example) -> str:
    """Identify a problem by its inputs, whatever its place in a file."""
    return digest(example.inputs().toDict())


def data_digest(examples: Sequence[dspy.Example]) -> str:
    return digest(sorted(digest(example.toDict()) for example in examples))
