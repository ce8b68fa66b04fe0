"""Rows become `dspy.Example`s whose values have the signature's types."""

import hashlib
import inspect
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, get_origin

import dspy
from dspy.adapters.utils import serialize_for_json
from pydantic import TypeAdapter, ValidationError

from dspy_thoughts.data.files import read_rows
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.search.tasks import Task, TreeTask, Values, defines
from dspy_thoughts.signatures.derive import signature_of
from dspy_thoughts.signatures.types import type_name


def read_examples(path: str | Path, task: Task) -> list[dspy.Example]:
    """The problems in a data file, a `datasets` folder or `hf:NAME[:CONFIG]`, as examples for the task."""
    return to_examples(read_rows(path), task, str(path))


def invent_examples(task: Task, count: int, seed: int = 0) -> list[dspy.Example]:
    """Up to `count` distinct problems from the task's `invent`."""
    if not defines(task, "invent"):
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
    """A search's task. A pipeline has none, and so no metric, measures or reader of its own."""
    return program.task if isinstance(program, SearchModule) else Task()


def examples_for(program: dspy.Module, rows: Iterable[Any], source: str = "the data") -> list[dspy.Example]:
    """Examples for a search or a pipeline. Unless a row says otherwise, a pipeline's inputs are those of `forward`."""
    if isinstance(program, SearchModule):
        return to_examples(rows, program.task, source)
    examples = []
    for row in rows:
        example = row if isinstance(row, dspy.Example) else dspy.Example(**row)
        if example._input_keys is None:
            if not (names := [name for name in inspect.signature(type(program).forward).parameters if name in example]):
                raise ValueError(f"{source} has no column named after an argument of forward. Use with_inputs().")
            example = example.with_inputs(*names)
        examples.append(example)
    if not examples:
        raise ValueError(f"{source} holds no problems.")
    return examples


def to_examples(rows: Iterable[Any], task: Task, source: str = "the data") -> list[dspy.Example]:
    """Examples from dicts or a `datasets.Dataset`. Rows that are examples already pass through."""
    signature = signature_of(task)
    types = {name: FieldType(field.annotation) for name, field in signature.fields.items()}
    needed = [name for name, field in signature.input_fields.items() if field.is_required()]
    examples = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dspy.Example):
            try:
                row = dspy.Example(**_fields(row, task, types, needed))
                if isinstance(task, TreeTask) and all(name in row for name in signature.input_fields):
                    task.start(**{name: row[name] for name in signature.input_fields})  # It refuses bad inputs.
            except ValueError as error:
                raise ValueError(f"{source}, problem {number}: {error}") from None
        examples.append(row.with_inputs(*(name for name in signature.input_fields if name in row)))
    if not examples:
        raise ValueError(f"{source} holds no problems.")
    return examples


def _fields(row: Values, task: Task, types: dict[str, "FieldType"], needed: list[str]) -> Values:
    spelling = {plain_name(name): name for name in types}
    row = {spelling.get(plain_name(name), plain_name(name)): value for name, value in row.items()}
    missing = [name for name in needed if name not in row]
    try:
        fields = {"split": row.get("split"), **task.read(row)}
        missing = [name for name in needed if name not in fields]
    except KeyError as column:
        # Not the layout of the task's public file. Columns named after the fields will do.
        fields, missing = row, missing and [column.args[0]]
    if missing:
        raise ValueError(f"there is no column {missing[0]!r}, only {', '.join(map(repr, row))}.")
    typed = {}
    for name, value in fields.items():
        if value is None or (isinstance(value, str) and not value.strip()):
            if name in needed:
                raise ValueError(f"{name!r} is empty.")
        else:
            typed[name] = types[name].read(value, name) if name in types else value
    return {name: value for name, value in typed.items() if name not in ("self", "base")}


def plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


class FieldType:
    """Reads a cell, or an argument on the command line, as one field's type."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    def read(self, value: Any, name: str) -> Any:
        if self._annotation is str and isinstance(value, str | int | float):
            return str(value).strip()
        with suppress(ValidationError):
            return self._adapter.validate_python(value.strip() if isinstance(value, str) else value)
        if isinstance(value, str):
            with suppress(ValidationError):
                return self._adapter.validate_json(value)
            # A list of numbers as people type it: 3 1 2, or 3, 1, 2
            with suppress(ValidationError):
                return self._adapter.validate_json(f"[{','.join(value.replace(', ', ' ').split())}]")
        as_json = ", written as JSON" if get_origin(self._annotation) in (list, set, dict, tuple) else ""
        raise ValueError(f"{name!r} must be {type_name(self._annotation)}{as_json}, and is {repr(value)[:60]}.")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(serialize_for_json(value), sort_keys=True).encode()).hexdigest()[:12]


def problem_id(example: dspy.Example) -> str:
    """The same for the same inputs, whatever the row's place in whatever file."""
    return digest(example.inputs().toDict())


def data_digest(examples: Sequence[dspy.Example]) -> str:
    return digest(sorted(digest(example.toDict()) for example in examples))
