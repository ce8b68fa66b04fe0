"""Read a text as one of a problem's lettered options, or as one of a field's choices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dspy_thoughts.parsing.context import TOKEN, Context
from dspy_thoughts.parsing.markup import strip_markup
from dspy_thoughts.parsing.vocabulary import FILLERS

MAX_CHARACTERS = 1000

BRACKETED = re.compile(r"(?<![^\s,/])\(?([A-Za-z])\)(?![^\s.,:])")
# Not an initial or a genus, as in J. K. Rowling and E. coli.
DOTTED = re.compile(r"([A-Z])[.:] (?![A-Z]\.|[a-z])")
BARE = re.compile(r"\A([A-Za-z])\Z|(?<=\s)([A-Z])\Z")
CONFIRMATION = re.compile(r"is (?:the )?(?:correct|right|best|answer)(?: answer| option| choice)?", re.IGNORECASE)
# Text after a letter is taken for that option's own, unless it goes on to say something of the option.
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
    """Return the option that a text without markup gives: B, b), or "It is (B) the owl"."""
    if len(text) > MAX_CHARACTERS:
        return None
    marker = DOTTED.match(text) or BRACKETED.search(text) or BARE.search(text)
    if not marker:
        return None
    letter = marker[marker.lastindex or 0].upper()
    lead_in, label = _words(text[: marker.start()]), text[marker.end() :].strip(" \n.,:-")
    if marker.re is BARE and not FILLERS.issuperset(map(str.lower, lead_in)):
        return None
    if not all(context.allows_word(word, after_value=False) for word in lead_in):
        return None
    if not label or CONFIRMATION.fullmatch(label):
        return Option(letter)
    if letter in context.options:
        is_own = _folded(strip_markup(label)) == _folded(strip_markup(context.options[letter]))
        return Option(letter) if is_own or (label.startswith("because ") and not _comments(label)) else None
    return None if _comments(label) else Option(letter, _folded(label))


def read_choice(text: str, choices: Sequence[str], context: Context) -> str | None:
    """Return the choice that a text without markup gives: alone, after a lead-in, or before an explanation."""
    if text in choices:
        return text
    if option := read_option(text, context):
        lettered = [choice for choice in choices if choice.strip("()").upper() == option.letter]
        if len(lettered) == 1:
            return lettered[0]
    for choice in sorted(choices, key=len, reverse=True):
        case = re.IGNORECASE if len(choice) > 1 else re.NOFLAG
        found = re.search(rf"(?<![^\s(\"']){re.escape(choice)}(?!\w)", text[:MAX_CHARACTERS], case)
        if not found:
            continue
        lead_in, rest = _words(text[: found.start()].rstrip("(\"'")), text[found.end() :].lstrip(")\"'")
        is_introduced = all(context.allows_word(word, after_value=False) for word in lead_in)
        if is_introduced and (not rest or _explains(rest, choices)):
            return choice
    return None


def _explains(rest: str, choices: Sequence[str]) -> bool:
    """Return whether the text after a choice is a reason for it, and not a list of others or more digits."""
    found = EXPLANATION.match(rest)
    if not found or rest[1:2].isdigit():
        return False
    return rest[found.end() :].split(",")[0].casefold() not in map(str.casefold, choices)


def _comments(label: str) -> bool:
    return bool(COMMENT.search(label) or BRACKETED.search(label))


def _words(text: str) -> list[str]:
    return [word for word in TOKEN.findall(text) if word not in ",:"]


def _folded(text: str) -> tuple[str, ...]:
    return tuple(_words(text.casefold()))
