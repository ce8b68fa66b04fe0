"""A value that code cannot read, and what a model's restatement of it must satisfy."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

MAX_CHARACTERS = 1000


class Unread(NamedTuple):
    """A text to restate as one of the `choices` or, where there are none, as a number."""

    field: str
    text: str
    choices: tuple[str, ...] = ()

    @property
    def can_be_restated(self) -> bool:
        return 0 < len(self.text.strip()) <= MAX_CHARACTERS


Restate = Callable[[Sequence[Unread]], list[str | None]]
"""Returns the bare value of each text, or None where it has none."""


def no_restatements(unread: Sequence[Unread]) -> list[str | None]:
    return [None] * len(unread)


def could_state(text: str, number: str) -> bool:
    """Return whether the number's digits are in the text, or the text has no digits and may spell it out.

    This keeps a model from working out an answer of its own. Zeros are ignored, so that "3 Millionen" can be 3000000.
    """
    written, wanted = _digits(text), _digits(number).replace("0", "")
    return not written or (wanted in written.replace("0", "") if wanted else "0" in written)


def _digits(text: str) -> str:
    return "".join(str(unicodedata.digit(digit)) for digit in re.findall(r"\d", text))
