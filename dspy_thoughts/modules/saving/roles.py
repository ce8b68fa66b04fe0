"""What a file may set on a role. DSPy makes an attribute of every key that it finds, request options included."""

from collections.abc import Mapping
from typing import Any

import dspy
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from dspy_thoughts.search.settings import first_fault

# What DSPy writes for a pinned model besides its sampling options, and what it leaves out on loading.
MODEL_KEYS = {"model", "model_type", "cache", "num_retries", "engine", "async_engine", "use_developer_role", "timeout"}
MODEL_KEYS |= {"_dspy_lm_class", "finetuning_model", "launch_kwargs", "train_kwargs", "prompt_cache"}
MODEL_KEYS |= {"api_base", "base_url", "model_list"}


class SamplingOptions(BaseModel):
    """None of them says where a request goes, or what goes with it."""

    model_config = ConfigDict(extra="forbid", strict=True)

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    thinking_tokens: NonNegativeInt | None = None
    reasoning_effort: str | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    rollout_id: int | None = None
    n: PositiveInt | None = None
    logprobs: bool | None = None
    top_logprobs: NonNegativeInt | None = None


class SavedSignature(BaseModel):
    instructions: str
    fields: list[dict[str, str]]


class SavedPrompt(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    signature: SavedSignature
    demos: list[dict[str, Any] | dspy.Example] = []
    traces: list[Any] = []
    train: list[Any] = []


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
