"""A model as a file may name it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import dspy
from dspy.lm15 import Request, Response
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
)

from dspy_thoughts.lm.local import PREFIX, is_local, local_lm_named, lora_of
from dspy_thoughts.lm.lora import Lora
from dspy_thoughts.lm.models import given_price, is_private, list_price, make_lm, set_price

NO_ADDRESS = (
    "The program was made with {} on a server whose address is not saved. Give that server again, with lm= or "
    "--api-base. In a pipeline, set it on the role."
)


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
        """Return those of the options that a file may hold."""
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
    price: tuple[NonNegativeFloat, NonNegativeFloat] | None = Field(None, exclude_if=lambda price: price is None)
    """In dollars a million prompt and reply tokens, where the user gave one."""
    lora: Lora | None = Field(None, exclude_if=lambda lora: lora is None)
    """The adapter of a fine-tuned local model."""

    @field_validator("options")
    @classmethod
    def _only_sampling(cls, options: dict[str, Any]) -> dict[str, Any]:
        return SamplingOptions.model_validate(options).model_dump(exclude_none=True)

    @classmethod
    def of(cls, lm: dspy.BaseLM) -> "ModelName":
        if isinstance(lm, UnconnectedLM):
            return lm.saved
        options = SamplingOptions.among(lm.kwargs)
        return cls(
            model=lm.model,
            own_server=is_private(lm),
            model_type=lm.model_type,
            options=options,
            price=given_price(lm.model),
            lora=lora_of(lm),
        )

    def restore_price(self) -> None:
        """A file cannot change a price that is listed or set already, since caps in dollars rest on those."""
        if self.price and not (given_price(self.model) or list_price(self.model)):
            set_price(self.model, prompt=self.price[0], reply=self.price[1])

    def connect(self, api_base: str | None = None) -> dspy.LM:
        if self.own_server and not api_base:
            raise ValueError(NO_ADDRESS.format(self.model))
        if "://" in self.model:  # Some of litellm's providers take their address from the model's name.
            raise ValueError("The saved model's name holds an address, which is never used. Give lm= or --model.")
        if self.model.startswith(PREFIX):
            lm = local_lm_named(self.model, "float32", self.lora)
        else:
            lm = make_lm(self.model, api_base if self.own_server else None)
        self.restore_price()
        lm.model_type, lm.kwargs = self.model_type, lm.kwargs | self.options
        return lm

    def restore(self, current: dspy.BaseLM | None = None) -> dspy.BaseLM:
        """Return the model, with the key and address of the one that is there already if that can be the same.

        A private server's model never becomes a public one. With no address, it raises when it is called.
        """
        if current and current.model == self.model and (is_private(current) or not self.own_server):
            return current if ModelName.of(current).options == self.options else current.copy(**self.options)
        if not self.own_server:
            return self.connect()
        return current if current and (is_private(current) or is_local(current)) else UnconnectedLM(self)

    def check_stand_in(self, configured: dspy.BaseLM) -> None:
        if self.own_server and not (is_private(configured) or is_local(configured)):
            raise ValueError(
                f"The program was made with {self.model} on a server of your own, and DSPy is configured with the "
                f"public {configured.model}. To send its inputs there, give that as lm= or --model."
            )


class UnconnectedLM(dspy.LM):
    """Stands for a model that is known only by its saved name. It pickles as that name."""

    def __init__(self, saved: ModelName) -> None:
        super().__init__(saved.model, engine=_NoAddress(), cache=False, num_retries=0)
        self.saved = saved

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_model, (self.saved.model_dump(),)


class _NoAddress:
    def complete(self, request: Request) -> Response:
        raise ValueError(NO_ADDRESS.format(request.model))


def restore_model(saved: dict[str, Any]) -> dspy.BaseLM:
    """Restore a saved model. Pickles name this function."""
    return ModelName(**saved).restore()


def for_each_model(names: Sequence[ModelName], connect: Callable[[ModelName], dspy.BaseLM]) -> list[dspy.BaseLM]:
    """Connect each model once, though it may stand several times."""
    distinct = {name.model_dump_json(): name for name in names}
    connected = {key: connect(name) for key, name in distinct.items()}
    return [connected[name.model_dump_json()] for name in names]
