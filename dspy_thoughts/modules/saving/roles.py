"""What a file may set on a role. DSPy makes an attribute of every key that it finds, request options included."""

import warnings
from collections.abc import Mapping
from typing import Any

import dspy
from pydantic import BaseModel, ConfigDict, ValidationError

from dspy_thoughts.lm.names import SamplingOptions
from dspy_thoughts.search.settings import first_fault

# What DSPy writes for a pinned model besides its sampling options, and what it leaves out on loading.
MODEL_KEYS = {"model", "model_type", "cache", "num_retries", "engine", "async_engine", "use_developer_role", "timeout"}
MODEL_KEYS |= {"_dspy_lm_class", "finetuning_model", "launch_kwargs", "train_kwargs", "prompt_cache"}
MODEL_KEYS |= {"api_base", "base_url", "model_list"}


class SavedSignature(BaseModel):
    instructions: str
    fields: list[dict[str, str]]


class SavedPrompt(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    signature: SavedSignature
    demos: list[dict[str, Any] | dspy.Example] = []
    traces: list[Any] = []
    train: list[Any] = []


def with_configs(program: dspy.Module, state: dict[str, Any]) -> dict[str, Any]:
    """The state with each role's sampling options, which DSPy loads but does not save."""
    for name, role in program.named_predictors():
        if config := SamplingOptions.among(role.config):
            state[name]["config"] = config
        if left_out := [key for key, value in role.config.items() if key not in config and value is not None]:
            warnings.warn(f"The {name}'s {', '.join(left_out)} cannot be saved. Set it after loading.", stacklevel=1)
    return state


def check_roles(program: dspy.Module, state: Mapping[str, Any]) -> None:
    """Refuse a state that would set more on a predictor than its prompt and a fixed list of options."""
    for name, role in program.named_predictors():
        part, own = state[name], role.deepcopy()
        own.lm = None
        if unknown := sorted(part.keys() - own.dump_state().keys() - {"fields", "config"}):
            raise ValueError(f"its {name} has the key {unknown[0]!r}, which a file may not set.")
        try:
            SavedPrompt.model_validate(part)
        except ValidationError as error:
            raise ValueError(f"its {name} is damaged: {first_fault(error)}") from None
        model = part.get("lm") or {}
        if "://" in str(model.get("model")):
            raise ValueError(f"the name of its {name}'s model holds an address, which is never used.")
        for options in part.get("config", {}), {key: model[key] for key in model.keys() - MODEL_KEYS}:
            try:
                SamplingOptions.model_validate(options)
            except ValidationError as error:
                if (fault := error.errors()[0])["type"] != "extra_forbidden":
                    raise ValueError(f"its {name} has a bad option: {first_fault(error)}") from None
                raise ValueError(
                    f"its {name} has the option {fault['loc'][0]!r}, and a file may set only these: "
                    f"{', '.join(SamplingOptions.model_fields)}."
                ) from None
