"""What reading an answer needs from its problem: the listed options, the units, and a model to ask."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from dspy_thoughts.parsing.restatement import Restate, no_restatements
from dspy_thoughts.parsing.units import AMBIGUOUS_UNITS, FRACTIONAL_UNITS, Unit, unit_named

WORD = r"[^\W\d_]+(?:['-][^\W\d_]+)*"
TOKEN = re.compile(rf"°[CF]\b|km/h|m/s|{WORD}|\d+|\S")
ASKED_UNIT = re.compile(rf"\b(?:[Hh]ow many|[Ii]n) ({WORD})")
LISTED_OPTION = re.compile(r"^ *\(?([A-Z])[.)] +(.+)", re.MULTILINE)
# Inputs that hold a problem's options as a list, with no letters.
OPTION_INPUTS = ("choices", "options")


class Context:
    """The problem that an answer belongs to.

    Args:
        restate: Asks a model for the values that code cannot read. By default they stay unread.
        left_out: For a partial record. A value that cannot be read is left out, and its output's name is added here.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any] | None = None,
        restate: Restate = no_restatements,
        left_out: set[str] | None = None,
    ) -> None:
        self._inputs, self.restate, self.left_out = inputs or {}, restate, left_out

    def attempt(self, name: str, read: Callable[..., Any], *arguments: Any) -> Any:
        """Return what `read` makes of a value of this output. If it fails, a partial record gets None there."""
        try:
            return read(*arguments)
        except (ValueError, OverflowError):
            if self.left_out is None:
                raise
            self.left_out.add(name)
            return None

    def implies(self, spelling: str) -> bool:
        """Return whether a bare number is surely in this unit. It is not if the problem leaves a choice of units."""
        unit = unit_named(spelling)
        if unit is None:
            return self.counts_in(spelling)
        if asked := _units_like(unit, [word for text in self._texts for word in ASKED_UNIT.findall(text)]):
            return asked == {unit}
        if unit.name in FRACTIONAL_UNITS:  # "It is 20% off" does not make the answer a percentage.
            texts = [re.sub(rf"\d ?(?:%|{WORD})", " ", text) for text in self._texts]
            return _units_like(unit, texts) == {unit}
        named = _units_like(unit, self._texts)
        return named == {unit} or not (named or spelling in AMBIGUOUS_UNITS)

    def counts_in(self, word: str) -> bool:
        """Return whether the problem makes this word its unit, as "How many eggs?" and "How many dozen?" do."""
        question = re.compile(rf"(?:\bhow many |多少|几){re.escape(word)}s?(?![a-z])", re.IGNORECASE)
        return any(map(question.search, self._texts))

    @cached_property
    def options(self) -> dict[str, str]:
        """Each option's text by its letter, if the problem has one list of them."""
        listed = [pair for name, value in self._inputs.items() for pair in _options_in(name, value)]
        return dict(listed) if 1 < len(listed) == len(dict(listed)) else {}

    @cached_property
    def _texts(self) -> list[str]:
        items = [item for value in self._inputs.values() for item in (value if isinstance(value, list) else [value])]
        return [item for item in items if isinstance(item, str)]


def _units_like(unit: Unit, texts: list[str]) -> set[Unit]:
    """Return the units in the texts that measure the same thing as this one."""
    words = {word for text in texts for word in TOKEN.findall(text)} - AMBIGUOUS_UNITS
    words |= {letter for text in texts for letter in re.findall(r"\d ?([msghlL])\b", text)}
    return {found for found in map(unit_named, words) if found and found.dimension == unit.dimension}


def _options_in(name: str, value: Any) -> list[tuple[str, str]]:
    if name in OPTION_INPUTS:
        with suppress(ValueError, RecursionError):
            value = json.loads(value) if isinstance(value, str) else value
        if isinstance(value, list):
            texts = list(map(str, value))
            letters, own = ascii_uppercase[: len(texts)], LISTED_OPTION.findall("\n".join(texts))
            return own if [letter for letter, _ in own] == list(letters) else list(zip(letters, texts, strict=False))
    return LISTED_OPTION.findall(value) if isinstance(value, str) else []
