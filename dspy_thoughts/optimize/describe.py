"""Describe a model, an option or a user's code as plain data that is the same in every process."""

import inspect
from contextlib import suppress
from typing import Any

import dspy

# The keywords of a model that change its replies. The others may hold a secret, and may differ between workers.
MODEL_OPTIONS = (
    "temperature",
    "max_tokens",
    "max_completion_tokens",
    "top_p",
    "seed",
    "rollout_id",
    "reasoning_effort",
)
LIBRARIES = ("dspy", "dspy_thoughts", "builtins", "abc", "typing", "functools")


class LineNumber(int):
    """A class's `__firstlineno__` (Python 3.13 and later). It is excluded from digests."""


def describe(value: Any, depth: int = 3) -> Any:
    """Describe user code by its source, and library code by its name."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dspy.BaseLM):
        return [value.model, [value.kwargs.get(name) for name in MODEL_OPTIONS]]
    if isinstance(value, dict):
        return {str(key): describe(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item, depth) for item in value]
    if inspect.isclass(value):
        members = [pair for cls in value.__mro__ if is_users(cls) for pair in vars(cls).items()]
        methods = [LineNumber(item) if name == "__firstlineno__" else item for name, item in members]
        return [value.__qualname__, [_constant(item, depth) for item in methods]]
    if inspect.isfunction(value := getattr(value, "__func__", value)):
        return _function(value, depth) if is_users(value) else value.__qualname__
    held = {**getattr(value, "__dict__", {}), **getattr(value, "keywords", {}), "func": getattr(value, "func", None)}
    return [describe(type(value), depth), {name: _constant(item, depth) for name, item in held.items()}]


def _function(function: Any, depth: int) -> Any:
    codes = [function.__code__]
    for code in codes:  # Comprehensions and lambdas have code of their own.
        codes += filter(inspect.iscode, code.co_consts)
    source: Any = [[code.co_code.hex(), code.co_names, [_constant(c, 1) for c in code.co_consts]] for code in codes]
    with suppress(OSError):
        source = inspect.getsource(function)
    named = {name: function.__globals__.get(name) for code in codes for name in code.co_names}
    used = {**named, **inspect.getclosurevars(function).nonlocals}
    used |= {f"default {n}": default for n, default in enumerate(function.__defaults__ or ())}
    return [source, {str(name): found for name, item in used.items() if (found := _constant(item, depth)) is not None}]


def _constant(value: Any, depth: int) -> Any:
    """Describe only scalars, models and functions. Mutable state, such as a log, would change the digest each run."""
    if isinstance(value, staticmethod | classmethod | property):
        value = getattr(value, "__func__", None) or getattr(value, "fget", None)
    stable = isinstance(value, str | int | float | dspy.BaseLM) or inspect.isfunction(value)
    return describe(value, depth - 1) if stable and depth else None


def is_users(thing: Any) -> bool:
    return (thing.__module__ or "").partition(".")[0] not in LIBRARIES


def without_lines(described: Any) -> Any:
    match described:
        case list():
            return [without_lines(item) for item in described if not isinstance(item, LineNumber)]
        case dict():
            return {name: without_lines(item) for name, item in described.items()}
    return described
