"""Read a reply's typed fields. A number or a choice inside a list or a record is read as one at the top level."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import dspy
from dspy.adapters.utils import parse_value
from dspy.utils.exceptions import AdapterParseError
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import core_schema

from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.lists import number_items
from dspy_thoughts.parsing.markup import strip_markup
from dspy_thoughts.parsing.numbers import read_quantity
from dspy_thoughts.parsing.options import read_choice
from dspy_thoughts.parsing.restatement import Unread
from dspy_thoughts.parsing.structures import check_nesting, load_container, without_places


def choices_of(annotation: Any) -> list[str]:
    if annotation is bool:
        return ["True", "False"]
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [str(member.value) for member in annotation]
    return [str(choice) for choice in get_args(annotation)] if get_origin(annotation) is Literal else []


def allows_none(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation)


def without_none(annotation: Any) -> Any:
    kinds = [kind for kind in get_args(annotation) if kind is not NoneType] if allows_none(annotation) else []
    return kinds[0] if len(kinds) == 1 else annotation


def says_none(annotation: Any, text: str) -> bool:
    words = {"null", "none"} - {choice.lower() for choice in choices_of(without_none(annotation))}
    return allows_none(annotation) and strip_markup(text).lower() in words


def is_scalar(annotation: Any) -> bool:
    """Return whether the type is a number or a fixed set of choices."""
    kind = without_none(annotation)
    return kind in (int, float) or bool(choices_of(kind))


def read_scalar(annotation: Any, text: str, context: Context) -> Any:
    """Return the number or the choice that the text gives, or raise `ValueError`."""
    if says_none(annotation, text):
        return None
    kind, text = without_none(annotation), strip_markup(text)
    if kind in (int, float):
        quantity = read_quantity(text, context)
        if quantity and quantity.is_bare and (kind is float or quantity.number.denominator == 1):
            return kind(quantity.number)
        raise ValueError(f"{text[:60]!r} is not one {kind.__name__}.")
    spellings = _spellings(kind)
    if all(map(str.isdecimal, spellings)):  # A rating, which may name the top of its scale.
        text = re.sub(rf"(?<=\d) ?(?:/|out of) ?{max(map(int, spellings))}\b", "", text)
    choice = read_choice(text, list(spellings), context)
    if choice is None:
        raise ValueError(f"{text[:60]!r} is not one of the choices.")
    return spellings[choice]


def _spellings(kind: Any) -> dict[str, Any]:
    if kind is bool:
        return {"True": True, "False": False, "yes": True, "no": False, "1": True, "0": False}
    if get_origin(kind) is Literal:
        return {str(choice): choice for choice in get_args(kind)}
    return {member.name: member for member in kind} | {str(member.value): member for member in kind}


def read_values(annotations: Mapping[str, Any], raw: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """Return the typed values, or raise `ValueError`. All that code cannot read is restated in one call."""
    unread: list[Unread] = []

    def read_or_collect(name: str, annotation: Any, text: str) -> Any:
        try:
            return read_scalar(annotation, text, context)
        except ValueError:
            if not _is_worth_restating(found := _unread(name, annotation, text), context):
                raise
            unread.append(found)
            return text

    def read_restated(name: str, annotation: Any, text: str) -> Any:
        return read_scalar(annotation, restated.get(_unread(name, annotation, text)) or text, context)

    def read_all(read: Callable[[str, Any, str], Any]) -> dict[str, Any]:
        readers = {name: partial(context.attempt, name, read, name) for name in annotations}
        return {name: _each_scalar(kind, raw[name], readers[name]) for name, kind in annotations.items()}

    values = read_all(read_or_collect)
    if unread := list(dict.fromkeys(unread)):
        restated = dict(zip(unread, context.restate(unread), strict=True))
        values = read_all(read_restated)
    return {name: _valid_part(name, annotations[name], value, context) for name, value in values.items()}


def _unread(name: str, annotation: Any, text: str) -> Unread:
    return Unread(name, text, tuple(choices_of(without_none(annotation))))


def _is_worth_restating(unread: Unread, context: Context) -> bool:
    """A bare number that does not fit its type, as 2.5 for an `int`, is wrong however it is said."""
    quantity = read_quantity(unread.text, context)
    return unread.can_be_restated and not (quantity and quantity.is_bare)


def _valid_part(name: str, annotation: Any, value: Any, context: Context) -> Any:
    """Return the typed value. In a partial record, an invalid item or field of it is all that is lost."""
    if context.left_out is not None and isinstance(value, list | dict):
        try:
            return _validated(annotation, value)
        except ValidationError as error:
            context.left_out.add(name)
            value = without_places(value, [own["loc"] for own in error.errors()])
    return context.attempt(name, _validated, annotation, value)


def _validated(annotation: Any, value: Any) -> Any:
    if is_scalar(annotation):
        return value
    if not isinstance(value, str):
        return TypeAdapter(annotation).validate_python(value, by_name=True)
    return parse_value(value, annotation)


def _each_scalar(annotation: Any, value: Any, read: Callable[[Any, str], Any]) -> Any:
    """Return the value with `read` applied to each text that stands where the type has a number or a choice."""
    while get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    if is_scalar(annotation):
        return read(annotation, value) if isinstance(value, str) else value
    if (inner := without_none(annotation)) is not annotation:
        return _each_scalar(inner, value, read)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return value
    if isinstance(value, list) and arguments and origin and issubclass(origin, Sequence | Set):
        is_fixed = origin is tuple and len(arguments) == len(value) and ... not in arguments
        return [_each_scalar(arguments[n if is_fixed else 0], item, read) for n, item in enumerate(value)]
    if isinstance(value, dict):
        members, others = _members(annotation), arguments[1] if len(arguments) == 2 else Any
        return {name: _each_scalar(members.get(name, others), item, read) for name, item in value.items()}
    return value


def _members(annotation: Any) -> dict[str, Any]:
    """Return the types of a record's fields, by name and by alias."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return {key: field.annotation for name, field in fields for key in (name, field.alias) if key}
    is_typed_dict = isinstance(annotation, type) and issubclass(annotation, dict)
    return get_type_hints(annotation) if is_typed_dict or is_dataclass(annotation) else {}


