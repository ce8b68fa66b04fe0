"""Copy programs without copying what they only use: models, retrievers, connections and tools."""

import copy
from collections.abc import Iterable, Mapping
from functools import partial
from types import MethodType, ModuleType
from typing import Any, TypeVar

import dspy
from dspy.predict.parameter import Parameter

Program = TypeVar("Program", bound=dspy.Module)

# How far an attribute is searched for a way back to a module. A longer collection is taken for data.
DEPTH, MAX_ITEMS = 5, 200


def copy_of(module: Program, replacements: Mapping[int, Any] | None = None) -> Program:
    """Return a copy of the modules and their prompts, which shares all else that they hold."""
    return copy.deepcopy(module, {**shared_by_copies(module), **(replacements or {})})


def deep_copy_attributes(module: Program, memo: dict[int, Any]) -> Program:
    """Do what `copy.deepcopy` would, for a module whose pickled state leaves things out."""
    other = memo[id(module)] = object.__new__(type(module))
    state = dspy.Module.__getstate__(module)
    dspy.Module.__setstate__(other, copy.deepcopy(state, memo))
    return other


def shared_by_copies(module: dspy.Module) -> dict[int, Any]:
    """Make a memo for `copy.deepcopy`. A plain list, dict, set or retriever is copied, and its items shared."""
    memo: dict[int, Any] = {}
    parts = [part for _, part in module.named_sub_modules()]
    own = {id(part) for part in (*parts, *module.predictors())}
    for part in parts:
        is_users = isinstance(part, dspy.ReAct) or not type(part).__module__.startswith(("dspy.", "dspy_thoughts."))
        for name, value in vars(part).items():
            if isinstance(value, dspy.BaseLM):
                memo[id(value)] = value
            elif (is_users or name == "tools") and name not in ("history", "task") and _share(value, own, memo, DEPTH):
                is_copied = type(value) in (list, dict, set) or isinstance(value, Parameter)
                memo[id(value)] = copy.copy(value) if is_copied else value
    return memo


def _share(value: Any, own: set[int], memo: dict[int, Any], depth: int) -> bool:
    """Share the value, unless it leads back to one of the modules, as a tool made of a method does.

    Such a value has to lead to the module's copy, so only its other contents are shared.
    """
    if id(value) in own:
        return False
    held = [_share(item, own, memo, depth - 1) for item in _held_by(value)] if depth else []
    if is_shared := all(held):
        memo.setdefault(id(value), value)
    return is_shared


def _held_by(value: Any) -> Iterable[Any]:
    match value:
        case list() | tuple() | dict():
            items = value.values() if isinstance(value, dict) else value
            return () if len(items) > MAX_ITEMS else items
        case partial():
            return value.func, *value.args, *value.keywords.values()
        case MethodType():
            return [value.__self__]
        case dspy.BaseLM() | dspy.Module() | type() | ModuleType():
            return ()
    return getattr(value, "__dict__", {}).values()
