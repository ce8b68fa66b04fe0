"""Read a text as one of a problem's lettered options, or as one of a field's choices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dspy_thoughts.parsing.context import TOKEN, Context
from dspy_thoughts.parsing.markup import fold, strip_markup

MAX_CHARACTERS = 1000

BRACKETED = re.compile(r"(?<![^\s,/])\(?([A-Za-z])\)(?![^\s.,:])")
# Not an initial or a genus, as in J. K. Rowling and E. coli.
DOTTED = re.compile(r"([A-Z])[.:] (?![A-Z]\.|[a-z])")
BARE = re.compile(r"(?:[Oo]ption )?([A-Za-z])\Z")
# Where no options are listed, text after a letter is taken for that option's own, unless it comments on the option.
COMMENT = re.compile(
    r"\A(?:or|nor|and|but|is|was|seems|can|cannot|does|would|no|not|never|\w+n't)\b"
    r"|(?i:\b(?:wrong|incorrect|ruled out)\b)|\b(?:or|and|so|maybe|but) [A-Z]\b"
)
EXPLANATION = re.compile(r"(?:[,.:;!\n]| -| because\b)\s*(?!\s|or\b|and\b)")


class Option(NamedTuple):
    letter: str
    label: tuple[str, ...] = ()
    """The words after it, where the problem does not list the options. They may be left out, and not changed."""

    def matches(self, other: "Option") -> bool:
        return self.letter == other.letter and (self.label == other.label or not self.label or not other.label)


def read_option(text: str, context: Context) -> Option | None:
    """Return the option that a text without markup gives: B, b), or "(B) the owl"."""
    if len(text) > MAX_CHARACTERS:
        return None
    marker = DOTTED.match(text) or BRACKETED.match(text) or BARE.match(text)
    if not marker:
        return None
    letter, label = marker[1].upper(), text[marker.end() :].strip(" \n.,:-")
    if not label:
        return Option(letter)
    if letter in context.options:
        is_own = _folded(strip_markup(label)) == _folded(strip_markup(context.options[letter]))
        return Option(letter) if is_own else None
    return None if COMMENT.search(label) or BRACKETED.search(label) else Option(letter, _folded(label))


def letters_in(text: str) -> set[str]:
    """Return the capitals that stand alone in a text, any of which may be an option's letter."""
    return set(re.findall(r"(?<![A-Za-z\d])[A-Z](?![A-Za-z\d])", text))


def read_choice(text: str, choices: Sequence[str], context: Context) -> str | None:
    """Return the choice that a text without markup consists of, or whose option letter it gives."""
    if text in choices:
        return text
    option = read_option(text, context)
    if option and not option.label:
        lettered = [choice for choice in choices if choice.strip("()").upper() == option.letter]
        if len(lettered) == 1:
            return lettered[0]
    same = [choice for choice in choices if fold(choice) == fold(text.strip("()"))]
    return same[0] if len(same) == 1 else None


def opening_choice(text: str, choices: Sequence[str]) -> str | None:
    """Return the choice that opens a text and is followed by a reason, and not by other choices or more digits."""
    opening, *rest = EXPLANATION.split(text[:MAX_CHARACTERS], maxsplit=1)
    if not rest or text[len(opening) + 1 :][:1].isdigit() or fold(rest[0].split(",")[0]) in map(fold, choices):
        return None
    return read_choice(strip_markup(opening), choices, Context())


def _folded(text: str) -> tuple[str, ...]:
    return tuple(word for word in TOKEN.findall(fold(text)) if word not in ",:")
