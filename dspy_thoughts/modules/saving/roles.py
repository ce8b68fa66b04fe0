"""Save and load a role's predictors, by an allow-list.

By default, DSPy saves a model's headers and address, omits the `config`, and sets every loaded key as an attribute.
"""

import copy
import warnings
from functools import partial
from typing import Any

import dspy
from pydantic import BaseModel, ConfigDict, ValidationError

from dspy_thoughts.lm.names import ModelName, SamplingOptions
from dspy_thoughts.modules.migrations import is_dspy_model, upgrade_model
from dspy_thoughts.search.settings import first_fault

GUARDED = ("dump_state", "load_state")


class SavedSignature(BaseModel):
    instructions: str
    fields: list[dict[str, str]]


class SavedPrompt(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    signature: SavedSignature
    demos: list[dict[str, Any] | dspy.Example] = []
    traces: list[Any] = []
    train: list[Any] = []


def guard(predictor: dspy.Predict, name: str) -> None:
    """Override the predictor's own state methods, since a pipeline calls them directly and bypasses the search."""
    predictor.dump_state = partial(_dump, predictor, name)
    predictor.load_state = partial(_load, predictor, name)


def _dump(predictor: dspy.Predict, name: str, json_mode: bool = True) -> dict[str, Any]:
    state = prompt_of(predictor, json_mode)
    state["lm"] = predictor.lm and ModelName.of(predictor.lm).model_dump(mode="json")
    if config := SamplingOptions.among(predictor.config):
        state["config"] = config
    if left_out := [key for key, value in predictor.config.items() if key not in config and value is not None]:
        warnings.warn(f"The {name}'s {', '.join(left_out)} cannot be saved. Set it after loading.", stacklevel=1)
    return state


def _load(
    predictor: dspy.Predict, name: str, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False
) -> dspy.Predict:
    load, model, current = partial(type(predictor).load_state, predictor), state.get("lm"), predictor.lm
    if not allow_unsafe_lm_state:
        _check(predictor, name, state)
    elif is_dspy_model(model):
        return load(state, allow_unsafe_lm_state=True)
    try:
        saved = model and ModelName.model_validate(upgrade_model(model))
    except ValidationError as error:
        raise ValueError(f"its {name} has a bad model: {first_fault(error)}") from None
    load(state | {"lm": None})
    predictor.lm = saved.restore(current) if saved else current
    return predictor


def prompt_of(predictor: dspy.Predict, json_mode: bool = True) -> dict[str, Any]:
    bare = copy.copy(predictor)
    bare.lm = None
    return type(predictor).dump_state(bare, json_mode)


def _check(predictor: dspy.Predict, name: str, state: dict[str, Any]) -> None:
    """Refuse a state that would set more on a predictor than its prompt and a fixed list of options."""
    if unknown := sorted(state.keys() - prompt_of(predictor).keys() - {"fields", "config"}):
        raise ValueError(f"its {name} has the key {unknown[0]!r}, which a file may not set.")
    try:
        SavedPrompt.model_validate(state)
    except ValidationError as error:
        raise ValueError(f"its {name} is damaged: {first_fault(error)}") from None
    try:
        SamplingOptions.model_validate(state.get("config", {}))
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] != "extra_forbidden":
            raise ValueError(f"its {name} has a bad option: {first_fault(error)}") from None
        raise ValueError(
            f"its {name} has the option {fault['loc'][0]!r}, and a file may set only these: "
            f"{', '.join(SamplingOptions.model_fields)}."
        ) from None
