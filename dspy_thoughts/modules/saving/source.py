"""Describe a user's code and values as plain data that is the same in every process."""

import ast
import dis
import hashlib
import inspect
import json
import linecache
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, UnionType
from typing import Any, get_args, get_origin

import dspy
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from dspy_thoughts.lm.dspy_internals import IGNORED_CACHE_KEYS
from dspy_thoughts.lm.models import server_of
from dspy_thoughts.lm.secrets import SECRET_NAME

FRAMEWORKS = {"dspy", "dspy_thoughts"}
LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# Model options that affect how a request is sent, but not its reply.
TRANSPORT = {*IGNORED_CACHE_KEYS, "headers", "extra_headers", "extra_query", "timeout"}


def digest(value: Any) -> str:
    plain = to_jsonable_python(value, fallback=lambda other: type(other).__name__, bytes_mode="base64")
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def describe_model(lm: dspy.BaseLM) -> list[Any]:
    """Return a model's name and the options that change its replies."""
    options = {
        name: value
        for name, value in lm.kwargs.items()
        if value is not None and name not in TRANSPORT and not SECRET_NAME.search(name.upper())
    }
    return [lm.model, lm.model_type, options]


class Describer:
    """Describes values recursively: user code by its source, and library code by its name.

    Args:
        entry_points: Classes and functions whose packages count as user code, even if they are installed.
    """

    def __init__(self, entry_points: Iterable[Any]) -> None:
        self._packages = set(map(_package, entry_points)) - FRAMEWORKS - sys.stdlib_module_names
        self._seen: dict[int, tuple[Any, str | None]] = {}

    def describe(self, value: Any) -> Any:
        match value:
            case Enum():
                return self.describe(value.value)
            case str() | int() | float() | None:
                return value
            case dict():
                return [[self.describe(key), self.describe(item)] for key, item in value.items()]
            case list() | tuple():
                return [self.describe(item) for item in value]
            case set() | frozenset():
                return sorted((self.describe(item) for item in value), key=str)
            case dspy.BaseLM():
                return [describe_model(value), server_of(value)]
            case dspy.Tool():
                return self.describe([type(value), value.name, value.desc, value.args, value.func])
            case partial():
                return self.describe([value.func, value.args, value.keywords])
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case property():
                return self.describe(value.fget)
        return self._digest_of(value)

    def attributes(self, value: Any, skipped: Collection[str] = ()) -> Any:
        """Describe an object's attributes. DSPy modules are skipped, since the caller describes each of those."""
        held = {name: item for name, item in getattr(value, "__dict__", {}).items() if name not in skipped}
        return {name: self.describe(item) for name, item in held.items() if _is_relevant(name, item)}

    def is_users(self, thing: Any) -> bool:
        if (package := _package(thing)) in FRAMEWORKS or package in sys.builtin_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._packages or not file.startswith(LIBRARY_FOLDERS)

    def _digest_of(self, value: Any) -> str | None:
        """Return the value's digest, memoized. A circular reference is described as None."""
        if isinstance(value, dspy.Module | ModuleType):
            return None
        if id(value) not in self._seen:
            self._seen[id(value)] = value, None
            self._seen[id(value)] = value, digest(self._object(value))
        return self._seen[id(value)][1]

    def _object(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if origin := get_origin(value):
            return ["Union" if origin is UnionType else origin.__name__, self.describe(get_args(value))]
        if inspect.isclass(value):
            return self._class(value)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):
            return self.describe(wrapped)
        if self.is_users(type(value)):
            return [self.describe(type(value)), self.attributes(value)]
        if not isinstance(value, Iterator):  # Serializing an iterator would consume it.
            with suppress(PydanticSerializationError, ValueError):
                return to_jsonable_python(value, bytes_mode="base64")
        return type(value).__name__

    def _class(self, cls: Any) -> Any:
        fields = cls.model_fields if issubclass(cls, BaseModel) else {}
        types = {name: [field.annotation, field.default, field.metadata] for name, field in fields.items()}
        if issubclass(cls, dspy.Signature):  # Loading restores a signature's fields, but not its class.
            return self.describe([cls.instructions, types])
        bases = [base for base in cls.__mro__ if self.is_users(base)]
        members = [
            [base.__doc__, self.describe(inspect.get_annotations(base)), self.attributes(base)] for base in bases
        ]
        choices = [member.value for member in cls] if issubclass(cls, Enum) else []
        descriptions = [field.description for field in fields.values()]
        return [cls.__name__, members, self.describe([types, descriptions, choices])]

    def _function(self, function: FunctionType) -> Any:
        # A closure's list or dict is left out, since it may be a log or a cache that each call changes.
        closure = {name: value for name, value in _closure(function) if not isinstance(value, list | dict | set)}
        if not self.is_users(function):
            wrapped = [value for value in closure.values() if isinstance(value, FunctionType | MethodType | partial)]
            return [function.__name__, self.describe(wrapped)]
        codes = list(_codes(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        used = self._globals(function.__globals__, loaded, {name for code in codes for name in code.co_names})
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [_source(function), self.describe([defaults, closure]), used]

    def _globals(self, namespace: dict[str, Any], names: set[str], attributes: set[str]) -> Any:
        """Describe the named globals. For a global that is a user's Python module, describe the named attributes."""
        found = {}
        for name in sorted(namespace.keys() & names - {"__name__", "__file__"}):
            value = namespace[name]
            if isinstance(value, ModuleType):
                if self.is_users(value):
                    found[name] = self._globals(vars(value), attributes, attributes - {name})
            elif isinstance(value, list | dict | set):
                found[name] = _assignments(namespace.get("__file__", ""), name) or self.describe(value)
            else:
                found[name] = self.describe(value)
        return found


def _is_relevant(name: str, value: Any) -> bool:
    """Exclude dunder attributes other than methods, and private containers, which may be logs or caches."""
    if name.startswith("__"):
        return isinstance(value, FunctionType)
    return not (name.startswith("_") and isinstance(value, list | dict | set))


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return (name or "builtins").partition(".")[0]


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents


def _codes(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of the comprehensions and functions within it."""
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _codes(inner)


def _source(function: FunctionType) -> Any:
    with suppress(OSError):
        return inspect.getsource(function.__code__)
    return [
        [code.co_code.hex(), code.co_names, [repr(value) for value in code.co_consts if not inspect.iscode(value)]]
        for code in _codes(function.__code__)
    ]


def _assignments(file: str, name: str) -> list[str]:
    """Return the statements that assign a global. They stand for a container, whose contents may have changed."""
    linecache.checkcache(file)
    statements = ast.parse("".join(linecache.getlines(file))).body
    return [
        ast.unparse(statement)
        for statement in statements
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
        and any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(statement))
    ]
