"""Copy programs without copying what they only use: models, retrievers, connections and tools."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import dspy
from dspy.predict.parameter import Parameter

from dspy_thoughts.modules.tuning import Tuning

Program = TypeVar("Program", bound=dspy.Module)


def copy_of(module: Program, replacements: Mapping[int, Any] | None = None) -> Program:
    """A copy of the modules and their prompts, which shares all else that they hold."""
    return copy.deepcopy(module, {**shared_by_copies(module), **(replacements or {})})


def shared_by_copies(module: dspy.Module) -> dict[int, Any]:
    """A memo for `copy.deepcopy`. A plain list, dict or set is copied, and its items are shared."""
    memo: dict[int, Any] = {}
    for _, part in module.named_sub_modules():
        is_users = isinstance(part, dspy.ReAct) or not type(part).__module__.startswith(("dspy.", "dspy_thoughts."))
        for name, value in vars(part).items():
            if isinstance(value, dspy.BaseLM):
                memo[id(value)] = value
            elif isinstance(value, Tuning):
                memo |= {id(lm): lm for lm in value.models}
            elif (is_users or name == "tools") and name not in ("history", "task") and _is_plain(value):
                memo[id(value)] = copy.copy(value) if type(value) in (list, dict, set) else value
    return memo


def _is_plain(value: Any) -> bool:
    """Whether it is no module, holds none, and is no method of one."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return not isinstance(getattr(value, "__self__", value), dspy.Module | Parameter)
