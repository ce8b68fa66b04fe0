"""The words that may stand around a value without changing it, and those that may not."""

import re
from typing import NamedTuple


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FILLERS = _words("""
    a about all altogether an answer approximately are at based be best choice correct costs currently each equal equals
    every exactly final finally for get gets give given gives had has have he hence her his i in is it it's its left
    make makes need needs now number of on option overall per remaining result right she so take takes that that's the
    their then there therefore they this thus to total value was we were will would you
""")
"""Harmless beside the answer to any problem."""

EVERYDAY_NOUNS = _words("apple book egg item people person piece point student thing unit")
"""Harmless after a number. Any other noun has to be the problem's own."""

QUALIFIERS = _words("""
    above after almost apart before below besides between beyond but can cannot could double either except excluding
    false few fewer greater half higher if incorrect instead larger least less lower max maximum may might min minimum
    minus more most nearly negative neither never no none nor not only or other over past perhaps plus quarter rather
    root short smaller squared cubed than thrice times triple twice under unless until up within without wrong
    zero one two three four five six seven eight nine ten eleven twelve twenty third fourth fifth tenth hundredth
    pair score gross grand mil mille mila tausend cos sin tan log
""")
"""These change what a value says, even where the problem uses them too."""

COMPARISONS = _words("more fewer less than times")
"""Harmless after a number if the question asks in those words, as in "How many more?"."""

SCALES = {"dozen": 12, "hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
OTHER_SCALE = re.compile(rf"{'|'.join(SCALES)}|[mb]il(?:l?i[oóa]|l[oó]n|[jh])|lakh|crore|mln|mio|mrd|bln")
"""The start of a word that multiplies a number, in English or not."""


class Unit(NamedTuple):
    name: str
    dimension: str


# By dimension. Each unit's first spelling is its name. Those of up to three letters are case-sensitive.
_SPELLINGS = {
    "money": "dollar $ USD, cent ¢, euro € EUR, sterling £ GBP, yuan 元 ¥, yen 円, rupee ₹",
    "length": "metre meter m, kilometre kilometer km, centimetre centimeter cm, millimetre millimeter mm, mile mi, "
    "foot feet ft, inch inches in, yard yd",
    "mass": "gram g, kilogram kg, milligram mg, pound lb lbs, ounce oz, ton tons tonne",
    "volume": "litre liter l L, millilitre milliliter ml mL, gallon gal",
    "time": "second sec s, minute min mins, hour hr hrs h, day days, week, month, year",
    "speed": "mph, km/h kph, m/s",
    "data": "byte, kilobyte kB KB, megabyte MB, gigabyte GB, terabyte TB, megabit Mb, gigabit Gb",
    "angle": "degree °, radian rad",
    "temperature": "celsius °C, fahrenheit °F",
    "share": "percent percentage %",
}
UNITS = {
    spelling: Unit(spellings.split()[0], dimension)
    for dimension, units in _SPELLINGS.items()
    for spellings in units.split(", ")
    for spelling in spellings.split()
}
FRACTIONAL_UNITS = _words("cent percent")
"""A bare number is not in these, unless the question asks for them."""
AMBIGUOUS_UNITS = _words("m s g h l L in")
"""These are also scales, variables or words, so they count only where the problem has that unit."""


def unit_named(word: str) -> Unit | None:
    if len(word) <= 3:
        return UNITS.get(word)
    return UNITS.get(word.lower()) or UNITS.get(word.lower().removesuffix("s"))


def is_qualifier(word: str) -> bool:
    word = word.lower()
    is_listed = word in QUALIFIERS or word.removesuffix("s") in QUALIFIERS
    return is_listed or word.endswith("n't") or bool(OTHER_SCALE.match(word))


def stem(word: str) -> str:
    """Return a form that a word's inflections share. A symbol such as kWh keeps its case."""
    if word[1:] != word[1:].lower():
        return word
    return re.sub(r"(?<=\w{3})(?:'s|ies|ing|es|ed|[sey])$", "", word.lower())
