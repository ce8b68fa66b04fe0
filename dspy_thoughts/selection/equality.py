"""Which answers are equal, for votes and for the default metric. `docs/methods.md` lists the rules."""

import re
from collections.abc import Hashable, Mapping, Set
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from dspy.evaluate import normalize_text
from pydantic import BaseModel

from dspy_thoughts.lm.reading import HEDGE, NUMBER, quantity_in, unwrapped
from dspy_thoughts.search.tasks import Task, Values, defines
from dspy_thoughts.selection.mathematics import same_formula

# Words. Longer texts are seldom the same twice, unless all that they give is one number or option.
SHORT_TEXT, SENTENCE = 12, 30
SIGNS = {"$": "dollar", "€": "euro", "£": "pound", "%": "percent"}
# They open a sentence or follow a number, and are neither a name nor a unit.
COMMON_WORDS = {"he", "she", "it", "they", "there", "the", "each", "so", "thus", "therefore", "about", "in", "of"}

WORKING = re.compile(r".*^#### *(?=\S.*+\Z)(?!.*\n)", re.MULTILINE | re.DOTALL)
LEAD_IN = re.compile(r"(?:(?:the )?(?:correct |final )?(?:answer|option|choice)(?: is:?|:)?\s+)+", re.IGNORECASE)
DEGREES = re.compile(r"\^\s*(?:\\circ|\{\\circ\})")
CODE = re.compile(r"""[=;_`{}\[\]<>\\^]|\w\(|\s'[^']*'(?!\w)""")
SQL = re.compile(r"(?:select\b.*\bfrom|insert\s+into|update\s+\S+\s+set|delete\s+from|with\s+\w+\s+as)\b", re.I | re.S)
FENCE = re.compile(r"```\w*\n(.*)```", re.DOTALL)
QUOTED = re.compile(r"""('[^']*'|"[^"]*")""")
OPTION = re.compile(r"\(?([A-Za-z])(?:\)(?:[\s.:].*)?|\.?)|([A-Z])[.:]\s(.*)", re.DOTALL)
LISTED_OPTION = re.compile(r"^ *\(?([A-Z])[.)] +(.+)", re.MULTILINE)


class Gist(NamedTuple):
    """What a text says, without the way in which it is written."""

    core: Hashable
    """A number, an option's letter, normalised words, or code."""
    details: tuple[frozenset[str], ...] = ()
    """What may be left out, but not changed: a number's unit and the names beside it, or an option's text."""
    formula: str = ""
    is_long: bool = False

    def matches(self, other: "Gist") -> bool:
        if self.core == other.core:
            return all(own <= others or others <= own for own, others in zip(self.details, other.details, strict=False))
        return bool(self.formula and other.formula) and same_formula(self.formula, other.formula)


class Equality:
    """Compares answers to one problem: by the task's `answer_key` if it has one, and else field by field."""

    def __init__(self, task: Task, inputs: Values) -> None:
        self._task, self._inputs, self._by_task = task, inputs, defines(task, "answer_key")
        listed = [pair for text in inputs.values() if isinstance(text, str) for pair in LISTED_OPTION.findall(text)]
        # A reply that gives an option's text stands for its letter, unless two options or two lists share either.
        self._options = {gist_of(text): Gist(("option", letter)) for letter, text in listed}
        if not 1 < len(listed) == len(self._options) == len(dict(listed)):
            self._options = {}

    def key(self, outputs: Values) -> Any:
        """What `same` compares, or None for an answer that abstains."""
        if self._by_task:
            return self._task.answer_key(self._inputs, outputs)
        return {name: self._key(value) for name, value in outputs.items() if name != "reasoning" or len(outputs) == 1}

    def same(self, a: Any, b: Any) -> bool:
        return a is not None and a == b if self._by_task else _same(a, b)

    def same_vote(self, a: Any, b: Any) -> bool:
        """As `same`, but a long text, such as an explanation, is passed over where shorter outputs stand beside it."""
        if not self._by_task and (short := [name for name in a if not _is_long(a[name]) and not _is_long(b[name])]):
            return all(_same(a[name], b[name]) for name in short)
        return self.same(a, b)

    def is_free_text(self, key: Any) -> bool:
        return not self._by_task and all(map(_is_long, key.values()))

    def _key(self, value: Any) -> Any:
        if isinstance(value, BaseModel | Enum):
            return self._key(value.value if isinstance(value, Enum) else value.model_dump())
        if isinstance(value, Mapping):
            return {name: self._key(item) for name, item in value.items()}
        if isinstance(value, list | tuple | Set):
            return (tuple if isinstance(value, Set) else list)(map(self._key, value))
        if value is None:
            return None
        gist = gist_of(str(value))
        is_letter = isinstance(gist.core, tuple) and gist.core[0] == "option"
        return gist if is_letter else self._options.get(gist, gist)


