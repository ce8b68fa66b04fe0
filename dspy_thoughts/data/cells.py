"""Read a cell, or an argument on the command line, as one field's type."""

import json
import math
import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from dspy_thoughts.data.hub import ClassIndex
from dspy_thoughts.signatures.types import type_name

# By decimal mark. The other mark, a space or an apostrophe may group the thousands.
NUMBERS = {
    mark: re.compile(rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}\s'\u2019]\d{{3}})+)(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
EXPONENT = re.compile(r"[-+]?\d(?:\.\d+)?[eE][-+]?\d\d?")
# A year or a spreadsheet's day number, which pydantic would take for seconds since 1970.
SHORT_NUMBER = re.compile(r"\d{1,8}(?:\.\d*)?")
# A date as a spreadsheet saves it in CSV: 14/5/2031, 5/14/2031, 14.05.2031 or 2031/5/14.
LOCAL_DATE = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4})|(\d{4})/(\d{1,2})/(\d{1,2})")
# GSM8K and the sets made after it give the working, and then the answer on a line of its own.
WORKED = re.compile(r"^#### *(\S+)\Z", re.MULTILINE)
# Text with an indented line may be code, in which the space at its ends matters.
INDENTED = re.compile(r"^(?: {4}|\t)[ \t]*+\S", re.MULTILINE)
TEXTS = TypeAdapter(list[str])


class Verbatim(str):
    """Text that keeps the space at its ends. That space is no part of its problem's id."""


class FieldType:
    def __init__(self, annotation: Any, is_input: bool = False) -> None:
        self._annotation, self._is_input = annotation, is_input
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        kinds = set(get_args(annotation) if type(None) in get_args(annotation) else [annotation]) - {type(None)}
        self.is_text, self.is_number = kinds == {str}, kinds <= {int, float, Decimal}
        self.is_single = self.is_text or self.is_number
        self.is_date = kinds <= {date, datetime}
        self.allows_none = type(None) in get_args(annotation)
        self._marks_seen: set[str] = set()
        self._orders_seen: set[str] = set()
        self._trusts_points, self._groups_by_comma = kinds != {int}, kinds == {int}

    def observe(self, cell: Any, semicolons: bool) -> None:
        """Learn the column's decimal mark or date order from a cell that can be read only one way."""
        if self.is_date and isinstance(cell, str) and len(dates := _dates(cell)) == 1:
            self._orders_seen.update(dates)
        if self.is_number and isinstance(cell, str) and len(ways := _readings(cell)) == 1:
            self._marks_seen.update(ways)
        if semicolons:  # They hint at decimal commas.
            self._trusts_points = self._groups_by_comma = False

    def read_gold(self, value: Any, name: str) -> Any:
        """Read an output. For a text or a number, a list holds the acceptable answers."""
        if self.is_text and isinstance(value, str) and value.lstrip().startswith('["'):
            with suppress(ValidationError):
                value = [*TEXTS.validate_json(value), value]  # The reply may be meant to be that very JSON.
        if self.is_single and isinstance(value, list | tuple) and value:
            return [self.read(item, name) for item in value]
        return self.read(value, name)

    def read(self, value: Any, name: str) -> Any:
        if isinstance(value, ClassIndex):
            with suppress(ValueError):
                return self.read(int(value) if self.is_number else value.name, name)
            value = int(value)
        if self.is_text and isinstance(value, str | int | float | Decimal | date | time):
            text = str(value)
            return Verbatim(text) if "\n" in text and INDENTED.search(text) else text.strip()
        if self.is_text and self._is_input and isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, str):
            value = self._number(value.strip(), name) if self.is_number else value.strip()
        if self.is_date and isinstance(value, str):
            value = self._date(value, name)
        if self.is_date and SHORT_NUMBER.fullmatch(str(value)):
            raise ValueError(f"{name!r} is the number {value}, and must be a date such as 2031-05-14.")
        with suppress(ValidationError):
            found = self._adapter.validate_python(value)
            if not isinstance(found, float | Decimal) or math.isfinite(found):
                return found
        if isinstance(value, str) and not self.is_number:
            with suppress(ValidationError):
                return self._adapter.validate_json(value)
            # A list of numbers as people type it: 3 1 2, or 3, 1, 2
            with suppress(ValidationError):
                return self._adapter.validate_json(f"[{','.join(value.replace(', ', ' ').split())}]")
        as_json = ", written as JSON" if get_origin(self._annotation) in (list, set, dict, tuple) else ""
        raise ValueError(f"{name!r} must be {type_name(self._annotation)}{as_json}, and is {repr(value)[:60]}.")

    def _number(self, text: str, name: str) -> str:
        if working := WORKED.search(text):
            return working[1].replace(",", "")
        if EXPONENT.fullmatch(text):
            return f"{Decimal(text):f}"
        ways = _readings(text)
        if len(set(ways.values())) > 1:
            is_english = self._trusts_points if "." in text else self._groups_by_comma
            marks = self._marks_seen or {".", ","}
            marks = {"."} if "." in marks and is_english else marks
            ways = {mark: plain for mark, plain in ways.items() if mark in marks and self._allows(plain)}
            if len(ways) > 1:
                raise ValueError(f"{name!r} is {text!r}, which may be {' or '.join(ways.values())}. Write it so.")
        return next(iter(ways.values()), text)

    def _date(self, text: str, name: str) -> str:
        ways = _dates(text)
        if len(set(ways.values())) > 1:
            if len(known := [ways[order] for order in ways if order in self._orders_seen]) != 1:
                raise ValueError(f"{name!r} is {text!r}, which may be {' or '.join(ways.values())}. Write it so.")
            return known[0]
        return next(iter(ways.values()), text)

    def _allows(self, text: str) -> bool:
        with suppress(ValidationError):
            return self._adapter.validate_python(text) is not None
        return False


def _dates(text: str) -> dict[str, str]:
    """Return the ISO date that the text is in each order that fits it. With dots, the day comes first everywhere."""
    if not (found := LOCAL_DATE.fullmatch(text.strip())):
        return {}
    first, mark, second, year, *year_first = found.groups()
    orders = {"dmy": (year, second, first), "mdy": (year, first, second)} if year else {"ymd": tuple(year_first)}
    dates = {}
    for order, parts in orders.items():
        with suppress(ValueError):
            if not (order == "mdy" and mark == "."):
                dates[order] = date(*map(int, parts)).isoformat()
    return dates


def _readings(text: str) -> dict[str, str]:
    """Return the plain number that the text is under each decimal mark that fits it."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    fitting = [mark for mark, number in NUMBERS.items() if number.fullmatch(text)]
    return {mark: re.sub(rf"[^-\d{mark}]", "", text).replace(mark, ".") for mark in fitting}
