"""The units and scales that code can read beside a number."""

from typing import NamedTuple

SCALES = {"dozen": 12, "hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}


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
FRACTIONAL_UNITS = {"cent", "percent"}
"""A bare number is not in these, unless the question asks for them."""
AMBIGUOUS_UNITS = {"m", "s", "g", "h", "l", "L", "in"}
"""These are also scales, variables or words, so they count only where the problem has that unit."""


def unit_named(word: str) -> Unit | None:
    if len(word) <= 3:
        return UNITS.get(word)
    return UNITS.get(word.lower()) or UNITS.get(word.lower().removesuffix("s"))
