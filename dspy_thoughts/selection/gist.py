"""What a text answer says, without the way in which it is written."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from dspy.evaluate import normalize_text

from dspy_thoughts.lm.reading import NUMBER, is_hedged, option_in, quantity_in, unwrapped
from dspy_thoughts.selection.mathematics import same_formula

# In words. Longer texts are seldom the same twice, unless they are code, or give just a number or an option.
SHORT_TEXT, SENTENCE = 12, 30
# For scripts that have no spaces.
CHARACTERS_A_WORD = 8
SIGNS = {"$": "dollar", "€": "euro", "£": "pound", "%": "percent", "°": "degree"}
FILLERS = frozenset(re.split(" ", "he she it they there is are each so thus therefore about approximately total in of"))

WORKED = re.compile(r"^#### *(\S.*)\Z", re.MULTILINE)
FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
LEAD_IN = re.compile(r"\A(?:(?:the )?(?:correct |final )?(?:answer|option|choice)(?: is:?|:)?\s+)+", re.IGNORECASE)
SQL = re.compile(r"(?:select\b.*\bfrom|insert\s+into|update\s+\S+\s+set|delete\s+from|with\s+\w+\s+as)\b", re.I | re.S)
CODE = re.compile(r"[=`{}\[\]<>\\^]|\w\(|\s'[^']{2,}'(?!\w)")
QUOTED = re.compile(r"""('[^']*'|"[^"]*")""")


class Value(NamedTuple):
    """A number, or an option's letter."""

    core: Hashable
    details: tuple[frozenset[str], ...] = ()
    """The words around it, which may be left out but not changed."""

    def matches(self, other: "Value") -> bool:
        pairs = zip(self.details, other.details, strict=False)
        return self.core == other.core and all(own <= others or others <= own for own, others in pairs)


class Gist(NamedTuple):
    text: str
    normal_form: Hashable
    value: Value | None
    is_long: bool

    def matches(self, other: "Gist") -> bool:
        if self.normal_form == other.normal_form:
            return True
        return self.value.matches(other.value) if self.value and other.value else same_formula(self.text, other.text)


@lru_cache(maxsize=4096)
def gist_of(answer: str) -> Gist:
    text = _bare(answer.strip())
    size, is_sql = max(len(text.split()), len(text) // CHARACTERS_A_WORD), bool(SQL.match(text))
    if is_sql or (CODE.search(text) and not option_in(text)):
        return Gist(text, _code_form(text, is_sql), None, size > SENTENCE)
    value = _option(text, size) or _number(text, size)
    return Gist(text, _text_form(text), value, not value and size > SHORT_TEXT)


def _bare(answer: str) -> str:
    """Without GSM8K's working, a fence or other markup, "The answer is", and a full stop."""
    if fenced := FENCED.fullmatch(answer):
        return fenced[1].strip()
    final = worked[1] if (worked := WORKED.search(answer)) else answer
    return LEAD_IN.sub("", unwrapped(final)).removesuffix(".")


def _code_form(code: str, is_sql: bool) -> Hashable:
    """What is quoted stays as it is, and so does the case of all but SQL."""
    parts = QUOTED.split(code.rstrip("; "))
    for n, part in list(enumerate(parts))[::2]:
        part = " ".join(part.casefold().split()) if is_sql else re.sub(r"(?<=\S)[ \t]+", " ", part)
        parts[n] = re.sub(r"(?<=\S) (?=[^\w ]|\Z)|(?<=[^\w\s]) ", "", part)
    return tuple(parts)


def _text_form(text: str) -> Hashable:
    if re.search(r"[-+*/,()]", text) and not re.search(r"[^\W\d]{2}", text):  # A formula, such as x - y.
        return "".join(text.casefold().split())
    # DSPy's normal form has no punctuation, and so would make 3.5 equal to 35, and C++ to C.
    return _words(text) or text.casefold(), *re.findall(rf"{NUMBER.pattern}|[+#*%]", text)


def _option(text: str, size: int) -> Value | None:
    if letter := option_in(text):
        # Without a bracket it may be an initial, as in J. K. Rowling.
        return Value(letter, () if ")" in text[:3] else (frozenset(_words(text[1:]).split()),))
    found = list(re.finditer(r"(?<!\w)\(([A-Z])\)", text))
    is_one = len({own[1] for own in found}) == 1 and size <= SENTENCE
    return Value(found[0][1]) if is_one and not is_hedged(text[: found[0].start()], text[found[0].end() :]) else None


def _number(text: str, size: int) -> Value | None:
    if size > SENTENCE or not (quantity := quantity_in(text)):
        return None
    number, before, after = quantity
    name = re.search(r"\b([A-Z]\w*)[ -]$", before)
    # As in Apollo 11, but not in "It takes Billy 95 minutes".
    if name and name[1].lower() not in FILLERS and not (name.start() and re.match(" [a-z]", after)):
        return None
    around = re.sub(f"[{''.join(SIGNS)}]", lambda sign: f" {SIGNS[sign[0]]} ", f"{before} {after}")
    words = {word.removesuffix("s") if len(word) > 3 else word for word in set(_words(around).split()) - FILLERS}
    return Value(number, (frozenset(words & {*SIGNS.values()}), frozenset(words - {*SIGNS.values()})))


def _words(text: str) -> str:
    return normalize_text(text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
