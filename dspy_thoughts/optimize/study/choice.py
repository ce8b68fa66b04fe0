"""Decide, before the test, whether a trial takes the place of the untuned program."""

from collections.abc import Callable, Sequence
from math import sqrt
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import BaseModel

from dspy_thoughts.optimize.study.trials import Trial, best_trial, cost_ratio, eligible

# Standard errors for one-sided bounds of 95% and 99%.
SURE, SURER = 1.645, 2.326
# What a program that saves at least the share `SAVING` of the cost may lose in score.
TOLERANCE, SAVING = 0.02, 0.05
SIGN_FLIPS = 200
# The most training problems that a trial is checked on.
MAX_UNSEEN = 150


class Evidence(BaseModel):
    """For one trial against the untuned program."""

    trial: int
    problems: int
    gain: float
    """Less what the luckiest of this many trials would gain on the validation problems by chance."""
    low: float
    """The one-sided 95% bound on the gain, which has to be above `needed`."""
    needed: float

    @property
    def holds(self) -> bool:
        return self.low > self.needed


class Choice(BaseModel):
    point: dict[str, Any]
    evidence: Evidence | None = None
    """None where no trial was a rival to the untuned program, or that was not allowed."""


def choose(
    trials: Sequence[Trial],
    token_limit: float | None,
    unseen: Callable[[Trial], int],
    gaps_on_unseen: Callable[[Trial], list[float]],
) -> Choice | None:
    """Choose the untuned program, unless the cheapest good trial or the best one holds up against it.

    Args:
        unseen: How many further problems there are that a trial's prompts did not learn from.
        gaps_on_unseen: On those, its scores less the untuned program's. This costs calls.
    """
    allowed, cheapest = eligible(trials, token_limit), best_trial(trials, token_limit)
    if not cheapest or not (untuned := next((trial for trial in allowed if not trial.point), None)):
        return Choice(point=cheapest.point) if cheapest else None
    gaps = {trial.number: np.subtract(trial.evaluation.scores, untuned.evaluation.scores) for trial in allowed}
    rivals = [trial for trial in allowed if gaps[trial.number].any() or _saves(trial, untuned)]
    top = max(rivals, key=lambda trial: (trial.evaluation.score.mean, -trial.evaluation.tokens), default=None)
    scale = max(1, *(score for trial in allowed for score in trial.evaluation.scores))
    luck, evidence = _luck([gaps[trial.number] for trial in rivals]), None
    for trial in {trial.number: trial for trial in (cheapest, top) if trial and trial in rivals}.values():
        own, needed = list(gaps[trial.number]), -TOLERANCE * scale * _saves(trial, untuned)
        gain, error = fmean(own) - luck, standard_error(own, scale)
        has_hope = fmean(own) - SURE * scale / (len(own) + unseen(trial)) > needed
        if has_hope and gain - SURER * error <= needed:
            pooled = own + gaps_on_unseen(trial)
            gain, error, own = fmean(pooled) - luck * len(own) / len(pooled), standard_error(pooled, scale), pooled
        evidence = Evidence(trial=trial.number, problems=len(own), gain=gain, low=gain - SURE * error, needed=needed)
        if evidence.holds:
            return Choice(point=trial.point, evidence=evidence)
    return Choice(point={}, evidence=evidence)


def recommend(chosen: Trial | None, baselines: Sequence[Trial], token_limit: float | None) -> str:
    """Return `tuned`, or the name of a baseline that validates as well, within one standard error, for less."""
    best = best_trial(eligible([chosen, *baselines], token_limit)) if chosen else None
    return (best and best.baseline) or "tuned"


def _saves(trial: Trial, untuned: Trial) -> bool:
    return cost_ratio(trial.evaluation, untuned.evaluation) <= 1 - SAVING


def _luck(gaps: Sequence[np.ndarray]) -> float:
    """The expected best mean gap if no trial were better than another, by flipping the sign of each problem's gaps."""
    if len(gaps) < 2:
        return 0.0
    centred = np.array(gaps) - np.mean(gaps, axis=1, keepdims=True)
    signs = np.random.default_rng(0).choice([-1, 1], (centred.shape[1], SIGN_FLIPS))
    return float((centred @ np.hstack([signs, -signs])).max(axis=0).mean() / centred.shape[1])


def standard_error(gaps: Sequence[float] | np.ndarray, scale: float) -> float:
    """Return the standard error with one more, wholly differing problem, since a few that all agree prove little."""
    return sqrt(np.var(gaps) * len(gaps) + scale**2) / len(gaps)
