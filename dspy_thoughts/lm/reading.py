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

_SCALE = re.compile(rf"\s*({'|'.join(SCALES)})\b", re.IGNORECASE)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*+)\}")
_STYLED = re.compile(r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*)\}|(?<!\w)\*\*([^*]+)\*\*(?!\w)")
_ENCLOSED = re.compile(r"""(\$\$|[$*`"'])((?:(?!\1).)+)\1\.?|\\[(\[](.+)\\[)\]]\.?""", re.DOTALL)
_SPELLINGS = {
    r"[\N{MINUS SIGN}\N{EN DASH}](?=\s?\d)": "-",
    r"\{,\}": ",",
    r"\\([$% ])": r"\1",
    r"(?<!\\)\\[,!]": "",
    r"\^\s?(?:\\circ|\{\\circ\})": "°",
    r"(?<=\d) ?([ckm]?m|ft|in)\^(?:2|\{2\})": r" square \1",
    r"(?<=\d) ?([ckm]?m|ft|in)\^(?:3|\{3\})": r" cubic \1",
    r"\A(-?)\\[dt]?frac\{(\d+)\}\{(\d+)\}\Z": r"\1\2/\3",
}
_OPTION = re.compile(r"\(?([A-Za-z])(?:\)(?:[\s.:].*)?|\.?)|([A-Z])[.:]\s.*", re.DOTALL)
# Words that make a text say something other than the number or the option beside them.
_HEDGE_BEFORE = re.compile(r"(?:\b(?:not|neither|or|than|least|most|minus|negative|half of)|n't) [$€£]?\Z", re.I)
_HEDGE_AFTER = re.compile(r"\W{0,3}(?:or|nor|squared|cubed|and a half|is (?:not correct|wrong|incorrect))\b", re.I)


class Fenced:
    """Marks a text field, through `Annotated`, that holds code. A Markdown fence around that is taken off."""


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
    return reduce(lambda text, pair: re.sub(pair[0], pair[1], text), _SPELLINGS.items(), text).strip()


def quantity_in(text: str) -> Quantity | None:
    """The number that the text gives, if it has just one and says nothing against it."""
    if not (found := NUMBER.search(text)) or NUMBER.search(text, found.end()):
        return None
    number, before, after = _decimal(found[0]), text[: found.start()], text[found.end() :]
    is_formula = re.match(r"[^\W\d]\b", after) or re.search(r"[+*\\^√π]", before + after)
    if is_formula or is_hedged(before, after):
        return None
    if number is not None and (scale := _SCALE.match(after)):
        number, after = number * SCALES[scale[1].lower()], after[scale.end() :]
    return None if number is None else Quantity(number, before + re.sub("[^$€£]", "", found[0]), after)


def option_in(text: str) -> str | None:
    """The letter that the text opens with, as in B, b) or (B) the owl, if it offers no other."""
    found = _OPTION.fullmatch(text)
    if not found or len(set(re.findall(r"\b([A-Z])\)", text))) > 1 or is_hedged("", text.lstrip("(")[1:]):
        return None
    return (found[1] or found[2]).upper()


def is_hedged(before: str, after: str) -> bool:
    return bool(_HEDGE_BEFORE.search(before[-20:]) or _HEDGE_AFTER.match(after))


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


def is_fenced(field: Any) -> bool:
    return any(isinstance(mark, Fenced) for mark in field.metadata)


def fenced_blocks(text: str) -> list[str]:
    """What stands in each Markdown fence. The last may be left open."""
    blocks = re.sub(r"```[\w+-]*[ \t]*\r?\n", "```", text).split("```")[1::2]
    return [block.strip("\r\n") for block in blocks if block.strip()]


def without_fences(signature: Any, outputs: dict[str, Any]) -> dict[str, Any]:
    """The outputs, with the first block of each `Fenced` field in the place of its whole text."""
    texts = {name: outputs.get(name) for name, field in signature.output_fields.items() if is_fenced(field)}
    return outputs | {name: blocks[0] for name, text in texts.items() if text and (blocks := fenced_blocks(text))}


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


def says_none(annotation: Any, text: str) -> bool:
    words = {"null", "none"} - {choice.lower() for choice in choices_of(without_none(annotation))}
    return allows_none(annotation) and unwrapped(text).rstrip(".").lower() in words


def read_scalar(annotation: Any, text: str) -> Any:
    """A number or a choice, from a text that gives nothing else of its kind. Otherwise raises `ValueError`."""
    if says_none(annotation, text):
        return None
    annotation, text = without_none(annotation), unwrapped(text)
    if annotation in (int, float) and (found := quantity_in(text)):
        return TypeAdapter(annotation).validate_python(found.number)
    words = {text.strip(" .!()").casefold(), (option_in(text) or "").lower()}
    if len(named := [choice for choice in choices_of(annotation) if choice.strip("()").casefold() in words]) == 1:
        return parse_value(named[0], annotation)
    raise ValueError(f"{text[:60]!r} is not one number, or one of the choices.")


def parse_leniently(adapter: dspy.Adapter, signature: Any, reply: str) -> dict[str, Any]:
    """Parse a reply in the adapter's form, with its numbers and choices taken as text and then read here."""
    kinds = {name: field.annotation for name, field in signature.output_fields.items()}
    scalars = [name for name, kind in kinds.items() if (own := without_none(kind)) in (int, float) or choices_of(own)]
    as_text = reduce(lambda signature, name: signature.with_updated_fields(name, type_=str), scalars, signature)
    fields = adapter.parse(as_text, reply)
    return fields | {name: read_scalar(kinds[name], str(fields[name])) for name in scalars}
