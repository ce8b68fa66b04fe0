"""Compare the values of single fields."""

import math
import unicodedata
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

from rapidfuzz import fuzz

Same = Callable[[Any, Any], bool]
"""Tells whether two filled values are equal."""


def is_empty(value: Any) -> bool:
    """Return whether a value says nothing. Zero and False do say something."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list | tuple | set | frozenset | dict):
        return not value
    return value is None or (isinstance(value, float) and math.isnan(value))


def normalize(value: Any) -> str:
    """Return a text that equal values share: 3 and 3.0, a date and its ISO form, texts in another case or spacing.

    Text is never read as a number, since "2.10" and "2.1" may be versions.
    """
    match value:
        case Enum():
            return normalize(value.value)
        case float() | Decimal():
            digits = format(Decimal(str(value)) or Decimal(), "f")
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case date() | time():
            return value.isoformat().casefold()
        case list() | tuple():
            return repr([normalize(item) for item in value])
        case dict():
            return repr(sorted((str(name), normalize(item)) for name, item in value.items()))
    return " ".join(unicodedata.normalize("NFC", str(value).casefold()).split())


def same_value(a: Any, b: Any) -> bool:
    """The default equality."""
    return normalize(a) == normalize(b)


def agree(a: Any, b: Any, same: Same = same_value) -> bool:
    """Return whether two values are equal, or both empty."""
    if is_empty(a) or is_empty(b):
        return is_empty(a) and is_empty(b)
    return same(a, b)


def similarity(a: Any, b: Any) -> float:
    """Return how alike two values are written, from 0 to 1. An empty value is like no other."""
    return 0.0 if is_empty(a) or is_empty(b) else fuzz.ratio(normalize(a), normalize(b)) / 100
