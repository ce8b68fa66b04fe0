"""Give each run of a user's module a copy of its own, which brings the run's DSPy context to any thread."""

import copy
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, wraps
from types import MethodType
from typing import Any, Self

import dspy

from dspy_thoughts.lm.dspy_internals import context_overrides

# The DSPy setting that holds the `ClientAdapter` of the call in hand.
CALL = "thoughts_call"
BINDING = "_thoughts_binding"
# A longer collection is taken for data, and is shared.
MAX_COPIED_ITEMS = 1000


class Binding:
    """Shallow copies of a module, its sub-modules, models and tools. Each enters this context when it is called."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self.overrides: dict[str, Any] = context_overrides() | {"lm": self.bind(dspy.settings.lm)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def original(self, bound: Any) -> Any:
        return self._originals.get(id(bound), bound)

    def bind(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, dspy.Module):
            return self._bind_module(value)
        if isinstance(value, dspy.BaseLM | dspy.Tool):
            bound = self._remember(value, copy.copy(value))
            if isinstance(value, dspy.Tool):
                vars(bound)["func"] = self.bind(value.func)
            vars(bound)[BINDING] = self
            return bound
        if isinstance(value, MethodType) and isinstance(value.__self__, dspy.Module):
            return MethodType(_in_context(value.__func__), self.bind(value.__self__))
        if type(value) in (list, tuple, set, dict) and len(value) <= MAX_COPIED_ITEMS:
            return self._bind_items(value)
        return value

    def _bind_module(self, module: dspy.Module) -> dspy.Module:
        bound = self._remember(module, object.__new__(type(module)))
        # A predictor or a search keeps nothing from a call, so its attributes can be shared.
        is_stateless = type(module) is dspy.Predict or type(module).__module__.startswith("dspy_thoughts.")
        for name, value in vars(module).items():
            is_shared = is_stateless or name in ("history", "callbacks")
            vars(bound)[name] = value if is_shared else self.bind(value)
        kind: Any = type(module)
        for name, method in _methods_of(kind).items():
            vars(bound).setdefault(name, MethodType(method, bound))
        vars(bound)[BINDING] = self
        return bound

    def _bind_items(self, items: Any) -> Any:
        if isinstance(items, set):
            return set(items)
        if isinstance(items, tuple):
            return tuple(map(self.bind, items))
        bound = self._remember(items, items.copy())
        for key in items if isinstance(items, dict) else range(len(items)):
            bound[key] = self.bind(items[key])
        return bound

    def _remember(self, original: Any, bound: Any) -> Any:
        self._copies[id(original)], self._originals[id(bound)] = bound, original
        return bound


def bound_context(owner: Any) -> AbstractContextManager[Any]:
    """Enter the context of the run that the object is bound to, in a thread that has none."""
    binding = vars(owner).get(BINDING)
    return dspy.context(**binding.overrides) if binding and not dspy.settings.get(CALL) else nullcontext()


@lru_cache(maxsize=256)
def _methods_of(kind: type) -> dict[str, Callable[..., Any]]:
    """Return `forward`, `aforward` and the user's own methods, each made to enter its object's context."""
    methods: dict[str, Callable[..., Any]] = {}
    for base in reversed(kind.__mro__):
        is_users = not base.__module__.startswith(("dspy.", "dspy_thoughts."))
        for name, member in vars(base).items():
            is_wanted = name in ("forward", "aforward") or (is_users and not name.startswith("__"))
            methods.pop(name, None)
            if is_wanted and inspect.isfunction(member):
                methods[name] = _in_context(member)
    return methods


def _in_context(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with bound_context(self):
            return method(self, *args, **kwargs)

    @wraps(method)
    async def acall(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with bound_context(self):
            return await method(self, *args, **kwargs)

    return acall if inspect.iscoroutinefunction(method) else call
