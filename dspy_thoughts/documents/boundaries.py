"""The places where a text can be cut, and how safe each is."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from enum import IntEnum
from statistics import median

import regex

from dspy_thoughts.documents.tables import Table


class Strength(IntEnum):
    """A cut below `SENTENCE` is weak: it may part a fact."""

    WORD = 0
    WRAP = 1
    FULL_STOP = 2
    """It may end a sentence or an abbreviation."""
    SENTENCE = 3
    LINE = 4
    PARAGRAPH = 5


CLOSERS = r"[\p{Pe}\p{Pf}\"'*]{0,3}+"
LINE = regex.compile(r"\S(?:[^\r\n\f]*\S)?")
STOP = regex.compile(rf"(?:[.!?]{CLOSERS}(?=\s)|[\p{{Sentence_Terminal}}--[.!?\uff0e]]{CLOSERS})", regex.V1)
# Abbreviations are short, or have capitals or inner stops, and a figure or a lowercase word often follows them.
SURE_STOP = regex.compile(
    r"(?:(?<=(?<![\w.])\p{Ll}{3,6}|\p{L}{7}|\p{Lo}|[\d.,:]{2}\d|[\p{Pe}\p{Pf}%])\.|[!?])"
    rf"{CLOSERS}\s++[\p{{Ps}}\p{{Pi}}\"]?(?:\p{{Lu}}(?!\p{{Lu}})|\p{{Lo}})|[^.!?]"
)
ABBREVIATION = regex.compile(r"(?<=(?<![\p{L}\d])(?:\p{LC}{1,2}|\p{Lu}\p{Ll}{2}))\.")
NUMBERING = regex.compile(r"(?<=^ {0,8}[\d.]{1,5})\.", regex.MULTILINE)
PROSE = regex.compile(r"\p{Ll}{2}\.(?: \p{Lu}|$)")
CLOSED = regex.compile(rf"\p{{L}}[.!?;]{CLOSERS}$")
ANY_DIGIT = str.maketrans("123456789", "0" * 9)
NEXT_WORD = regex.compile(r"\.\s++(\p{Lu}\p{Ll}*)\b")
FIGURE = regex.compile(r"\p{Sc}|[\d.,]++(?<![.,])(?: \S+)?$")
# How many lines on each side show whether a text is wrapped, and how much of their width a wrapped line fills.
NEAR, FULL = 6, 0.75
MAX_WIDTH = 250


def find_boundaries(text: str, tables: Sequence[Table]) -> dict[int, Strength]:
    """Return the strength of each place at which a sentence or a line ends, in order."""
    words = set(text.split())
    stops = {stop.end(): _stop_strength(text, stop.start(), words) for stop in STOP.finditer(text)}
    found = {place: strength for place, strength in stops.items() if strength}
    matches = list(LINE.finditer(text))
    lines = [line[0] for line in matches]
    for n, line in enumerate(matches[:-1]):
        gap = text[line.end() : matches[n + 1].start()]
        found[line.end()] = _line_strength(lines, n, gap, stops.get(line.end()))
    places = sorted(found)
    for table in tables:
        for place in places[bisect_right(places, table.start) : bisect_left(places, table.end)]:
            found[place] = Strength.WORD
        found |= dict.fromkeys(table.rows, Strength.LINE)
    return {place: found[place] for place in sorted(found) if found[place]}


def _stop_strength(text: str, place: int, words: set[str]) -> Strength:
    if ABBREVIATION.match(text, place) or NUMBERING.match(text, place):
        return Strength.WORD
    if SURE_STOP.match(text, place):
        return Strength.SENTENCE
    # A word that is in lowercase elsewhere is no name, so its capital starts a sentence.
    following = NEXT_WORD.match(text, place)
    return Strength.SENTENCE if following and following[1].lower() in words else Strength.FULL_STOP


def _line_strength(lines: list[str], n: int, gap: str, stop: Strength | None) -> Strength:
    is_blank = gap.count("\n") > 1 and "\f" not in gap
    if _is_label(lines[n], lines[n + 1]) and stop is None:
        return Strength.WORD
    if is_blank and stop:
        return Strength.PARAGRAPH
    if "\f" not in gap and not _is_wrap(lines, n):
        return Strength.PARAGRAPH if is_blank and not _is_heading(lines, n) else Strength.LINE
    return Strength.WRAP if stop is None else stop


def _is_label(line: str, following: str) -> bool:
    is_before_figure = FIGURE.match(following) and not any(map(str.isdigit, line))
    return bool(line.rstrip("*_").endswith((":", "\uff1a", "=")) or regex.match(r"#+ ", line) or is_before_figure)


def _is_heading(lines: list[str], n: int) -> bool:
    return 2 * len(lines[n]) < len(lines[n + 1])


def _is_wrap(lines: list[str], n: int) -> bool:
    """Return whether a sentence may go on after this line."""
    line, following = lines[n], lines[n + 1]
    near = lines[max(0, n - NEAR) : n + NEAR + 1]
    if len(line) > MAX_WIDTH or _are_entries(near):
        return False
    with_next_word = len(line) + 1 + len(following.split(maxsplit=1)[0])
    is_full = with_next_word > FULL * median(map(len, near))
    # In prose, a short line with no stop is a heading or a page's number.
    is_inserted = not CLOSED.search(line) and any(map(PROSE.search, near))
    return is_full or is_inserted or following[0].islower()


def _are_entries(lines: list[str]) -> bool:
    """Return whether each line stands alone, as in a list or a log. In wrapped prose some start in lowercase."""
    if not any(line[0].islower() or line == line.upper() for line in lines):
        return len(lines) > NEAR
    starts = {line[:2].translate(ANY_DIGIT) for line in lines}
    is_alike = len(starts) == 1 and not (lines[0][0].islower() and any(". " in line for line in lines))
    return is_alike or all(line.isascii() and " " not in line for line in lines)
