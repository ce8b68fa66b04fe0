"""A model as a file may name it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import dspy
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError, field_validator

from dspy_thoughts.lm.local import PREFIX, is_local, local_lm_named
from dspy_thoughts.lm.models import is_private, make_lm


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

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the options that a file may hold."""
        given = {name: value for name, value in options.items() if value is not None}
        try:
            cls.model_validate(given)
        except ValidationError as error:
            return {name: given[name] for name in given if all(name != fault["loc"][0] for fault in error.errors())}
        return given


class ModelName(BaseModel):
    """A model as it is saved: no key, header or address."""

    model: str
    own_server: bool = False
    model_type: Literal["auto", "chat", "text", "responses"] = Field("auto", exclude_if=lambda kind: kind == "auto")
    options: dict[str, Any] = Field({}, exclude_if=lambda options: not options)

    @field_validator("options")
    @classmethod
    def _only_sampling(cls, options: dict[str, Any]) -> dict[str, Any]:
        return SamplingOptions.model_validate(options).model_dump(exclude_none=True)

    @classmethod
    def of(cls, lm: dspy.BaseLM) -> "ModelName":
        options = SamplingOptions.among(lm.kwargs)
        return cls(model=lm.model, own_server=is_private(lm), model_type=lm.model_type, options=options)

    def connect(self, api_base: str | None = None) -> dspy.LM:
        if self.own_server and not api_base:
            raise ValueError(
                f"The program was made with {self.model} on a server whose address is not saved. "
                "Give that server again, with lm= or --api-base."
            )
        if "://" in self.model:  # Some of litellm's providers take their address from the model's name.
            raise ValueError("The saved model's name holds an address, which is never used. Give lm= or --model.")
        if self.model.startswith(PREFIX):
            lm = local_lm_named(self.model, "float32")
        else:
            lm = make_lm(self.model, api_base if self.own_server else None)
        lm.model_type, lm.kwargs = self.model_type, lm.kwargs | self.options
        return lm

    def check_stand_in(self, configured: dspy.BaseLM) -> None:
        if self.own_server and not (is_private(configured) or is_local(configured)):
            raise ValueError(
                f"The program was made with {self.model} on a server of your own, and DSPy is configured with the "
                f"public {configured.model}. To send its inputs there, give that as lm= or --model."
            )


def connect_all(
    names: Sequence[ModelName], api_base: str | None, known: Sequence[dspy.BaseLM] = ()
) -> list[dspy.BaseLM]:
    """Each is connected once, and not at all if it is among those that are `known`."""
    found = {ModelName.of(lm).model_dump_json(): lm for lm in reversed(known)}
    for name in names:
        if (key := name.model_dump_json()) not in found:
            found[key] = next((lm for lm in known if lm.model == name.model), None) or name.connect(api_base)
    return [found[name.model_dump_json()] for name in names]
