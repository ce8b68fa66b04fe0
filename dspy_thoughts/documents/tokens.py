"""Read a text as words and numbers, each in one spelling, with its place in the text."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

import regex
from text_to_num import Token as NumberWord
from text_to_num import find_numbers

# Scripts in which a word may end at any character. Korean has spaces, but joins its particles to the word.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=SA}\u30fc\uff70]"
LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]"
HYPHENATION = r"(?<=\p{L})(?:[-\u2010\u00ad][ \r]?[\n\f]\s{0,20}(?=\p{Ll})|[\u00ad\u200c\u200d\ufffe\x02])"
WORD_PART = rf"(?:{LETTER}++|{HYPHENATION}|(?<=\d)\.(?=\d))"
SEPARATOR = r"[,'\u2019\u00a0\u2009\u202f]"
GROUPED = rf"\d{{1,3}}(?:{SEPARATOR}\d{{2,3}}){{0,6}}{SEPARATOR}\d{{3}}(?:\.\d+)?"
DECIMAL_COMMA = r"\d++(?:[.\u00a0\u2009\u202f]\d{3}){0,6},\d\d?"
# Commas with no space after them separate the cells of a row, and not the digits of a number.
DIGITS = rf"(?<!,)(?:(?<grouped>{GROUPED})|(?<comma>{DECIMAL_COMMA}))(?!,?\d|,\p{{L}})|(?<![\w.])\.\d+|\d+(?:\.\d+)*"
SIGN = r"(?<![\w)%-])[-\u2212]\p{Sc}?"
TOKEN = regex.compile(
    rf"(?<sign>{SIGN})?(?<digits>{DIGITS})(?<unit>{WORD_PART}*)|{WORD_PART}+|{UNSPACED}[\p{{M}}\uff9e\uff9f]*"
    r"|[\p{Sc}+<=>#%&@]",
    regex.V1,
)
NO_LETTER = regex.compile(r"[^\p{L}\p{N}\p{M}\p{S}.#%&@]")
SCALE = regex.compile(r"10{2,}")


@dataclass(slots=True)
class Token:
    key: str
    """The spelling that is compared: "Twenty-four" and "24" have the same."""
    start: int
    end: int
    number: Decimal | None = None


def tokenize(text: str) -> list[Token]:
    """Return the text's words, numbers and signs. Spaces and punctuation are left out."""
    tokens: list[Token] = []
    for token in _with_number_words(text, list(map(_token, TOKEN.finditer(text)))):
        last = tokens[-1] if tokens else None
        if not (last and _extend_number(text, last, token)):
            tokens.append(token)
    return tokens


def normalize(word: str) -> str:
    if word.isascii() and word.isalnum():
        return word.lower()
    return NO_LETTER.sub("", unicodedata.normalize("NFKD", word).casefold()).replace("&", "and")


def _token(match: regex.Match[str]) -> Token:
    digits, unit = match["digits"], match["unit"]
    if not digits:
        return Token(normalize(match[0]), *match.span())
    if match["comma"]:
        digits = digits.replace(".", "").replace(",", ".")
    digits = ("-" if match["sign"] else "") + "".join(
        c if c == "." else str(int(c)) for c in regex.findall(r"[\d.]", digits)
    )
    is_number = digits.count(".") < 2 and (not unit or (unit.isalpha() and unit.islower()))
    return Token(digits + normalize(unit), match.start(), match.end(), Decimal(digits) if is_number else None)


class _Word(NumberWord):
    def __init__(self, word: str) -> None:
        self._word = word

    def text(self) -> str:
        return self._word


def _with_number_words(text: str, tokens: list[Token]) -> Iterator[Token]:
    """Replace each English number that is written in words by one token."""
    words, places, end = [], [], 0
    for place, token in enumerate(tokens):
        if text[end : token.start].strip() not in ("", "-"):
            words.append(_Word(";"))
            places.append(place)
        words.append(_Word(token.key))
        places.append(place)
        end = token.end
    done = 0
    for found in find_numbers(words, "en", 0):
        first, last = places[found.start], places[found.end - 1]
        yield from tokens[done:first]
        yield Token(
            found.text, tokens[first].start, tokens[last].end, None if found.is_ordinal else Decimal(found.text)
        )
        done = last + 1
    yield from tokens[done:]


def _extend_number(text: str, last: Token, token: Token) -> bool:
    """Read "two (2)" and "2.5 million" as one number each. Returns whether `token` became part of `last`."""
    if not (last.key[:1].isdigit() or last.number) or not token.key[:1].isdigit():
        return False
    gap = text[last.end : token.start].strip()
    if gap == "(" and token.key == last.key and text.startswith(")", token.end):
        last.end = token.end + 1
        return True
    is_scale = SCALE.fullmatch(token.key) and text[token.start : token.end].isalpha()
    if last.number and token.number and is_scale and not gap:
        last.number *= token.number
        last.key, last.end = f"{last.number.normalize():f}", token.end
        return True
    return False
