"""Read numbers, choices and lists as models write them: in bold, boxed, with a unit, or under a line of preamble."""

import re
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import dspy
from dspy.adapters.utils import parse_value
from pydantic import TypeAdapter

NUMBER = re.compile(r"(?<![\w.])-?[$€£]?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?(?:/\d+)?")
BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# Words that make a text say something other than the number or the option in it.
HEDGE = re.compile(r"\b(?:not|no|never|neither|or|than|least|most|minus|negative|squared|half)\b|n't\b", re.IGNORECASE)

_SCALE = re.compile(rf"\s*({'|'.join(SCALES)})\b", re.IGNORECASE)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*+)\}")
_STYLED = re.compile(r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*)\}|(?<!\w)\*\*([^*]+)\*\*(?!\w)")
_ENCLOSED = re.compile(r"""(\$\$|[$*`"'])((?:(?!\1).)+)\1\.?|\\[(\[](.+)\\[)\]]\.?""", re.DOTALL)
_SPELLINGS = {"\N{MINUS SIGN}": "-", "{,}": ",", "\\$": "$", "\\%": "%", "\\ ": " ", "\\,": "", "\\!": ""}


class Quantity(NamedTuple):
    number: Decimal
    before: str
    after: str
    """The text around it. Its currency's sign, if it has one, ends `before`."""


def unwrapped(text: str) -> str:
    """The text without emphasis, quotes or the marks of LaTeX around it. If it has one box, what is in that."""
    if len(boxes := set(_BOXED.findall(text))) == 1:
        text = boxes.pop()
    text = _STYLED.sub(lambda found: found[1] or found[2] or "", text).strip()
    if found := _ENCLOSED.fullmatch(text):
        text = found[2] or found[3]
    return reduce(lambda text, pair: text.replace(*pair), _SPELLINGS.items(), text).strip()


def quantity_in(text: str) -> Quantity | None:
    """The number that the text gives, if it has just one and says nothing against it."""
    if not (found := NUMBER.search(text)) or NUMBER.search(text, found.end()) or HEDGE.search(text):
        return None
    number, after = _decimal(found[0]), text[found.end() :]
    if number is not None and (scale := _SCALE.match(after)):
        number, after = number * SCALES[scale[1].lower()], after[scale.end() :]
    return None if number is None else Quantity(number, text[: found.start()] + re.sub("[^$€£]", "", found[0]), after)


def _decimal(text: str) -> Decimal | None:
    above, _, below = re.sub("[$€£,]", "", text).partition("/")
    with suppress(ArithmeticError):
        return Decimal(above) / Decimal(below) if below else Decimal(above)
    return None


def lines_in(text: str) -> list[str]:
    """A list's items, without their bullets or a first line that only announces them."""
    lines = [line for line in text.splitlines() if line.strip()]
    announces = lines[1:] and (lines[0].rstrip("* ").endswith(":") or all(map(BULLET.match, lines[1:])))
    return [BULLET.sub("", line).strip() for line in lines[bool(announces and not BULLET.match(lines[0])) :]]


def choices_of(annotation: Any) -> list[str]:
    if annotation is bool:
        return ["True", "False"]
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [str(member.value) for member in annotation]
    return [str(choice) for choice in get_args(annotation)] if get_origin(annotation) is Literal else []


def allows_none(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation)


def without_none(annotation: Any) -> Any:
    kinds = [kind for kind in get_args(annotation) if kind is not NoneType] if allows_none(annotation) else []
    return kinds[0] if len(kinds) == 1 else annotation


def says_none(text: str) -> bool:
    return unwrapped(text).rstrip(".").lower() in ("null", "none")


def read_scalar(annotation: Any, text: str) -> Any:
    """A number or a choice, from a text that gives nothing else of its kind. Otherwise raises `ValueError`."""
    if allows_none(annotation) and says_none(text):
        return None
    annotation, text = without_none(annotation), unwrapped(text)
    if annotation in (int, float) and (found := quantity_in(text)) and not re.search(r"[\\^√]", text):
        return TypeAdapter(annotation).validate_python(found.number)
    word = text.strip(" .!()").casefold()
    if len(named := [choice for choice in choices_of(annotation) if choice.strip("()").casefold() == word]) == 1:
        return parse_value(named[0], annotation)
    raise ValueError(f"{text[:60]!r} is not one number, or one of the choices.")


def parse_leniently(adapter: dspy.Adapter, signature: Any, reply: str) -> dict[str, Any]:
    """Parse a reply in the adapter's form, with its numbers and choices taken as text and then read here."""
    kinds = {name: field.annotation for name, field in signature.output_fields.items()}
    scalars = [name for name, kind in kinds.items() if (own := without_none(kind)) in (int, float) or choices_of(own)]
    as_text = reduce(lambda signature, name: signature.with_updated_fields(name, type_=str), scalars, signature)
    fields = adapter.parse(as_text, reply)
    return fields | {name: read_scalar(kinds[name], str(fields[name])) for name in scalars}
