"""What training a cheap evaluator or fine-tuning a role cost, and what it gave."""

from typing import NamedTuple

from pydantic import BaseModel

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.roles.evaluators.base import BaseEvaluator


class CascadeReport(BaseModel):
    """What the cheap evaluator learnt from, how it did on validation states, and what it cost to make."""

    method: str | None = None
    rivals: dict[str, float] = {}
    """The `cheap_ranking` of any other method that was tried."""
    note: str | None = None
    """Why it is not in the tuned program."""
    train_states: int = 0
    misjudged: list[int] = []
    """For each round after the first, how many of the states that it visited it had wrong."""
    curve: list[dict[str, float]] = []
    cheap_ranking: float | None = None
    prompted_ranking: float | None = None
    """How often each scores a winner above a loser of the same beam."""
    calls: int = 0
    tokens: int = 0
    dollars: float = 0
    seconds: float = 0


class Trained(NamedTuple):
    evaluator: BaseEvaluator | None
    """None if the labels allow none."""
    train: list[LabelledState]
    val: list[LabelledState]


class FinetuneReport(BaseModel):
    """What a role's model was fine-tuned on, and how it validated."""

    note: str | None = None
    """Why it is not a candidate."""
    examples: int = 0
    problems: list[str] = []
    """The ids of the problems that they came from."""
    losses: list[float] = []
    """By step, for a local model."""
    seconds: float = 0
    score: float | None = None
    prompted: float | None = None
    """Its validation score, and that of the best prompt on the base model."""
