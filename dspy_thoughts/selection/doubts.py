"""Decide when a model should restate a text answer, and read what it says."""

import re

from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.numbers import NUMBER, Quantity, as_restated, read_quantity
from dspy_thoughts.parsing.options import Option, letters_in, read_choice, read_option
from dspy_thoughts.parsing.restatement import Unread, could_state
from dspy_thoughts.selection.normalize import SQL, Normalized

# What 2.10 or 7E2 may be. Only as a quantity does it equal 2.1 or 700.
KINDS = ("a quantity", "a version or code")
MAX_SENTENCE_WORDS = 30


def doubt_about(name: str, answer: Normalized, others: list[Normalized], context: Context) -> Unread | None:
    """Return what to ask about an answer, if a restatement could make it equal to one of the others."""
    as_number = Unread(name, answer.text)
    if not as_number.can_be_restated:
        return None
    for other in (other for other in others if not answer.matches(other)):
        if answer.as_amount().matches(other):
            return Unread(name, answer.text, KINDS)
        if not answer.value and _letters(answer, context) & _letters(other, context):
            return Unread(name, answer.text, tuple(context.options or sorted(letters_in(answer.text))))
        if _may_state_number(answer, other):
            return as_number
    return None


def with_restatement(answer: Normalized, doubt: Unread, restated: str, context: Context) -> Normalized:
    """Return the answer with the value that the model gave for it, if code can read that."""
    if doubt.choices == KINDS:
        return answer.as_amount() if read_choice(restated, KINDS, context) == KINDS[0] else answer
    value: Option | Quantity | None
    if doubt.choices:
        option = read_option(restated, context)
        value = option if option and option.letter in letters_in(answer.text) else None
    else:
        quantity = read_quantity(restated, context)
        value = as_restated(quantity, answer.text) if quantity and quantity.is_bare else None
    return answer._replace(value=value, is_long=False) if value else answer


def _letters(answer: Normalized, context: Context) -> set[str]:
    """Return the options that an answer gives or mentions."""
    if isinstance(answer.value, Option):
        return {answer.value.letter}
    return letters_in(answer.text) & context.options.keys() or set(re.findall(r"\(([A-Z])\)", answer.text))


def _may_state_number(answer: Normalized, other: Normalized) -> bool:
    own, theirs = answer.value, other.value
    if isinstance(own, Option) or isinstance(theirs, Option) or (own and own.is_bare) or _is_formula(answer.text):
        return False
    numbers, their_numbers = _numbers(answer), _numbers(other)
    if theirs:
        return any(could_state(answer.text, number) for number in (*their_numbers, str(theirs.number)))
    shares_numbers = bool(numbers & their_numbers) and (numbers <= their_numbers or their_numbers <= numbers)
    return shares_numbers and _is_sentence(answer.text) and _is_sentence(other.text)


def _numbers(answer: Normalized) -> set[str]:
    return {re.sub(r"[^\d.]|\.0+\Z", "", found[0]) for found in NUMBER.finditer(answer.text)}


def _is_sentence(text: str) -> bool:
    return len(text.split()) <= MAX_SENTENCE_WORDS and not SQL.match(text) and not re.search(r"[`{}\[\];_]|\w\(", text)


def _is_formula(text: str) -> bool:
    """Return whether the text is all symbols and LaTeX commands, which code compares by itself."""
    return not re.search(r"[^\W\d_]|[%¢]", re.sub(r"\\[a-zA-Z]+", "", text)) and not re.search(r"\d[ .,]\d", text)
