"""Means with 95% intervals."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel
from scipy import stats


class Estimate(BaseModel):
    mean: float
    low: float | None
    high: float | None
    """None where there are too few values for an interval."""
    n: int

    def __format__(self, spec: str) -> str:
        spec = spec or ".2f"
        interval = "" if self.low is None else f" [{self.low:{spec}}, {self.high:{spec}}]"
        return f"{self.mean:{spec}}{interval}"

    def __str__(self) -> str:
        return format(self)


def estimate(values: Sequence[float], bounds: tuple[float, float] = (-float("inf"), float("inf"))) -> Estimate:
    """Return the mean with Student's t interval, clipped to `bounds`."""
    n, mean = len(values), fmean(values)
    if n < 2:
        return Estimate(mean=mean, low=None, high=None, n=n)
    margin = stats.t.ppf(0.975, n - 1) * stats.sem(values) if len(set(values)) > 1 else 0.0
    return Estimate(mean=mean, low=max(bounds[0], mean - margin), high=min(bounds[1], mean + margin), n=n)


def mean_score(scores: Sequence[float]) -> Estimate:
    """Return the mean with Wilson's interval for binary scores, and Student's for continuous ones."""
    if set(scores) <= {0, 1}:
        low, high = stats.binomtest(int(sum(scores)), len(scores)).proportion_ci(method="wilson")
        return Estimate(mean=fmean(scores), low=low, high=high, n=len(scores))
    return estimate(scores, (0, _upper_bound(scores)))


def is_clear(after: Sequence[float], before: Sequence[float]) -> bool:
    """Return whether the difference is significant, by both its 95% interval and a paired permutation test.

    With a few binary scores, Student's interval alone is too narrow: two wins out of two give [1, 1].
    """
    gain, gaps = paired_gain(after, before), [a - b for a, b in zip(after, before, strict=True) if abs(a - b) > 1e-9]
    if len(gaps) < 2 or gain.low is None or gain.high is None or gain.low <= 0 <= gain.high:
        return False
    return bool(stats.permutation_test([gaps], np.mean, permutation_type="samples", rng=0).pvalue < 0.05)


def paired_gain(after: Sequence[float], before: Sequence[float]) -> Estimate:
    """Return the mean difference between two sets of scores on the same problems."""
    top = _upper_bound([*after, *before])
    return estimate([a - b for a, b in zip(after, before, strict=True)], (-top, top))


def _upper_bound(scores: Sequence[float]) -> float:
    """Assume that a metric's maximum is 1, unless a score exceeds that."""
    return 1 if max(scores) <= 1 else float("inf")
