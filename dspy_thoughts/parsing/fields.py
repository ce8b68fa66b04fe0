"""Read a typed field from its text, by the same rules that compare answers."""

import re
from enum import Enum
from functools import lru_cache
from itertools import accumulate
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import dspy
from dspy.adapters.utils import parse_value

from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.markup import strip_markup
from dspy_thoughts.parsing.numbers import read_quantity
from dspy_thoughts.parsing.options import read_choice

# Repairing JSON takes time with the square of its depth.
MAX_OPEN_BRACKETS = 200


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
        if quantity and not quantity.required and (kind is float or quantity.number.denominator == 1):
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


def check_nesting(text: str) -> None:
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[\[\]{}]", text))
    if any(depth > MAX_OPEN_BRACKETS for depth in depths):
        raise ValueError(f"It has over {MAX_OPEN_BRACKETS} open brackets.")


def read_structure(annotation: Any, text: str) -> Any:
    """Return any other type of value, as DSPy reads it."""
    if annotation is not str:
        check_nesting(text)
    return parse_value(text, annotation)


def parse_reply(adapter: dspy.Adapter, context: Context, signature: Any, completion: str) -> dict[str, Any]:
    """Parse a reply in one of DSPy's forms. Its adapters would pick a number out of any prose, so they get none."""
    fields = signature.output_fields
    as_text = _with_scalars_as_text(signature)
    if isinstance(adapter, dspy.JSONAdapter) or any(f.annotation is not str for f in as_text.output_fields.values()):
        check_nesting(completion)
    parsed = adapter.parse(as_text, completion)
    for name, field in fields.items():
        if is_scalar(field.annotation) and isinstance(parsed[name], str):
            parsed[name] = read_scalar(field.annotation, parsed[name], context)
    return parsed


@lru_cache(maxsize=256)
def _with_scalars_as_text(signature: Any) -> Any:
    for name, field in signature.output_fields.items():
        if is_scalar(field.annotation):
            place = list(signature.output_fields).index(name)
            text_field = dspy.OutputField() if field.is_required() else dspy.OutputField(default=field.get_default())
            signature = signature.delete(name).insert(place, name, text_field, str)
    return signature
