"""Read a text as one number."""

import re
from fractions import Fraction
from typing import NamedTuple

from dspy_thoughts.parsing.context import COUNTED, TOKEN, Context
from dspy_thoughts.parsing.vocabulary import FILLERS, SCALES, stem, unit_named

MAX_CHARACTERS = 1000

DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
NUMBER = re.compile(
    rf"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?)(?P<inner_sign>-?)"
    rf"(?:(?P<plain>(?:{DIGITS})(?:[eE][-+]?\d{{1,3}}(?!\d))?)(?:/(?P<over>\d+))?"
    r"|\\[dt]?frac\{(?P<above>\d+)\}\{(?P<below>\d+)\})"
)
OPERAND = r"\(*\$?\d[\d,.]*+\)*"
WORKING = re.compile(rf"(?<![\w.,])-?{OPERAND}(?: ?[-+*/x\u00d7÷] ?{OPERAND})++ ?(?:=|makes|equals|is) ?")
VARIABLE = re.compile(r"\A([^\W\d]\w?) ?[=≈] ?")
PUNCTUATION = re.compile(r"[,:](?=\s|\Z)|(?<!\.)\.(?=\s)")


class Quantity(NamedTuple):
    number: Fraction
    optional: frozenset[str]
    """The harmless words and units around it. An equal answer may leave them out, and may not change them."""
    required: str = ""
    """A unit that the problem does not account for. An equal answer has it too."""
    is_code: bool = False
    """Whether it is written as identifiers and dates are, and quantities are not: 007, or 10/10."""

    def matches(self, other: "Quantity") -> bool:
        if (self.number, self.required) != (other.number, other.required) or self.is_code or other.is_code:
            return False
        return self.optional <= other.optional or other.optional <= self.optional


def read_quantity(text: str, context: Context) -> Quantity | None:
    """Return the number that a text without markup gives, or None if any part of the text is unaccounted for."""
    if len(text) > MAX_CHARACTERS:
        return None
    optional = {"".join(working.split()) for working in WORKING.findall(text)}
    optional |= {f"{name}=" for name in VARIABLE.findall(text)}
    text = VARIABLE.sub("", WORKING.sub("", text))
    if len(NUMBER.findall(text)) > 1:
        text = _without_givens(text, context)
    matches = list(NUMBER.finditer(text))
    if len(matches) != 1:
        return None
    [match] = matches
    before, after = text[: match.start()], text[match.end() :]
    lead_in = _lead_in(before, context)
    number = _value(match)
    if number is None or lead_in is None:
        return None
    quantity = Quantity(number, frozenset(optional | lead_in), is_code=_is_code(match, number))
    return _with_ending(quantity, match["currency"], after, context)


def _without_givens(text: str, context: Context) -> str:
    """Drop the numbers of quantities that are repeated from the problem."""

    def drop(found: re.Match[str]) -> str:
        return found[2] if (found[1], stem(found[2])) in context.quantities else found[0]

    return COUNTED.sub(drop, text)


def _value(match: re.Match[str]) -> Fraction | None:
    above = Fraction((match["plain"] or match["above"]).replace(",", ""))
    below = int(match["over"] or match["below"] or 1)
    if not below or (match["sign"] and match["inner_sign"]):
        return None
    return (-above if "-" in match["sign"] + match["inner_sign"] else above) / below


def _is_code(match: re.Match[str], number: Fraction) -> bool:
    is_reducible = bool(match["over"]) and (number.denominator == 1 or match["over"] != str(number.denominator))
    return is_reducible or bool(re.match(r"0\d", match["plain"] or ""))


def _lead_in(before: str, context: Context) -> set[str] | None:
    """Return the words before the number, or None if they may change it."""
    if before and before[-1] not in " \n=≈":
        return None
    words = [word for word in TOKEN.findall(PUNCTUATION.sub(" ", before)) if word not in "=≈"]
    if not all(context.allows_word(word, after_value=False) for word in words):
        return None
    # A lone word makes a name, as in Apollo 11, and so does a lone capital.
    if len(words) == 1 and before.strip() == words[0] and (words[0] == "A" or words[0].lower() not in FILLERS):
        return None
    return {stem(word) for word in words if word.lower() not in FILLERS}


def _with_ending(quantity: Quantity, currency: str, after: str, context: Context) -> Quantity | None:
    """Apply what follows the number: a scale word, a unit, and then harmless words."""
    is_attached = after[:1].isalpha()
    words = TOKEN.findall(PUNCTUATION.sub(" ", re.sub(r" \(([^()]+)\)", r" \1", after)))
    number, optional, required = quantity.number, set(quantity.optional), ""
    if words and words[0].lower() in SCALES:
        scale = words.pop(0).lower()
        if context.asks_in(scale):
            optional.add(scale)
        else:
            number *= SCALES[scale]
    power = words.pop(0) if words[1:] and words[0] in ("square", "cubic") and unit_named(words[1]) else ""
    # "12 in" is a length, and "12 in total" is not.
    has_unit = bool(words) and not (words[0].lower() in FILLERS and (words[1:] or len(words[0]) > 2))
    for spelling in filter(None, [currency, words.pop(0) if has_unit else ""]):
        if unit := unit_named(spelling):
            name, is_harmless = f"{power} {unit.name}".strip(), context.allows_unit(unit, spelling)
        elif spelling[0].isalpha():
            name = stem(spelling) if len(spelling) > 3 else spelling
            is_word = not is_attached and spelling.lower() not in FILLERS
            is_harmless = context.asks_in(spelling) or (is_word and context.allows_word(spelling, after_value=True))
        else:
            return None
        optional.add(name)
        if not is_harmless or (currency and unit and unit != unit_named(currency)):
            required += name
    if not all(context.allows_word(word, after_value=True) or _is_rate(word, words) for word in words):
        return None
    optional |= {stem(word) for word in words if word.lower() not in FILLERS}
    return quantity._replace(number=number, optional=frozenset(optional), required=required)


def _is_rate(word: str, words: list[str]) -> bool:
    """Return whether the word is the time in a rate or an age: "per hour", "a day", "years old"."""
    unit = unit_named(word)
    return words == ["old"] or bool(unit and unit.dimension == "time" and words[-2:-1] in (["per"], ["a"], ["each"]))
