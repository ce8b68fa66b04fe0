"""Convert what earlier releases stored, as it is opened."""

import re
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.lm.local import PREFIX
from dspy_thoughts.lm.names import SamplingOptions
from dspy_thoughts.runtime.tools import DeferredTool, read_only
from dspy_thoughts.search.settings import Settings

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
