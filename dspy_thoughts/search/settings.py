"""The settings of a search. Each method, and each strategy of a tree, has a class with those that apply to it.

`docs/reference.md` explains each setting.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from dspy_thoughts.search.limits import MAX_NESTING

MAX_CONCURRENCY = 1024
MIN_CHUNK_SIZE = 100
# Of the settings that multiply a search's size.
MAX_SIZE = 1000
THINKING = ("thinking", "judge_thinking", "thinking_tokens")

Model = TypeVar("Model", bound=BaseModel)
Axes = Mapping[str, Sequence[Any]]
"""By setting, the values that a study tries."""
Probability = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Rounds = Annotated[int, Field(ge=0, le=MAX_SIZE)]
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]

TEMPERATURES = [0.6, 0.8, 1.0]
SAMPLES, LEADS = range(1, 17), range(2, 7)


class Settings(BaseModel):
    """The settings that every module has. `roles/keywords.py` says which of them build a role."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    scoring: Literal["auto", "logprob", "verdict", "rating", "random"] = "auto"
    value_samples: Size = 1
    value_batch: Size = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.8
    max_tokens: PositiveInt | None = None
    thinking: bool | None = None
    judge_thinking: bool = False
    thinking_tokens: PositiveInt | None = None
    concurrency: Concurrency = 32
    adapter: Literal["auto", "compact", "xml", "chat", "json"] = "auto"
    use_score: bool = True
    band: Probability = 0.0
    near_cut: NonNegativeInt = 0

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate the values, and raise the first fault in one line."""
        kind = cls.class_for(values)
        for name in sorted(values.keys() - kind.model_fields.keys()):
            problem = kind._does_not_apply(name) if name in cls.related_names() else f"Unknown setting {name!r}."
            raise ValueError(f"{problem} Choose from: {', '.join(sorted(kind.model_fields))}.")
        return validated(kind, "setting", **values)

    @classmethod
    def class_for(cls, values: Mapping[str, Any]) -> type[Self]:
        return cls

    @classmethod
    def related_names(cls) -> Collection[str]:
        """Return the settings of this class, and of those that could take its place."""
        return cls.model_fields

    @classmethod
    def applicable(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values without those of related methods or strategies. Unknown names are kept."""
        own, related = cls.class_for(values).model_fields, cls.related_names()
        return {name: value for name, value in values.items() if name in own or name not in related}

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        """Return whether one of its settings can make a difference, given the values of the others."""
        if name == "near_cut":
            return False
        return values.get("samples", 2) > 1 if name in ("temperature", "lead") else True

    @classmethod
    def _does_not_apply(cls, name: str) -> str:
        return f"The setting {name!r} does not apply to this method."


class TreeSettings(Settings):
    """The base of a tree's strategies, which are in `strategies/`."""

    name: ClassVar[str]
    engine: ClassVar[Literal["steps", "answers"]] = "steps"
    """What `search` works on: a `Tree` of partial states, or a `ChainSet` of whole answers."""
    needs_evaluator: ClassVar[bool] = True
    always_refines: ClassVar[bool] = False
    """Whether it calls the refiner whatever `rounds` is."""
    registry: ClassVar[dict[str, type["TreeSettings"]]] = {}

    strategy: str = "beam"
    max_depth: Size = 4
    tool_concurrency: Concurrency = 8
    tool_seconds: PositiveFloat | None = 30
    observation_characters: Annotated[int, Field(ge=20)] = 2000

    @classmethod
    def class_for(cls, values: Mapping[str, Any]) -> type[Any]:
        name = values.get("strategy", "beam")
        if not isinstance(name, str) or name not in cls.registry:
            known = ", ".join(cls.registry)
            raise ValueError(f"Bad setting strategy={name!r}: choose from {known}, or register your own first.")
        return cls.registry[name]

    @classmethod
    def related_names(cls) -> Collection[str]:
        return {name for kind in cls.registry.values() for name in kind.model_fields}

    @classmethod
    def _does_not_apply(cls, name: str) -> str:
        owners = ", ".join(kind.name for kind in cls.registry.values() if name in kind.model_fields)
        return f"The setting {name!r} does not apply to the strategy {cls.name}. It goes with: {owners}."

    @classmethod
    def completed(cls, values: dict[str, Any], given: Collection[str], is_one_reply: bool) -> dict[str, Any]:
        """Return the values with those that the `given` ones imply. `is_one_reply` is false with tools or a module."""
        return values

    def search(self, engine: Any, /) -> None:
        raise NotImplementedError

    def tuning_space(self) -> Axes:
        """Return the values that a study tries for this strategy's own settings."""
        return {}


class AnswerSettings(Settings):
    """The settings of a method on whole answers."""

    reasoning: bool = False
    truncate: str | None = None

    @classmethod
    def related_names(cls) -> Collection[str]:
        return GraphSettings.model_fields


class SamplingSettings(AnswerSettings):
    samples: Size = 3
    lead: Size | None = None


class RefiningSettings(AnswerSettings):
    rounds: Rounds = 1
    threshold: Probability = 0.9

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        return values["rounds"] > 0 if name == "threshold" else super().is_used(name, values)


class GraphSettings(SamplingSettings, RefiningSettings):
    parts: Annotated[Size, Field(ge=2)] = 2
    max_depth: Annotated[int, Field(ge=0, le=MAX_NESTING)] = 8
    keep: PositiveInt | None = 2
    aggregation: Literal["merge", "select", "vote", "fields"] = "merge"
    use_merge: bool = True
    # A long input
    split: str | None = None
    chunk_size: Annotated[int, Field(ge=MIN_CHUNK_SIZE)] | None = None
    collect: bool | None = None

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        if values["split"]:
            rules = {"parts": values["keep"] != 1, "max_depth": False}
        else:
            rules = {"keep": values["samples"] > 1, "chunk_size": False, "collect": False}
        return rules.get(name, super().is_used(name, values))


class AdaptiveSettings(Settings):
    difficulty: Literal["reflection", "entropy"] = "reflection"
    threshold: Probability = 0.5
    max_width: Size = 3
    max_layers: Size = 3
    max_nesting: Annotated[int, Field(ge=0, le=20)] = 1


def around(own: int, lowest: int, factor: int) -> range:
    """Return evenly spaced values that include `own`, from below it to `factor` times it, and at least up to 5."""
    step = max(1, own // 2)
    start = own - step * max(0, (own - lowest) // step)
    return range(start, min(max(factor * own, 5), MAX_SIZE) + 1, step)


def validated(kind: type[Model], noun: str = "option", /, **values: Any) -> Model:
    """Build a pydantic model, and raise its first fault in one line."""
    try:
        return kind(**values)
    except ValidationError as error:
        raise ValueError(f"Bad {noun} {first_fault(error)}") from None


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ")
    subject = f"{fault['loc'][0]}={repr(fault['input'])[:60]}" if fault["loc"] else "combination"
    return f"{subject}: {message[0].lower()}{message[1:]}."
