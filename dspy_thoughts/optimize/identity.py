"""A study's identity. A tuning resumes a stored study only if their data, program, models and options match."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from dspy_thoughts.data.examples import data_digest, digest
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in, title_of, without_models
from dspy_thoughts.optimize.describe import describe, is_users, without_lines
from dspy_thoughts.optimize.migrations import aliases_for, earlier_parts
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.settings import Settings

logger = logging.getLogger(__name__)

FORMAT = 2
PART_NAMES = {"data": "data set", "labelled states": "states file", "options": "set of options"}


def identify(
    student: dspy.Module, data: Splits, states: Sequence[LabelledState], metric: Any, options: Any
) -> dict[str, Any]:
    """Return a digest of each thing that results depend on. The number of trials and the cap are not among them."""
    bare = without_models(student)
    parts_of = [part for _, part in bare.named_sub_modules()]
    searches = [part for part in parts_of if isinstance(part, SearchModule)]
    state = to_jsonable_python(bare.dump_state(), fallback=str)
    code = [describe(part) for part in parts_of if is_users(type(part))]
    parts = {
        "data": [data_digest(examples) for examples in data],
        "labelled states": [state.model_dump() for state in states],
        "task": [[describe(search.task), search.signature.dump_state()] for search in searches],
        "program": [code, type(student).__name__, _prompts_and_settings(state, searches)],
        "model": [describe(models_in(student)), type(ModelClient(Settings()).adapter).__name__],
        "metric": describe(metric),
        "options": describe(options),
    }
    digests = {name: digest(without_lines(part)) for name, part in parts.items()}
    earlier = [digests | {name: digest(own) for name, own in old.items()} for old in earlier_parts(parts, searches)]
    return {"format": FORMAT, "title": title_of(student), "digests": digests, "aliases": earlier}


def open_store(url: str | None, study: str | None, heartbeat: int, identity: dict[str, Any]) -> Store:
    """Open the store of the study that is named, or else of the one that is named after this identity."""
    store = Store(url, study or _default_name(identity["title"], identity["digests"]), heartbeat)
    for digests in [] if study or store.count("identity") else identity["aliases"]:
        stored = store.result_in(name := _default_name(identity["title"], digests), "identity")
        if stored and not _changes(stored, identity):
            store.close()
            return Store(url, name, heartbeat)
    return store


def _default_name(title: str, digests: dict[str, str]) -> str:
    return re.sub(r"\W+", "-", title).lower()[:60] + "-" + digest(digests)[:8]


def join(store: Store, identity: dict[str, Any]) -> None:
    """Start or resume the study, and log which. Raises ValueError if it was started with a different identity."""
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
    for name, other in store.in_other_studies("identity", unless="report/").items():
        if other["title"] == identity["title"] and (changed := _changes(other, identity)):
            logger.warning("The unfinished study %s has another %s, so this one starts afresh.", name, changed)


def _prompts_and_settings(state: dict[str, Any], searches: list[SearchModule]) -> list[Any]:
    """Return the prompts and non-default settings, so that a release that adds a setting can resume older studies.

    Concurrency is excluded too: it does not affect results, and users often lower it before resuming.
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
    aliases = aliases_for(stored, identity["aliases"]) if stored["format"] < FORMAT else []
    known = identity["digests"], *aliases
    names = min(([name for name in own if stored["digests"].get(name) != own[name]] for own in known), key=len)
    return " and ".join(PART_NAMES.get(name, name) for name in names)
