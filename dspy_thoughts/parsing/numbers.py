"""Read a text as one number, with an optional scale and unit."""

import re
from fractions import Fraction
from typing import NamedTuple

from dspy_thoughts.parsing.context import WORD, Context
from dspy_thoughts.parsing.units import AMBIGUOUS_UNITS, SCALES, unit_named

MAX_CHARACTERS = 1000
# Up to this many words after a number are a label, such as "degrees left". More are a sentence.
MAX_LABEL_WORDS = 3

DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
NUMBER = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<currency>[$€£¥₹]|\b(?:USD|EUR|GBP)) ?)?(?P<inner_sign>-?)"
    rf"(?:(?P<plain>(?:{DIGITS})(?:[eE][-+]?\d{{1,3}}(?!\d))?)(?:/(?P<over>\d+))?"
    r"|\\[dt]?frac\{(?P<above>\d+)\}\{(?P<below>\d+)\})"
)
ENDING = re.compile(
    rf"(?: (?P<scale>(?i:{'|'.join(SCALES)}))\b)?"
    rf"(?: ?\(?(?:(?P<power>square|cubic) )?(?P<unit>°[CF]\b|km/h|m/s|[%°¢$€£¥₹]|{WORD})\)?)?"
)
OPERAND = r"\(*\$?\d[\d,.]*+\)*"
# What an equals sign sets the number equal to: a sum, or a variable.
LEFT_SIDE = re.compile(rf"(?:-?{OPERAND}(?: ?[-+*/x\u00d7÷] ?{OPERAND})++|[^\W\d]\w?) ?[=≈] ?")
# Written as a version or a code may be: 2.10, or 7E2.
AMBIGUOUS_NOTATION = re.compile(r"\d+\.\d*[1-9]0+|\d+[eE]\d+")


class Quantity(NamedTuple):
    number: Fraction
    unit: str = ""
    is_bare: bool = True
    """Whether it has no unit, or one that an equal answer may leave out."""
    label: frozenset[str] = frozenset()
    """Words that an equal answer may leave out, and may not change."""
    is_code: bool = False
    """Whether it is written as identifiers and dates are, and amounts are not: 007, or 10/10."""
    is_ambiguous: bool = False
    """Whether it may be a version or a code. It then equals only a number that is known to be an amount."""
    is_amount: bool = False

    def matches(self, other: "Quantity") -> bool:
        if self.number != other.number or self.is_code or other.is_code:
            return False
        if (self.is_ambiguous or other.is_ambiguous) and not (self.is_amount or other.is_amount):
            return False
        same_unit = self.unit == other.unit if self.unit and other.unit else self._fits(other) and other._fits(self)
        return same_unit and (self.label <= other.label or other.label <= self.label)

    def _fits(self, other: "Quantity") -> bool:
        return self.is_bare or self.unit in other.label


def read_quantity(text: str, context: Context) -> Quantity | None:
    """Return the number that a text without markup gives, or None if any part of the text is unaccounted for."""
    if len(text) > MAX_CHARACTERS:
        return None
    left_side = LEFT_SIDE.match(text)
    match = NUMBER.match(text, left_side.end() if left_side else 0)
    ending = ENDING.fullmatch(text, match.end()) if match else None
    if not match or not ending or (number := _value(match)) is None:
        return None
    spellings = list(filter(None, [match["currency"], ending["unit"]]))
    if len(units := set(map(_unit_name, spellings))) > 1:
        return None
    if ending["scale"] and not context.counts_in(ending["scale"]):
        number *= SCALES[ending["scale"].lower()]
    return Quantity(
        number,
        unit=" ".join(filter(None, [ending["power"], *units])),
        is_bare=all(map(context.implies, spellings)),
        label=frozenset([left_side[0].replace(" ", "")] if left_side else []),
        is_code=_is_code(match, number),
        is_ambiguous=bool(AMBIGUOUS_NOTATION.fullmatch(match["plain"] or "")),
        is_amount=bool(units or ending["scale"]),
    )


def as_restated(quantity: Quantity, text: str) -> Quantity:
    """Give a restated number the unit and the label that it had in the text, so that 5 km never equals 5 miles."""
    matches = list(NUMBER.finditer(text))
    if len(matches) != 1:
        return quantity._replace(unit="", is_bare=True)
    [match] = matches
    ending = ENDING.match(text, match.end())
    spelling = match["currency"] or (ending and ending["unit"]) or ""
    unit = _unit_name(spelling) if unit_named(spelling) and spelling not in AMBIGUOUS_UNITS else ""
    words = re.findall(WORD, text)
    has_label = not match.start() and len(words) <= MAX_LABEL_WORDS
    label = frozenset(map(_unit_name, words if has_label else []))
    return quantity._replace(unit=unit, is_bare=True, label=label, is_amount=bool(unit))


def _unit_name(spelling: str) -> str:
    """Return a unit's usual name. An unknown symbol keeps its case, which tells mW from MW."""
    if unit := unit_named(spelling):
        return unit.name
    return spelling.casefold().removesuffix("s") if len(spelling) > 3 else spelling


def _value(match: re.Match[str]) -> Fraction | None:
    above = Fraction((match["plain"] or match["above"]).replace(",", ""))
    below = int(match["over"] or match["below"] or 1)
    if not below or (match["sign"] and match["inner_sign"]):
        return None
    return (-above if "-" in match["sign"] + match["inner_sign"] else above) / below


def _is_code(match: re.Match[str], number: Fraction) -> bool:
    is_reducible = bool(match["over"]) and (number.denominator == 1 or match["over"] != str(number.denominator))
    return is_reducible or bool(re.match(r"0\d", match["plain"] or ""))
