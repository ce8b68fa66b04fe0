"""Turn an evaluator's values, or a vote's agreement, into probabilities, while the prompt and model stay the same."""

import hashlib
import json
import math
from typing import Any

import dspy
from dspy.adapters.utils import serialize_for_json
from pydantic import BaseModel, ConfigDict

from dspy_thoughts.lm.local import without_precision
from dspy_thoughts.runtime.asks import model_of
from dspy_thoughts.search.settings import Settings

Line = tuple[float, float]


class Calibration(BaseModel):
    """Platt scaling: a slope and an intercept on the raw value's log-odds, for each depth that had enough labels."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fingerprint: str
    overall: Line
    by_depth: dict[int, Line] = {}

    def probability(self, value: float, depth: int) -> float:
        slope, intercept = self.by_depth.get(depth, self.overall)
        return (1 + math.tanh((slope * log_odds(value) + intercept) / 2)) / 2


def log_odds(value: float) -> float:
    value = min(max(value, 1e-6), 1 - 1e-6)
    return math.log(value / (1 - value))


def fingerprint(evaluator: dspy.Module, settings: Settings, default: dspy.BaseLM | None, *extra: Any) -> str:
    """Hash all that decides the raw values: prompt, model and scale. The model's precision hardly moves them."""
    prompts = [
        (
            predictor.signature.dump_state(),
            [[serialize_for_json(demo.get(name)) for name in predictor.signature.fields] for demo in predictor.demos],
        )
        for predictor in evaluator.predictors()
    ]
    lm = model_of(evaluator, default)
    facts = [prompts, lm and without_precision(lm.model), settings.scoring, settings.value_batch, settings.adapter]
    if settings.judge_thinking:
        facts.append(settings.thinking_tokens)
    return _digest([*facts, *filter(None, extra)])


def vote_fingerprint(search: Any, default: dspy.BaseLM | None) -> str:
    """Return a digest of all that decides how often the winner of a search's vote is right."""
    chosen = search.settings.model_dump(exclude_defaults=True, exclude={"concurrency", "max_asks"})
    return _digest(
        [fingerprint(search.generator, search.settings, default), chosen, *(lm.model for lm in search.models)]
    )


def _digest(facts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
