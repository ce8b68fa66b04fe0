"""The columns of a batch's output, and how a record is spread over them, for writing and for reading back."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.documents.annotations import bare, fields_of, is_a, item_type, members
from dspy_thoughts.records.fields import is_within

STATUS, REVIEW, CHECKED, FIELDS, ERROR = "answer_status", "review", "checked", "fields", "error"
FACTS = ("confidence", "stop_reason", "calls", "tokens", "cost")
ADDED = (STATUS, *FACTS, FIELDS, REVIEW, CHECKED, ERROR)
QUOTE, PAGE = "{} (quote)", "{} (page)"
# Before a name that the input has already.
PREFIX = "predicted_"
# Text that a spreadsheet would evaluate. In a CSV file it is written after an apostrophe.
FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


@dataclass(frozen=True)
class Column:
    """An output, or a field within one. Only one with no children has a cell."""

    path: str
    annotation: Any
    json_key: str
    children: tuple["Column", ...]

    @cached_property
    def leaves(self) -> list["Column"]:
        return [leaf for child in self.children for leaf in child.leaves] or [self]

    @cached_property
    def is_list(self) -> bool:
        """Whether its cell has an item on each line. A list of lists is JSON."""
        return is_a(self.annotation, list) and not is_a(item_type(self.annotation), list | tuple)

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def allows_none(self) -> bool:
        return NoneType in members(self.annotation)

    def cells(self, value: Any) -> Iterator[Any]:
        """Yield the cell of each leaf, from the JSON form of this column's value."""
        if not self.children:
            yield self._cell(value)
        for child in self.children:
            yield from child.cells(value.get(child.json_key, value.get(child.name)) if value else None)

    def items(self, cell: str) -> list[Any]:
        """Return the items on a cell's lines. Text is left for the item's type to read."""
        lines = [line.strip() for line in cell.splitlines() if line.strip()]
        return [self._item(line) for line in lines]

    def _cell(self, value: Any) -> Any:
        if self.is_list and isinstance(value, list) and (value or not self.allows_none):
            has_lists = any(isinstance(item, list) for item in value)
            return _json(value) if has_lists else "\n".join(map(self._line, value)) or None
        return _json(value) if isinstance(value, list | dict) else value

    def _line(self, item: Any) -> str:
        """Write text as it is if it would be read back the same, and anything else as JSON."""
        is_plain = isinstance(item, str) and not item.startswith(("[", "'")) and self.items(item) == [item]
        return item if is_plain else _json(item)

    def _item(self, line: str) -> Any:
        if line.startswith('"') or line == "null" or bare(item_type(self.annotation)) is Any:
            with suppress(ValueError, RecursionError):
                return json.loads(line)
        return line


def columns_of(signature: type[dspy.Signature]) -> list[Column]:
    """Return a column for each output."""
    return [_column(name, field.annotation, name, ()) for name, field in signature.output_fields.items()]


def overlap(path: str, other: str) -> bool:
    return is_within(path, other) or is_within(other, path)


def _column(path: str, annotation: Any, json_key: str, ancestors: tuple[Any, ...]) -> Column:
    kind = bare(annotation)
    fields = fields_of(kind) if kind not in ancestors and _is_only_its_fields(kind) else {}
    children = [
        _column(f"{path}.{name}", field.annotation, field.serialization_alias or name, (*ancestors, kind))
        for name, field in fields.items()
    ]
    return Column(path, annotation, json_key, tuple(children))


def _is_only_its_fields(kind: Any) -> bool:
    """Return whether a type's JSON is just its declared fields, so that a column for each loses nothing."""
    if not isinstance(kind, type) or not all(map(str.isidentifier, fields_of(kind))):
        return False
    if not issubclass(kind, BaseModel):
        return True
    has_more = kind.model_config.get("extra") == "allow" or kind.model_computed_fields
    has_fewer = any(field.exclude for field in kind.model_fields.values())
    return not (has_more or has_fewer or kind.__pydantic_decorators__.model_serializers or issubclass(kind, dspy.Type))


def _json(value: Any) -> str:
    """JSON leaves some line separators as they are, which would end an item's line."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