def _same(a: Any, b: Any) -> bool:
    """Of two keys. A list keeps its order, and a tuple stands for a set."""
    if isinstance(a, Gist) or isinstance(b, Gist):
        return type(a) is type(b) and a.matches(b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[name], b[name]) for name in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return all(any(_same(item, other) for other in others) for own, others in ((a, b), (b, a)) for item in own)
    return a is b


def _is_long(key: Any) -> bool:
    if isinstance(key, dict | list):
        return any(map(_is_long, key.values() if isinstance(key, dict) else key))
    return isinstance(key, Gist) and key.is_long


@lru_cache(maxsize=4096)
def gist_of(text: str) -> Gist:
    whole = text = text.strip()
    if found := WORKING.match(text):
        text = text[found.end() :]
    text = found[1].strip() if (found := FENCE.fullmatch(text)) else DEGREES.sub("°", unwrapped(text))
    text = text[found.end() :] if (found := LEAD_IN.match(text)) else text
    size, formula = len(text.split()), text.removesuffix(".")
    letters = set(re.findall(r"(?<!\w)\(([A-Z])\)", text))
    if len(letters) < 2 and (found := OPTION.fullmatch(text)):
        return Gist(("option", (found[1] or found[2]).upper()), (frozenset(_words(found[3] or "").split()),))
    if SQL.match(text) and (CODE.search(text) or not text.istitle()):
        parts = QUOTED.split(text.rstrip("; "))
        parts[::2] = [" ".join(part.casefold().split()) for part in parts[::2]]
        return Gist(tuple(parts), is_long=size > SENTENCE)
    if CODE.search(text):
        code = "\n".join(line.rstrip() for line in formula.splitlines() if line.strip())
        return Gist(code, formula=formula, is_long=size > SENTENCE)
    if len(letters) == 1 and size <= SENTENCE and not HEDGE.search(text):
        return Gist(("option", letters.pop()))
    if size <= SENTENCE and (quantity := quantity_in(text)) and not _is_part_of_a_name(*quantity[1:]):
        return Gist(quantity.number, _details(*quantity[1:]), formula)
    # DSPy's normal form has no punctuation, and so would make 3.5 equal to 35, and C++ to C.
    marks = re.findall(rf"{NUMBER.pattern}|[+#*]", text)
    return Gist((_words(text) or whole.casefold(), *marks), formula=formula, is_long=size > SHORT_TEXT)


def _words(text: str) -> str:
    return normalize_text(text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def _is_part_of_a_name(before: str, after: str) -> bool:
    """As in Apollo 11, or of a formula, as in 2x."""
    is_formula = re.match(r"[^\W\d]\b", after) or re.search("[+*√π]", before + after)
    name = re.search(r"\b([A-Z]\w*)[ -]$", before)
    return bool(is_formula or (name and name[1].lower() not in COMMON_WORDS))


def _details(before: str, after: str) -> tuple[frozenset[str], ...]:
    unit = SIGNS.get(before[-1:]) or SIGNS.get(after[:1]) or "".join(_words(after).split()[:1])
    names = _words(" ".join(re.findall(r"\b[A-Z]\w*", f"{before} {after}"))).split()
    return frozenset({unit.removesuffix("s")} - COMMON_WORDS - {""}), frozenset(names) - COMMON_WORDS