def is_container(annotation: Any) -> bool:
    """Return whether the type is a collection or a record, and none of DSPy's own, which parse themselves."""
    kind = without_none(annotation)
    kind = get_origin(kind) or kind
    if not isinstance(kind, type) or issubclass(kind, dspy.Type | str):
        return False
    return issubclass(kind, Sequence | Set | Mapping | BaseModel) or is_dataclass(kind)


def parse_reply(adapter: dspy.Adapter, context: Context, signature: Any, completion: str) -> dict[str, Any]:
    """Parse a reply in one of DSPy's forms. Its adapters would pick a number out of any prose, so they get none."""
    annotations = {name: field.annotation for name, field in signature.output_fields.items()}
    scalars = [name for name, kind in annotations.items() if is_scalar(kind)]
    containers = [name for name, kind in annotations.items() if is_container(kind)]
    # Such as dates. An adapter would refuse the whole reply for one of them.
    others = [name for name, kind in annotations.items() if context.left_out is not None and _is_parsed_text(kind)]
    if isinstance(adapter, dspy.JSONAdapter) or any(annotations[n] is not str for n in annotations.keys() - scalars):
        check_nesting(completion)
    as_text = dict.fromkeys(scalars, str)
    if type(adapter) is dspy.ChatAdapter:
        as_text |= dict.fromkeys(containers + others, str)
        parsed = adapter.parse(_retyped(signature, *as_text.items()), completion)
        parsed |= {name: context.attempt(name, _loaded, annotations[name], parsed[name]) for name in containers}
    else:
        try:
            parsed = adapter.parse(_retyped(signature, *as_text.items()), completion)
            containers = others = []
        except AdapterParseError:
            if not containers + others:
                raise
            unchecked = [(name, _unchecked(annotations[name])) for name in containers + others]
            parsed = adapter.parse(_retyped(signature, *as_text.items(), *unchecked), completion)
    # XML's null is an empty tag, which the adapter reads as empty text.
    parsed |= {name: None for name in scalars + others if parsed[name] == "" and allows_none(annotations[name])}
    return parsed | read_values({name: annotations[name] for name in scalars + containers + others}, parsed, context)


def _is_parsed_text(annotation: Any) -> bool:
    return without_none(annotation) is not str and not (is_scalar(annotation) or is_container(annotation))


def _loaded(annotation: Any, value: Any) -> Any:
    if not isinstance(value, str):  # The field's default.
        return value
    if says_none(annotation, value):
        return None
    kind = without_none(annotation)
    is_number_list = kind in (list[int], list[float]) and re.fullmatch(r'\[[^"\[\]]*\]|[-\d., ]+', value)
    return number_items(value, get_args(kind)[0]) if is_number_list else load_container(value)


@lru_cache(maxsize=256)
def _retyped(signature: Any, *changes: tuple[str, Any]) -> Any:
    for name, kind in changes:
        field, place = signature.output_fields[name], list(signature.output_fields).index(name)
        default = {} if field.is_required() else {"default": field.get_default(call_default_factory=True)}
        signature = signature.delete(name).insert(place, name, dspy.OutputField(**default), kind)
    return signature


@lru_cache(maxsize=256)
def _unchecked(annotation: Any) -> type:
    """Return a type that has the annotation's JSON schema, which guides an adapter, and that accepts any value."""

    class Unchecked:
        @classmethod
        def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
            schema = handler.generate_schema(annotation)
            return core_schema.no_info_wrap_validator_function(lambda value, validate: value, schema)

    return Unchecked
