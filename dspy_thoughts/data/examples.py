"""Rows become `dspy.Example`s whose values have the signature's types."""

import hashlib
import inspect
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random
from string import ascii_uppercase
from typing import Any, NamedTuple

import dspy
from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.data.cells import Verbatim
from dspy_thoughts.data.fields import FieldReader, check_fields
from dspy_thoughts.data.files import read_rows, stream_rows
from dspy_thoughts.data.folders import Files
from dspy_thoughts.data.gold import GoldReader
from dspy_thoughts.data.hub import rows_of_splits, with_class_names
from dspy_thoughts.data.tables import Row, is_empty
from dspy_thoughts.lm.dspy_internals import has_inputs
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.targets import as_task
from dspy_thoughts.parsing.context import OPTION_INPUTS
from dspy_thoughts.search.tasks import Task, Values, defines
from dspy_thoughts.signatures.derive import signature_of


def read_examples(
    path: str | Path, task: Any, *, columns: Mapping[str, str] | None = None, files: Files | None = None
) -> list[dspy.Example]:
    """Read a data file, a folder of documents, a `datasets` folder or `hf:NAME[:CONFIG]`, as examples for a task.

    Args:
        columns: By field, the column that holds it, where that has another name. In a table with no header, each
            column's position, counted from 1. A path such as `answers.text` leads into a nested column.
        files: The inputs whose cells name documents to read, beside the table; or, by input, the documents' folder.

    Example:
        examples = read_examples("mine.xlsx", "question -> answer: int", columns={"answer": "Right answer"})
    """
    task, columns = as_task(task), {name: str(column) for name, column in (columns or {}).items()}
    reader = FieldReader(task, columns, signature_of(task).fields)
    rows = reader.use_source(path, files) or read_rows(path, reader.wanted)
    reader.check_paths_declared(rows, path)
    return _examples(rows, reader, str(path), columns)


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
            check_fields(example.inputs() if has_inputs(example) else example)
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
    return _examples(rows, FieldReader(task, columns or {}, signature_of(task).fields), source, columns or {})


def _examples(rows: Iterable[Any], reader: FieldReader, source: str, columns: Mapping[str, str]) -> list[dspy.Example]:
    signature, read, typed = signature_of(reader.task), {}, {}
    placed = _placed(rows, source)
    with _at(source):
        gold = GoldReader([row for row in placed.values() if isinstance(row, Row)], signature, columns)
    for place, row in placed.items():
        with _at(place):
            if isinstance(row, dspy.Example):
                check_fields(row.inputs() if has_inputs(row) else row)
                read[place] = row
            elif own := gold.read(row) if gold.is_needed else row:
                fields, typed[place] = reader.observe(own), own.typed
                read[place] = fields if gold.is_needed else _blanks_as_nulls(fields, signature.output_fields)
    gold.warn(source)
    if not read:
        raise ValueError(f"{source} holds no {'checked answers' if placed else 'problems'}.")
    for name in signature.output_fields:
        if reader.types[name].is_text:
            _letter_the_options(list(read.values()), name)
    examples = []
    for place, fields in read.items():
        with _at(place):
            is_example = isinstance(fields, dspy.Example)
            example = fields if is_example else dspy.Example(reader.convert(fields) | typed[place])
        examples.append(example.with_inputs(*(name for name in signature.input_fields if name in example)))
    return examples


def _blanks_as_nulls(fields: Values, outputs: Collection[str]) -> Values:
    """In a row with gold values, a blank output is a null, which CSV cannot write. A row with none is unlabelled."""
    blanks = {name: None for name in outputs if name in fields and is_empty(fields[name])}
    is_labelled = any(not is_empty(fields.get(name)) for name in outputs)
    return fields | blanks if is_labelled else fields


def _placed(rows: Iterable[Any], source: str) -> dict[str, Any]:
    """Return the rows that are not empty, by their places. Each is a `Row` or an `Example`."""
    is_by_split = isinstance(rows, Mapping) and all(hasattr(part, "features") for part in rows.values())
    placed = {}
    for number, row in enumerate(rows_of_splits(rows) if is_by_split else with_class_names(rows), 1):  # type: ignore[arg-type]
        place = f"{source}, {getattr(row, 'place', f'row {number}')}"
        if isinstance(row, dspy.Example):
            placed[place] = row
        elif not isinstance(row, Mapping):
            raise ValueError(f"{place}: a row is a dict or an Example, not {repr(row)[:60]}.")
        elif not all(map(is_empty, row.values())):
            placed[place] = row if isinstance(row, Row) else Row(row, f"item {number}")
    return placed


class Entry(NamedTuple):
    """A row as its file holds it, with its typed inputs or the reason that it has none."""

    row: Row
    inputs: Values
    error: str | None


class InputReader(FieldReader):
    """Reads the inputs of one row at a time, whatever else the row holds. Only `entries` opens files."""

    def __init__(self, task: Task, columns: Mapping[str, str], files: Files | None = None) -> None:
        super().__init__(task, columns, signature_of(task).input_fields)
        self._files = files
        self._rows: Callable[[], Iterable[Row]] | None = None

    def read(self, row: Mapping[str, Any]) -> Values:
        return self.convert({name: value for name, value in self.match(row).items() if name in self.types})

    def entries(self, source: str | Path) -> Iterator[Entry]:
        """Stream the reader's one source, as often as it is called."""
        self._rows = self._rows or self._survey(source)
        for row in self._rows():
            verbatim = Row(row | row.verbatim, row.place)
            try:
                entry = Entry(verbatim, {}, f"it {row.error}") if row.error else Entry(verbatim, self.read(row), None)
            except ValueError as error:
                entry = Entry(verbatim, {}, str(error))
            yield entry

    def _survey(self, source: str | Path) -> Callable[[], Iterable[Row]]:
        """Learn what takes several rows to know: which columns are paths, and how numbers and dates are written."""
        documents = self.use_source(source, self._files)

        def rows() -> Iterable[Row]:
            return documents or stream_rows(source, self.wanted)

        self.check_paths_declared(rows(), source)
        for row in rows() if any(kind.is_number or kind.is_date for kind in self.types.values()) else ():
            with suppress(ValueError):
                self.observe(row)
        return rows


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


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


def digest(value: Any) -> str:
    if isinstance(value, dict):
        value = {name: item.strip() if isinstance(item, Verbatim) else item for name, item in value.items()}
    return hashlib.sha256(json.dumps(serialize_for_json(value), sort_keys=True).encode()).hexdigest()[:12]


def problem_id(example: dspy.Example) -> str:
    """Identify a problem by its inputs, whatever its place in a file."""
    return digest(example.inputs().toDict())


def data_digest(examples: Sequence[dspy.Example]) -> str:
    return digest(sorted(digest(example.toDict()) for example in examples))
