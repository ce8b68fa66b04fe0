"""What makes two tunings the same one, so that one may go on from the other and nothing else is mixed in."""

import inspect
import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from dspy_thoughts.data.examples import data_digest, digest
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.lm.local import MAX_TOKENS, PREFIX, without_precision
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in, title_of, without_models
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.signatures.derive import goal_of

logger = logging.getLogger(__name__)

FORMAT = 1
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


def identify(
    student: dspy.Module, data: Splits, states: Sequence[LabelledState], metric: Any, options: Any
) -> dict[str, Any]:
    """A digest of each thing that results depend on. The number of trials and the cap are not among them."""
    bare = without_models(student)
    parts_of = [part for _, part in bare.named_sub_modules()]
    searches = [part for part in parts_of if isinstance(part, SearchModule)]
    state = to_jsonable_python(bare.dump_state(), fallback=str)
    code = [_describe(part) for part in parts_of if _is_users(type(part))]
    parts = {
        "data": [data_digest(examples) for examples in data],
        "labelled states": [state.model_dump() for state in states],
        "task": [[_describe(search.task), search.signature.dump_state()] for search in searches],
        "program": [code, type(student).__name__, _as_chosen(state, searches)],
        "model": [_describe(models_in(student)), type(ModelClient(Settings()).adapter).__name__],
        "metric": _describe(metric),
        "options": _describe(options),
    }
    digests = {name: digest(_without_lines(part)) for name, part in parts.items()}
    earlier = digests | {name: digest(_before_precisions(parts[name])) for name in ("model", "metric", "options")}
    earlier["task"] = digest(parts["task"])
    earlier["program"] = digest(_before_goals(parts["program"], searches))
    return {"format": FORMAT, "title": title_of(student), "digests": digests, "as_first_released": earlier}


def open_store(url: str | None, study: str | None, heartbeat: int, identity: dict[str, Any]) -> Store:
    """Of the study that is named, or else of the one that is named after this identity."""
    store = Store(url, study or _default_name(identity["title"], identity["digests"]), heartbeat)
    earlier = _default_name(identity["title"], identity["as_first_released"])
    stored = None if study or store.count("identity") else store.result_in(earlier, "identity")
    if not stored or _changes(stored, identity):
        return store
    store.close()
    return Store(url, earlier, heartbeat)


def _default_name(title: str, digests: dict[str, str]) -> str:
    return re.sub(r"\W+", "-", title).lower()[:60] + "-" + digest(digests)[:8]


class _LineNumber(int):
    """Where a class begins in its file, which Python holds from 3.13 on. The first release's digests include it."""


def _without_lines(described: Any) -> Any:
    match described:
        case list():
            return [_without_lines(item) for item in described if not isinstance(item, _LineNumber)]
        case dict():
            return {name: _without_lines(item) for name, item in described.items()}
    return described


def _before_precisions(described: Any) -> Any:
    """With each local model as the release described it that had one precision, and a default limit of 256 tokens."""
    match described:
        case [str(model), [temperature, limit, *others]] if model.startswith(PREFIX):
            return [without_precision(model), [temperature, 256 if limit == MAX_TOKENS else limit, *others]]
        case list():
            return list(map(_before_precisions, described))
        case dict():
            return {name: _before_precisions(item) for name, item in described.items()}
    return described


def _before_goals(described: Any, searches: list[SearchModule]) -> Any:
    """With each role's prompt as the first release wrote it, in which all began with DSPy's default instruction."""
    text = json.dumps(described)
    for signature in (search.signature for search in searches):
        text = text.replace(json.dumps(goal_of(signature))[1:-1], json.dumps(signature.instructions)[1:-1])
    return json.loads(text)


def join(store: Store, identity: dict[str, Any]) -> None:
    """Refuse a study that was begun with anything else, and say what is and is not being continued."""
    is_new = not store.count("identity")
    stored = store.once("identity", dict[str, Any], lambda: identity)
    if stored["format"] > FORMAT:
        raise ValueError(f"The study {store.study} has format {stored['format']}. Upgrade dspy-thoughts.")
    if changed := _changes(stored, identity):
        raise ValueError(f"The study {store.study} was begun with another {changed}. Give this one a new name.")
    if not is_new:
        spent = "{calls:,.0f} calls and {tokens:,.0f} tokens".format(**store.account())
        logger.warning("Going on with the study %s, which has spent %s.", store.study, spent)
        return
    for name, other in store.others("identity", unless="report/").items():
        if other["title"] == identity["title"] and (changed := _changes(other, identity)):
            logger.warning("The unfinished study %s has another %s, so this one starts afresh.", name, changed)


def _as_chosen(state: dict[str, Any], searches: list[SearchModule]) -> list[Any]:
    """Settings at their defaults are left out, so that a version which adds one still knows an older study.

    So is concurrency, which changes no result, and is what one lowers before going on.
    """

    def prompts(part: dict[str, Any]) -> dict[str, Any]:
        own = {name: item for name, item in part.items() if name.rpartition(".")[2] != "tuning"}
        return {
            name: [item["signature"], item["demos"]] if "demos" in item else prompts(item)
            for name, item in own.items()
            if isinstance(item, dict)
        }

    tunings = [search.tuning.dump_state() for search in searches]
    for tuning, search in zip(tunings, searches, strict=True):
        tuning["settings"] = search.settings.model_dump(exclude_defaults=True, exclude={"concurrency"})
    return [prompts(state), tunings]


def _changes(stored: dict[str, Any], identity: dict[str, Any]) -> str:
    own = identity["digests" if "as_first_released" in stored else "as_first_released"]
    if stored["digests"] == identity["digests"]:
        return ""
    names = [name for name, value in own.items() if stored["digests"].get(name) != value]
    return " and ".join(
        {"data": "data set", "labelled states": "states file", "options": "set of options"}.get(n, n) for n in names
    )


def _describe(value: Any, depth: int = 3) -> Any:
    """Plain data that is the same in every process. The user's code goes by its source, and a library's by name."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dspy.BaseLM):
        return [value.model, [value.kwargs.get(name) for name in MODEL_OPTIONS]]
    if isinstance(value, dict):
        return {str(key): _describe(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item, depth) for item in value]
    if inspect.isclass(value):
        members = [pair for cls in value.__mro__ if _is_users(cls) for pair in vars(cls).items()]
        methods = [_LineNumber(item) if name == "__firstlineno__" else item for name, item in members]
        return [value.__qualname__, [_constant(item, depth) for item in methods]]
    if inspect.isfunction(value := getattr(value, "__func__", value)):
        return _function(value, depth) if _is_users(value) else value.__qualname__
    held = {**getattr(value, "__dict__", {}), **getattr(value, "keywords", {}), "func": getattr(value, "func", None)}
    return [_describe(type(value), depth), {name: _constant(item, depth) for name, item in held.items()}]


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
    """Lists and other objects are left out, since a counter or a log would make every run a new one."""
    if isinstance(value, staticmethod | classmethod | property):
        value = getattr(value, "__func__", None) or getattr(value, "fget", None)
    stable = isinstance(value, str | int | float | dspy.BaseLM) or inspect.isfunction(value)
    return _describe(value, depth - 1) if stable and depth else None


def _is_users(thing: Any) -> bool:
    return (thing.__module__ or "").partition(".")[0] not in (
        "dspy",
        "dspy_thoughts",
        "builtins",
        "abc",
        "typing",
        "functools",
    )
