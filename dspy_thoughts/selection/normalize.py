"""Reduce a text answer to what it says, without the way in which it is written."""

import re
import unicodedata
from collections.abc import Hashable
from typing import NamedTuple

from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.markup import fold, strip_markup
from dspy_thoughts.parsing.numbers import Quantity, read_quantity
from dspy_thoughts.parsing.options import Option, read_option
from dspy_thoughts.selection.mathematics import same_formula

# In words. Longer texts are seldom the same twice, unless they are code, or give just a number or an option.
MAX_SHORT_TEXT, MAX_SHORT_CODE = 12, 30
# For scripts that have no spaces.
CHARACTERS_PER_WORD = 8

FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
SQL = re.compile(r"(?:select\b.*\bfrom|insert\s+into|update\s+\S+\s+set|delete\s+from|with\s+\w+\s+as)\b", re.I | re.S)
# Signs of code or a formula: an operator, a call, a flag, or a quotation.
CODE = re.compile(r"[=`{}\[\]<>\\^*/|$~]|\w\(|\s--?[^\W\d]|\s'[^']{2,}'(?!\w)|\b[^\W\d] ?[-+] ?[^\W\d]\b")
# Not the space before a path or a flag, which separates two arguments.
SPACE_BY_OPERATOR = re.compile(r"(?<=\S) (?=[=<>+*,;()\[\]{}^\\]|[-/] |\Z)|(?<=[-=<>+*,;()\[\]{}^]) |(?<= /) ")
QUOTED = re.compile(r"""('[^']*'|"[^"]*")""")
# The symbol of a unit or a variable, whose case tells it from another.
SYMBOL = re.compile(r"(?<=\d) ?([^\W\d_]{1,3})\b")
ARTICLE = re.compile(r"\A(?:the|an?) (?=[^\W\d]{2})")
# Initials, which may be written C. S., C.S. or CS.
INITIALS = re.compile(r"\b(?:[^\W\d](?:\.(?!\d) ?|\Z))++")
# A comma, a full stop or a hyphen between words.
WORD_BREAK = re.compile(r"(?<=[^\W\d])[,.](?= )|(?<=[^\W\d]{2})-(?=[^\W\d]{2})")


class Normalized(NamedTuple):
    text: str
    form: Hashable
    """Equal for texts that differ only in case, spacing and the like, as far as those do not matter."""
    value: Quantity | Option | None
    is_long: bool

    def matches(self, other: "Normalized") -> bool:
        if self.form == other.form:
            return True
        match self.value, other.value:
            case Quantity() as own, Quantity() as theirs:
                return own.matches(theirs)
            case Option() as own_option, Option() as their_option:
                return own_option.matches(their_option)
        return same_formula(self.text, other.text)

    def as_amount(self) -> "Normalized":
        """Return it as an answer whose number is known to be no version or code."""
        return self._replace(value=self.value._replace(is_amount=True)) if isinstance(self.value, Quantity) else self


def normalize(answer: str, context: Context) -> Normalized:
    answer = unicodedata.normalize("NFC", answer)
    fenced = FENCED.fullmatch(answer.strip())
    text = fenced[1].strip() if fenced else strip_markup(answer)
    value = read_option(text, context) or read_quantity(text, context)
    size = max(len(text.split()), len(text) // CHARACTERS_PER_WORD)
    is_sql = bool(SQL.match(text))
    if is_sql or CODE.search(text):
        return Normalized(text, _code_form(text, is_sql), value, not value and size > MAX_SHORT_CODE)
    return Normalized(text, _prose_form(text), value, not value and size > MAX_SHORT_TEXT)


def _code_form(code: str, is_sql: bool) -> Hashable:
    """Normalize code. What is quoted stays as it is, and so does the case of all but SQL."""
    parts = QUOTED.split(code.rstrip("; "))
    for place in range(0, len(parts), 2):
        part = " ".join(parts[place].casefold().split()) if is_sql else re.sub(r"(?<=\S)[ \t]+", " ", parts[place])
        parts[place] = SPACE_BY_OPERATOR.sub("", part)
    return tuple(parts)


def _prose_form(text: str) -> Hashable:
    words = INITIALS.sub(lambda found: re.sub(r"[. ]", "", found[0]) + " ", ARTICLE.sub("", fold(text)))
    words = WORD_BREAK.sub(" ", words)
    # "3, 5" is a list and "3,500" a number, so only there does a space beside a sign matter.
    tokens = re.findall(r"\d{1,3}(?:,\d{3}(?!\d))+|\d*\.\d+|\w+|\S", words)
    return *tokens, *SYMBOL.findall(text)
