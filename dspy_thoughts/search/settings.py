"""The settings of a search. `docs/reference.md` explains each."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from dspy_thoughts.search.limits import MOST_NESTING

MOST_CONCURRENCY = 1024
MIN_CHUNK_SIZE = 100
THINKING = ("thinking", "judge_thinking", "thinking_tokens")
CHAINS, AB_MCTS = WHOLE_ANSWERS = "chains", "ab_mcts"
STEP_WISE = ["beam", "widening", "dfs", "best_first", "mcts"]
PATHS = "paths"
BUILT_IN = frozenset({*WHOLE_ANSWERS, *STEP_WISE, PATHS})
STRATEGIES: dict[str, Any] = {}
"""The step-wise strategies' functions by name, as the package `strategies` and users register them."""

Probability = Annotated[float, Field(ge=0, le=1)]
# Of the settings that multiply a search's size.
LARGEST_SIZE = 1000
Size = Annotated[int, Field(ge=1, le=LARGEST_SIZE)]


class Settings(BaseModel):
    """What every module has."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    scoring: Literal["auto", "logprob", "verdict", "rating", "random"] = "auto"
    value_samples: Size = 1
    value_batch: Size = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.8
    max_tokens: PositiveInt | None = None
    thinking: bool | None = None
    judge_thinking: bool = False
    thinking_tokens: PositiveInt | None = None
    concurrency: Annotated[int, Field(ge=1, le=MOST_CONCURRENCY)] = 32
    adapter: Literal["auto", "compact", "xml", "chat", "json"] = "auto"
    use_score: bool = True
    # A cascade
    band: Probability = 0.0
    near_cut: NonNegativeInt = 0

    @property
    def whole_chains(self) -> bool:
        """Whether this is a tree that grows by whole chains, and not by single steps."""
        return getattr(self, "strategy", None) in WHOLE_ANSWERS

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        """Validate, and put the first fault in one line."""
        if unknown := sorted(values.keys() - cls.model_fields.keys()):
            raise ValueError(f"Unknown setting {unknown[0]!r}. Choose from: {', '.join(sorted(cls.model_fields))}.")
        try:
            return cls(**values)
        except ValidationError as error:
            raise ValueError(f"Bad setting {first_fault(error)}") from None


class TreeSettings(Settings):
    strategy: str = "beam"
    branching: Size = 3
    max_asks: Size = 8
    beam_width: PositiveInt | None = 2
    max_depth: Size = 4
    threshold: Probability | None = None
    generation: Literal["sample", "propose"] = "sample"
    evaluation: Literal["value", "vote"] = "value"
    ballot_size: Annotated[int, Field(ge=2)] = 8
    use_moves: bool = True
    max_expansions: PositiveInt | None = None
    eager: bool | None = None
    # Whole chains
    samples: Size = 8
    lead: Size | None = 2
    forks: bool = False
    use_evaluator: bool = False
    rounds: Annotated[int, Field(ge=0, le=LARGEST_SIZE)] | None = None
    seed: int = 0
    # Tools
    tool_concurrency: Annotated[int, Field(ge=1, le=MOST_CONCURRENCY)] = 8
    tool_seconds: PositiveFloat | None = 30
    observation_characters: Annotated[int, Field(ge=20)] = 2000
    # Depth first
    order: Literal["value", "proposal"] = "value"
    sure: Probability | None = None
    try_last: bool = False
    # MCTS
    iterations: PositiveInt = 16
    exploration: Annotated[float, Field(ge=0)] = 0.5
    simulation: Literal["value", "rollout"] = "value"
    reflect: bool = False

    @field_validator("strategy")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        if name not in (known := dict.fromkeys([*WHOLE_ANSWERS, *STEP_WISE, *STRATEGIES])):
            raise ValueError(f"Choose from {', '.join(known)}, or register your own first")
        return name

    @model_validator(mode="after")
    def _votes_have_rivals(self) -> Self:
        if self.evaluation == "vote" and (self.sure is not None or self.simulation == "rollout" or self.whole_chains):
            raise ValueError("`sure`, rollouts and chains judge one thought at a time, which a vote cannot do")
        return self


CHAIN_SETTINGS = frozenset({"samples", "lead", "forks", "use_evaluator", "rounds"})
ANY_STRATEGYS_SETTINGS = frozenset({"strategy", "seed", "tool_concurrency", "tool_seconds", "observation_characters"})
STEP_SETTINGS = TreeSettings.model_fields.keys() - {*Settings.model_fields, *CHAIN_SETTINGS, *ANY_STRATEGYS_SETTINGS}


class GraphSettings(Settings):
    parts: Annotated[Size, Field(ge=2)] = 2
    max_depth: Annotated[int, Field(ge=0, le=MOST_NESTING)] = 8
    samples: Size = 3
    lead: Size | None = None
    keep: PositiveInt = 2
    rounds: Annotated[int, Field(ge=0, le=1000)] = 1
    threshold: Probability = 0.9
    aggregation: Literal["merge", "select", "vote"] = "merge"
    reasoning: bool = False
    use_merge: bool = True
    # A long input
    split: str | None = None
    chunk_size: Annotated[int, Field(ge=MIN_CHUNK_SIZE)] | None = None
    collect: bool | None = None
    truncate: str | None = None


class AdaptiveSettings(Settings):
    difficulty: Literal["reflection", "entropy"] = "reflection"
    threshold: Probability = 0.5
    max_width: Size = 3
    max_layers: Size = 3
    max_nesting: Annotated[int, Field(ge=0, le=20)] = 1


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ")
    subject = f"{fault['loc'][0]}={repr(fault['input'])[:60]}" if fault["loc"] else "combination"
    return f"{subject}: {message[0].lower()}{message[1:]}."
