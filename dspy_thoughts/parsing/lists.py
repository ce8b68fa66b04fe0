"""Split a list that is written on one line, with commas, into its items."""

import re

from dspy_thoughts.parsing.blocks import BULLET, lines_in

EMPTY = "none"
COMMAS = ",\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}"
QUOTES = ['""', "''", "“”", "„“", "\u2018\u2019", "«»", "「」"]
_QUOTED = "|".join(rf"{pair[0]}[^{pair}\n]*{pair[1]}" for pair in QUOTES)
# An item ends at a comma, but for one within quotes, a number such as 1,637 or a date such as May 4, 1914.
TEXT_ITEM = re.compile(
    rf"[ \[]*+(?P<quoted>{_QUOTED})(?=[ .\]\r]*+(?:[{COMMAS}\n]|\Z))"
    r"|(?:\b\d{1,3}(?:,\d{3}){1,4}\b"
    r"|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.? \d{1,2}(?:st|nd|rd|th)?, \d{4}\b"
    rf"|[^{COMMAS}\n])+"
)
NUMBER_SEPARATOR = re.compile(rf",\s|[;\n{COMMAS[1:]}]|(?<!\d),|,(?!\d)")
GROUPED_DIGITS = re.compile(r"(?<![\d.])[1-9]\d{0,2},\d{3}(?!\d)")


def text_items(text: str) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip()]
    if lines[1:] and all(map(BULLET.match, lines)):
        return _present([_trimmed(line) for line in lines_in(text)])
    pieces = TEXT_ITEM.finditer(text)
    return _present([piece["quoted"][1:-1] if piece["quoted"] else _trimmed(piece[0]) for piece in pieces])


def number_items(text: str, kind: type) -> list[str]:
    """Return the text of each number, or raise `ValueError` where a comma may or may not be part of one."""
    pieces = _present([_trimmed(piece) for piece in NUMBER_SEPARATOR.split(text)])
    if len(pieces) == 1 and text.startswith("["):  # JSON, in which every comma separates.
        return pieces[0].split(",")
    items = []
    for piece in pieces:
        is_grouped = GROUPED_DIGITS.search(piece)
        may_be_decimal = kind is float and re.fullmatch(r"[^,.]*,[^,.]*", piece)
        if is_grouped and len(pieces) == 1 and re.fullmatch(r"[-\d,.]+", piece):
            raise ValueError(f"{piece[:60]!r} may be one number or several.")
        items += [piece] if is_grouped or may_be_decimal else piece.split(",")
    return items


def _trimmed(piece: str) -> str:
    """Take off a bullet, brackets, quotes and a full stop. A leading point is part of the item, as in .75 and .NET."""
    return BULLET.sub("", piece).lstrip(" \"'[]\t\r").rstrip(" .\"'[]\t\r")


def _present(items: list[str]) -> list[str]:
    return [item for item in items if item and item.lower() != EMPTY]
