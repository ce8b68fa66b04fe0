"""Convert what earlier releases stored, as it is opened."""

import json
import re
from collections.abc import Sequence
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.lm.local import MAX_TOKENS, PREFIX, without_precision
from dspy_thoughts.lm.names import SamplingOptions
from dspy_thoughts.runtime.tools import DeferredTool, read_only
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.signatures.derive import Signature, goal_of

ADDRESS_KEY = re.compile("base|url|endpoint|model_list")


def upgrade_program(state: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, the roles' own models stood in the manifest."""
    manifest = state.get("metadata", {}).get("dspy_thoughts", {})
    pinned = manifest.get("role_models", {})
    return state | {name: state[name] | {"lm": model} for name, model in pinned.items()}


def upgrade_settings(settings: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """Up to format 3, a program held the settings of every strategy, and a tree asked for proposals only once."""
    return kind.applicable({"max_asks": 1} | settings if "strategy" in settings else settings)


def is_dspy_model(model: Any) -> bool:
    """Return whether a role's model is in DSPy's form, as it was in a pipeline's file."""
    return isinstance(model, dict) and "own_server" not in model


def upgrade_model(model: Any) -> Any:
    if not is_dspy_model(model):
        return model
    has_address = any(value and ADDRESS_KEY.search(key) for key, value in model.items())
    has_engine = isinstance(model.get("engine"), dict) and not str(model.get("model")).startswith(PREFIX)
    kept = {key: model[key] for key in ("model", "model_type") if key in model}
    return kept | {"own_server": has_address or has_engine, "options": SamplingOptions.among(model)}


def upgrade_pickle(attributes: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """A search was pickled as its attributes. Any tool that was not deferred was called on every branch."""
    tuning = attributes["tuning"]
    tuning.lm = attributes.pop("lm")
    tuning.cheap_evaluator = vars(tuning).pop("screen", None)
    tuning.settings = kind.of(upgrade_settings(vars(tuning.settings), kind))
    _add_new_fields([tuning.cheap_evaluator, attributes.get("report")])
    if "tools" in attributes:
        attributes["tools"] = tuple(map(_marked, attributes["tools"]))
    for role in [value for value in attributes.values() if isinstance(value, dspy.Module)]:
        for _, agent in role.named_sub_modules(dspy.ReAct):
            agent.tools = {name: _marked(tool) for name, tool in agent.tools.items()}
    return attributes | {"_signatures": {}}


class LineNumber(int):
    """Where a class begins in its file, which Python holds from 3.13 on. The first release's digests include it."""


def first_release_parts(parts: dict[str, Any], signatures: Sequence[Signature]) -> dict[str, Any]:
    """Return the parts of a study's identity that the first release described differently, as it described them.

    A stored digest cannot be converted, so an old study is recognised by these.
    """
    program = json.dumps(parts["program"])
    for signature in signatures:  # Each role's prompt began with DSPy's default instruction.
        program = program.replace(json.dumps(goal_of(signature))[1:-1], json.dumps(signature.instructions)[1:-1])
    models = {name: _before_precisions(parts[name]) for name in ("model", "metric", "options")}
    return models | {"task": parts["task"], "program": json.loads(program)}


def _before_precisions(described: Any) -> Any:
    """Describe each local model as the first release did: with one precision, and a default limit of 256 tokens."""
    match described:
        case [str(model), [temperature, limit, *others]] if model.startswith(PREFIX):
            return [without_precision(model), [temperature, 256 if limit == MAX_TOKENS else limit, *others]]
        case list():
            return list(map(_before_precisions, described))
        case dict():
            return {name: _before_precisions(item) for name, item in described.items()}
    return described


def _add_new_fields(value: Any) -> None:
    """Give each pydantic model within a value the defaults of the fields that were added since it was pickled."""
    if isinstance(value, BaseModel):
        vars(value).update(vars(value.model_construct(**vars(value))))
        value = vars(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _add_new_fields(item)


def _marked(tool: dspy.Tool) -> dspy.Tool:
    return tool if isinstance(tool, DeferredTool) else read_only(tool)
