"""Which answers are equal, for votes and for the default metric. `docs/methods.md` lists the rules."""

import json
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from pydantic import BaseModel

from dspy_thoughts.lm.reading import NUMBER
from dspy_thoughts.search.tasks import Task, Values, defines
from dspy_thoughts.selection.gist import Gist, Value, gist_of

LISTED_OPTION = re.compile(r"^ *\(?([A-Z])[.)] +(.+)", re.MULTILINE)
# A number with what it counts, such as "16 glasses".
COUNTED = re.compile(rf"({NUMBER.pattern})[ -](?!(?:and|or|to)\b)([a-z]{{2,}})")
# Inputs that hold a problem's options as a list, with no letters.
OPTION_INPUTS = ("choices", "options")
SHORTEST_SENTENCE = 6


class Equality:
    """Compares answers to one problem: by the task's `answer_key` if it has one, and else field by field."""

    def __init__(self, task: Task, inputs: Values) -> None:
        self._task, self._inputs, self._by_task = task, inputs, defines(task, "answer_key")
        listed = [pair for name, value in inputs.items() for pair in _options_in(name, value)]
        is_one_list = 1 < len(listed) == len(dict(listed))
        self._options = {letter: gist_of(text) for letter, text in listed if is_one_list}

    def key(self, outputs: Values) -> Any:
        """What `same` compares, or None for an answer that abstains."""
        if self._by_task:
            return self._task.answer_key(self._inputs, outputs)
        return {name: self._key(value) for name, value in outputs.items() if name != "reasoning" or len(outputs) == 1}

    def same(self, a: Any, b: Any) -> bool:
        return a is not None and a == b if self._by_task else _same(a, b)

    def same_vote(self, a: Any, b: Any) -> bool:
        """As `same`, but a long text, such as an explanation, is passed over where shorter outputs stand beside it."""
        if not self._by_task and (short := [name for name in a if not (_is_long(a[name]) and _is_long(b[name]))]):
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
        return self._as_option(self._without_givens(gist_of(str(value))))

    def _without_givens(self, gist: Gist) -> Gist:
        """A sentence may repeat quantities from the problem beside the one number that is its answer."""
        if gist.value or len(gist.text.split()) < SHORTEST_SENTENCE:
            return gist
        rest = COUNTED.sub(lambda found: found[2] if found.groups() in self._givens else found[0], gist.text)
        value = gist_of(rest).value
        return gist._replace(value=value, is_long=False) if value else gist

    @cached_property
    def _givens(self) -> set[tuple[str, ...]]:
        return {pair for text in self._inputs.values() if isinstance(text, str) for pair in COUNTED.findall(text)}

    def _as_option(self, gist: Gist) -> Gist:
        """An answer that gives the text of just one of the problem's options stands for its letter."""
        options = self._options.items()
        exact = [letter for letter, option in options if option.normal_form == gist.normal_form]
        # "E. coli" is an option's text, and not the letter E.
        if gist.value and gist.value.core in self._options and not (exact and any(gist.value.details)):
            return gist
        letters = exact or [letter for letter, option in options if option.matches(gist)]
        return gist._replace(value=Value(letters[0]), is_long=False) if len(letters) == 1 else gist


def _options_in(name: str, value: Any) -> list[tuple[str, str]]:
    """Each option's letter and text."""
    if name in OPTION_INPUTS:
        with suppress(ValueError, RecursionError):
            value = json.loads(value) if isinstance(value, str) else value
        if isinstance(value, list):
            texts = list(map(str, value))
            letters, own = ascii_uppercase[: len(texts)], LISTED_OPTION.findall("\n".join(texts))
            return own if [letter for letter, _ in own] == list(letters) else list(zip(letters, texts, strict=False))
    return LISTED_OPTION.findall(value) if isinstance(value, str) else []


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
