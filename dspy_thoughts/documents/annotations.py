"""Read an output's type: its fields, its items, and what kind of value it is."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from dspy_thoughts.records.fields import FieldPath

Outputs = Mapping[str, Any]
"""The outputs' names and annotations. The functions here take it as the type of a record."""


def members(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, without their constraints."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in members(argument)]
    return members(annotation.model_fields["root"].annotation) if _is(annotation, RootModel) else [annotation]


def bare(annotation: Any) -> Any:
    """Return the one type that an annotation allows besides None, or else Any."""
    kinds = [kind for kind in members(annotation) if kind is not NoneType]
    return kinds[0] if len(kinds) == 1 else Any


def is_a(annotation: Any, kind: Any) -> bool:
    """Return whether values of this type are of that kind. Any sequence of like items counts as a list."""
    own = bare(annotation)
    origin, arguments = get_origin(own) or own, get_args(own)
    if origin is Sequence or _is(origin, Set) or (origin is tuple and (not arguments or ... in arguments)):
        return _is(list, kind) or _is(origin, kind)
    return _is(origin, kind) and (origin is not bool or kind is bool)


def is_choice(annotation: Any) -> bool:
    """Return whether the type is a fixed set of answers, whose words need not stand in the text."""
    return is_a(annotation, bool) or is_a(annotation, Enum) or get_origin(bare(annotation)) is Literal


def fields_of(annotation: Any) -> dict[str, FieldInfo]:
    """Return the fields of a pydantic model, a dataclass or a TypedDict. Other types have none."""
    if isinstance(annotation, Mapping):
        return {name: FieldInfo(annotation=own) for name, own in annotation.items()}
    kind = bare(annotation)
    return _class_fields(kind) if isinstance(kind, type) else {}


def is_collection(annotation: Any) -> bool:
    return is_a(annotation, list) or (is_a(annotation, Mapping) and not fields_of(annotation))


def is_single_value(outputs: Outputs) -> bool:
    """Return whether the outputs are one value, with no fields or items."""
    return len(outputs) == 1 and not any(fields_of(kind) or is_collection(kind) for kind in outputs.values())


def item_type(annotation: Any) -> Any:
    """Return the type of a list's items, or of a dict's values."""
    arguments = get_args(bare(annotation)) or (Any,)
    return arguments[-1 if is_a(annotation, Mapping) else 0]


def child(annotation: Any, path: FieldPath, key: Any) -> tuple[Any, FieldPath]:
    """Return the type and the path of a record's field or a dict's value. All of a dict's values share its key."""
    if field := fields_of(annotation).get(key):
        return field.annotation, path.child(key)
    return item_type(annotation), FieldPath(path.child(key).name, path.key)


def typed_leaves(annotation: Any, value: Any, path: FieldPath) -> Iterator[tuple[Any, FieldPath, Any]]:
    """Yield the type, the path and the value of each single value in a plain record."""
    if isinstance(value, dict):
        for key, item in value.items():
            kind, own = child(annotation, path, key)
            yield from typed_leaves(kind, item, own)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from typed_leaves(item_type(annotation), item, path.item(index))
    elif value is not None:
        yield annotation, path, value


@cache
def _class_fields(kind: Any) -> dict[str, FieldInfo]:
    if issubclass(kind, BaseModel):
        kind.model_rebuild()
        return dict(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind, include_extras=True)
        fields: Any = dataclasses.fields(kind)
        return {own.name: FieldInfo.from_annotated_attribute(hints[own.name], own) for own in fields if own.init}
    if not is_typeddict(kind):
        return {}
    hints = get_type_hints(kind, include_extras=True)
    defaults = {name: ... if name in kind.__required_keys__ else None for name in hints}
    return {name: FieldInfo.from_annotated_attribute(hint, defaults[name]) for name, hint in hints.items()}


def _is(own: Any, kind: Any) -> bool:
    return isinstance(own, type) and issubclass(own, kind)
