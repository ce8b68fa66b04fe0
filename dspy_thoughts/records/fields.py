"""Take a typed record apart into fields, and put one together again.

A record is a dict of outputs. Its plain form holds only dicts, lists and single values.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, RootModel, TypeAdapter

from dspy_thoughts.records.partial_gold import gold_names
from dspy_thoughts.records.values import is_empty, normalize

Record = Mapping[str, Any]


class FieldPath(NamedTuple):
    """Where a field is in a record."""

    name: str = ""
    """Such as "items[2].price"."""
    key: str = ""
    """The same without indices, such as "items.price"."""

    @property
    def is_in_list(self) -> bool:
        return "[" in self.name

    def child(self, name: object) -> "FieldPath":
        return FieldPath(f"{self.name}.{name}", f"{self.key}.{name}") if self.name else FieldPath(str(name), str(name))

    def item(self, index: int) -> "FieldPath":
        return FieldPath(f"{self.name}[{index}]", self.key)


ROOT = FieldPath()


def is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


def to_plain(value: Any) -> Any:
    """Return the plain form. A tuple of values, such as a point, stays one value."""
    if isinstance(value, RootModel):
        return to_plain(value.root)
    if isinstance(value, BaseModel):
        return to_plain(dict(value))
    if dataclasses.is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(to_plain, value), key=normalize)
    if isinstance(value, list | tuple):
        items = [to_plain(item) for item in value]
        is_one_value = isinstance(value, tuple) and value and not all(isinstance(item, dict) for item in items)
        return value if is_one_value else items
    return value


def leaves(plain: Any, path: FieldPath = ROOT) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each field of a plain record with its value, empty ones too."""
    if isinstance(plain, dict) and plain:
        for name, value in plain.items():
            yield from leaves(value, path.child(name))
    elif isinstance(plain, list) and plain:
        for index, value in enumerate(plain):
            yield from leaves(value, path.item(index))
    else:
        yield path, plain


def filled(plain: Any, path: FieldPath = ROOT) -> list[tuple[FieldPath, Any]]:
    """Return the fields that are not empty."""
    return [(own, value) for own, value in leaves(plain, path) if not is_empty(value)]


class RecordType:
    """The outputs' names and type annotations."""

    def __init__(self, annotations: Mapping[str, Any]) -> None:
        self.annotations = dict(annotations)
        # In a list, since a model or a dataclass by itself takes no configuration.
        config = ConfigDict(arbitrary_types_allowed=True)
        self._adapters = {name: TypeAdapter(list[own], config=config) for name, own in annotations.items()}  # type: ignore[valid-type]

    @property
    def is_structured(self) -> bool:
        """Whether a record has more than one field to merge."""
        return len(self.annotations) > 1 or any(map(_has_fields, self.annotations.values()))

    def outputs(self, record: Record) -> dict[str, Any]:
        """Return the plain form of a typed record, without what is no output."""
        return {name: to_plain(record[name]) for name in self.annotations if name in record}

    def read(self, record: Record) -> dict[str, Any]:
        """Return the plain form of a gold record, which may be typed, or JSON with names or aliases.

        An output that does not fit its type is taken as it is, and what is no output is left out.
        """
        plain = {path: to_plain(record[path]) for path in gold_names(record, self.annotations) if "." in path}
        for name in (name for name in self.annotations if name in record):
            try:
                plain[name] = to_plain(self._validate(name, record[name], by_alias=True))
            except ValueError:
                plain[name] = to_plain(record[name])
        return plain

    def build(self, plain: Record) -> dict[str, Any]:
        """Return the typed record. Raise ValueError if its validators reject the values, or change them."""
        record = {name: self._validate(name, value, by_alias=False) for name, value in plain.items()}
        # The values have been through the validators once, and one that converts units would do so again.
        if _values(to_plain(record)) != _values(plain):
            raise ValueError("The record's validators changed the merged values.")
        return record

    def _validate(self, name: str, value: Any, by_alias: bool) -> Any:
        try:
            return self._adapters[name].validate_python([value], strict=False, by_name=True, by_alias=by_alias)[0]
        except ValueError:
            raise
        except Exception as error:  # A validator may expect a reply's text, or values that belong together.
            raise ValueError(f"A validator of {name} raised {error!r}.") from error


def _values(plain: Any) -> list[tuple[str, str]]:
    return sorted((path.key, normalize(value)) for path, value in filled(plain))


def _has_fields(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _has_fields(arguments[0])
    if origin in (Union, UnionType):
        return any(_has_fields(argument) for argument in arguments if argument is not NoneType)
    kind = origin or annotation
    if not isinstance(kind, type) or issubclass(kind, str | bytes):
        return False
    if issubclass(kind, BaseModel):
        inner = [field.annotation for field in kind.model_fields.values()]
        return len(inner) > 1 or any(_has_fields(own) for own in inner if own is not kind)
    if issubclass(kind, tuple):
        return any(map(_has_fields, arguments))
    return dataclasses.is_dataclass(kind) or issubclass(kind, Mapping | Sequence | Set)
