"""Which answers are equal, for votes and for the default metric. `docs/reference.md` lists the rules."""

import re
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from functools import cached_property
from numbers import Number
from typing import Any

from pydantic import BaseModel

from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.markup import strip_markup
from dspy_thoughts.parsing.options import Option
from dspy_thoughts.parsing.restatement import Unread
from dspy_thoughts.search.tasks import Task, Values, defines
from dspy_thoughts.selection.doubts import doubt_about, with_restatement
from dspy_thoughts.selection.normalize import Normalized, normalize


class Equality:
    """Compares answers to one problem: by the task's `answer_key` if it has one, and else field by field."""

    def __init__(self, task: Task, inputs: Values) -> None:
        self._task, self._inputs, self._by_task = task, inputs, defines(task, "answer_key")
        self._context = Context(inputs)

    def key(self, outputs: Values) -> Any:
        """Return what `same` compares, or None for an answer that abstains."""
        if self._by_task:
            return self._task.answer_key(self._inputs, outputs)
        return {name: self._key(value) for name, value in outputs.items() if name != "reasoning" or len(outputs) == 1}

    def same(self, a: Any, b: Any) -> bool:
        return a is not None and a == b if self._by_task else _same(a, b)

    def same_vote(self, a: Any, b: Any) -> bool:
        """Compare as `same` does, but pass over a long text, such as an explanation, beside shorter outputs."""
        if not self._by_task and (short := [name for name in a if not (_is_long(a[name]) and _is_long(b[name]))]):
            return all(_same(a[name], b[name]) for name in short)
        return self.same(a, b)

    def is_free_text(self, key: Any) -> bool:
        return not self._by_task and all(map(_is_long, key.values()))

    def doubts(self, key: Any, rivals: Sequence[Any]) -> list[Unread]:
        """Return the texts of an answer that might equal a rival's, if a model restated them."""
        found = []
        for name, own in {}.items() if self._by_task else key.items():
            others = [rival[name] for rival in rivals if isinstance(rival.get(name), Normalized)]
            if len(key) > 1 and _is_long(own):  # Explanations beside the answer are not compared in a vote.
                others = [other for other in others if not other.is_long]
            if isinstance(own, Normalized) and (doubt := doubt_about(name, own, others, self._context)):
                found.append(doubt)
        return found

    def restated(self, key: Any, doubts: Sequence[Unread], values: Sequence[str | None]) -> Any:
        """Return the key with the model's restatements of its doubtful texts."""
        pairs = [(doubt, value) for doubt, value in zip(doubts, values, strict=True) if value]
        return key | {own.field: with_restatement(key[own.field], own, value, self._context) for own, value in pairs}

    def _key(self, value: Any) -> Any:
        if isinstance(value, BaseModel | Enum):
            return self._key(value.value if isinstance(value, Enum) else value.model_dump())
        if isinstance(value, Mapping):
            return {name: self._key(item) for name, item in value.items()}
        if isinstance(value, list | tuple | Set):
            return (tuple if isinstance(value, Set) else list)(map(self._key, value))
        if value is None:
            return None
        answer = self._as_option(normalize(str(value), self._context))
        return answer.as_amount() if isinstance(value, Number) else answer

    @cached_property
    def _options(self) -> dict[str, Normalized]:
        return {letter: normalize(text, self._context) for letter, text in self._context.options.items()}

    def _as_option(self, answer: Normalized) -> Normalized:
        """An answer that gives the text of just one of the problem's options stands for its letter."""
        if isinstance(answer.value, Option) and answer.value.letter in self._options:
            return answer
        letters = [letter for letter, option in self._options.items() if option.form == answer.form]
        letters = letters or [letter for letter, option in self._options.items() if option.matches(answer)]
        return answer._replace(value=Option(letters[0]), is_long=False) if len(letters) == 1 else answer


def is_near_miss(gold: Any, reply: Any) -> bool:
    """Return whether a reply that is not equal to the gold answer contains it, or is contained in it."""
    if gold is None or reply is None or isinstance(reply, int | float | list | set | dict):
        return False
    shorter, longer = sorted(map(_bare_words, (gold, reply)), key=len)
    return bool(shorter) and f" {shorter} " in f" {longer} "


def _bare_words(answer: Any) -> str:
    text = strip_markup(str(answer)).casefold().replace(",", "")
    return " ".join(re.findall(r"\d+(?:\.\d+)?|\w+", text))


def _same(a: Any, b: Any) -> bool:
    """Compare two keys. A list keeps its order, and a tuple stands for a set."""
    if isinstance(a, Normalized) or isinstance(b, Normalized):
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
    return isinstance(key, Normalized) and key.is_long
