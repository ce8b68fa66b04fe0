"""The problem that an answer is to. Its own words, units and options may be repeated in the answer."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from dspy_thoughts.parsing.vocabulary import (
    AMBIGUOUS_UNITS,
    COMPARISONS,
    EVERYDAY_NOUNS,
    FILLERS,
    FRACTIONAL_UNITS,
    SCALES,
    Unit,
    is_qualifier,
    stem,
    unit_named,
)

WORD = r"[^\W\d_]+(?:['-][^\W\d_]+)*"
TOKEN = re.compile(rf"°[CF]\b|km/h|m/s|{WORD}|\d+|\S")
# A number with what it counts, such as "16 glasses".
COUNTED = re.compile(rf"(?<![\d.,])(\d[\d,.]*+)[ -](?!(?:and|or|to)\b)({WORD})")
LISTED_OPTION = re.compile(r"^ *\(?([A-Z])[.)] +(.+)", re.MULTILINE)
# Inputs that hold a problem's options as a list, with no letters.
OPTION_INPUTS = ("choices", "options")
# How much of the end of each input is searched for the question.
QUESTION_CHARACTERS = 2000


class Context:
    """Nothing is worked out until it is needed, and a bare value needs nothing.

    Args:
        names: Further words of the problem, such as the names of its fields.
    """

    def __init__(self, inputs: Mapping[str, Any] | None = None, names: Iterable[str] = ()) -> None:
        self._inputs, self._names = inputs or {}, names

    def allows_word(self, word: str, *, after_value: bool) -> bool:
        """Return whether the word leaves a value as it is. Only an English problem's qualifiers are known."""
        if word.lower() in FILLERS:
            return True
        if after_value and word in COMPARISONS:
            return word in self._question_words
        if is_qualifier(word) or not word[0].isalpha() or len(word) < 3:
            return False
        if after_value and word.removesuffix("s") in EVERYDAY_NOUNS:
            return True
        return stem(word) in self._stems and (after_value or self._is_english)

    def allows_unit(self, unit: Unit, spelling: str) -> bool:
        """Return whether a bare number could be in this unit: the problem asks for it, or for none like it."""
        asked = {own for own in self._asked_units if own.dimension == unit.dimension}
        if asked or unit.name in FRACTIONAL_UNITS:
            return unit in asked
        named = {own for own in self._units if own.dimension == unit.dimension}
        return unit in named if named or spelling in AMBIGUOUS_UNITS else True

    def asks_in(self, word: str) -> bool:
        """Return whether the question counts in this word, as "How many dozen?" does."""
        before = r"\b(?:many|in) " if word in SCALES else r"\bmany |多少|几"
        return bool(re.search(rf"(?:{before}){re.escape(word)}s?(?![a-z])", self._question, re.IGNORECASE))

    @cached_property
    def quantities(self) -> set[tuple[str, str]]:
        """The problem's own numbers, each with the stem of what it counts."""
        return {(number, stem(word)) for text in self._texts for number, word in COUNTED.findall(text)}

    @cached_property
    def options(self) -> dict[str, str]:
        """Each option's text by its letter, if the problem has one list of them."""
        listed = [pair for name, value in self._inputs.items() for pair in _options_in(name, value)]
        return dict(listed) if 1 < len(listed) == len(dict(listed)) else {}

    @cached_property
    def _texts(self) -> list[str]:
        items = [item for value in self._inputs.values() for item in (value if isinstance(value, list) else [value])]
        return [item.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'") for item in items if isinstance(item, str)]

    @cached_property
    def _stems(self) -> set[str]:
        words = {word for text in (*self._texts, *self._names) for word in re.findall(WORD, text)}
        return set(map(stem, words))

    @cached_property
    def _is_english(self) -> bool:
        return not self._stems.isdisjoint(["the", "how", "what", "which", "find"])

    @cached_property
    def _question(self) -> str:
        """From the last sentence with a question mark on or, with none, the last sentence of each input."""
        questions, endings = [], []
        for text in self._texts:
            sentences = re.split(r"(?<=[.!?])\s+", text[-QUESTION_CHARACTERS:].strip())
            asking = [place for place, sentence in enumerate(sentences) if "?" in sentence]
            questions += sentences[asking[-1] :] if asking else []
            endings.append(sentences[-1])
        return " ".join(questions or endings)

    @cached_property
    def _question_words(self) -> set[str]:
        return set(re.findall(WORD, self._question.lower()))

    @cached_property
    def _asked_units(self) -> set[Unit]:
        """Those that the question names with no number: minutes, in "How many minutes are in 3 hours?"."""
        without_amounts = re.sub(rf"[$€£]\d|\d ?(?:%|{WORD})", " ", self._question)
        return _units_in(without_amounts)

    @cached_property
    def _units(self) -> set[Unit]:
        return {unit for text in self._texts for unit in _units_in(text)}


def _units_in(text: str) -> set[Unit]:
    words = set(TOKEN.findall(text)) - AMBIGUOUS_UNITS
    words |= set(re.findall(r"(?:\d ?|\b(?:in|many) )([msghlL])\b", text))
    return set(filter(None, map(unit_named, words)))


def _options_in(name: str, value: Any) -> list[tuple[str, str]]:
    if name in OPTION_INPUTS:
        with suppress(ValueError, RecursionError):
            value = json.loads(value) if isinstance(value, str) else value
        if isinstance(value, list):
            texts = list(map(str, value))
            letters, own = ascii_uppercase[: len(texts)], LISTED_OPTION.findall("\n".join(texts))
            return own if [letter for letter, _ in own] == list(letters) else list(zip(letters, texts, strict=False))
    return LISTED_OPTION.findall(value) if isinstance(value, str) else []
