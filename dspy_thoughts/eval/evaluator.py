"""How well an evaluator's values agree with labelled states."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import BaseModel

from dspy_thoughts.data.states import LabelledState

Valued = tuple[LabelledState, float]
BINS = 10


class DepthReport(BaseModel):
    """The evaluator's metrics at one depth, weighted to match the class balance in a real search."""

    depth: int
    states: int
    winners: int
    auroc: float | None
    calibration_error: float
    wrongly_pruned: float | None
    """The fraction of positive states that score below the threshold, or lose their place in a beam to a negative."""


def report_by_depth(valued: Sequence[Valued], width: int | None, threshold: float | None) -> list[DepthReport]:
    return [
        DepthReport(
            depth=depth,
            states=len(level),
            winners=sum(state.wins for state, _ in level),
            auroc=auroc(level),
            calibration_error=calibration_error(level),
            wrongly_pruned=wrongly_pruned(level, width, threshold),
        )
        for depth, level in sorted(grouped(valued, "depth").items())
    ]


def auroc(valued: Sequence[Valued]) -> float | None:
    wins = [state.wins for state, _ in valued]
    if len(set(wins)) < 2:
        return None
    # Weighted AUROC, computed directly: a tuning needs thousands, and scikit-learn takes 5 ms for each.
    levels, level = np.unique([value for _, value in valued], return_inverse=True)
    weights = np.array([state.weight for state, _ in valued])
    good, bad = (np.bincount(level, weights * (np.array(wins) == side), len(levels)) for side in (True, False))
    return float(good @ (bad.cumsum() - bad / 2) / (good.sum() * bad.sum()))


def rival_ranking(valued: Sequence[Valued]) -> float:
    """Return the mean AUROC within a beam, since a search only ranks states of the same beam.

    If no beam has both labels, return the AUROC over all states, or 0.5 if they all have the same label.
    """
    contests, overall = rival_contests(valued), auroc(valued)
    if contests:
        return fmean(contests)
    return 0.5 if overall is None else overall


def rival_contests(valued: Sequence[Valued]) -> list[float]:
    """Return the AUROC within each beam that has both a positive and a negative state."""
    return [found for rivals in grouped(valued, "group").values() if (found := auroc(rivals)) is not None]


def calibration_error(valued: Sequence[Valued]) -> float:
    """Return the expected calibration error, over ten bins of equal width."""
    return sum(share * abs(value - rate) for value, rate, share in reliability(valued))


def reliability(valued: Sequence[Valued]) -> list[tuple[float, float, float]]:
    """Return the reliability curve: the mean value, positive rate and relative weight of each non-empty bin."""
    values, labels, weights = np.array([(value, state.label, state.weight) for state, value in valued]).T
    bins = np.minimum((values * BINS).astype(int), BINS - 1)
    sums = zip(*(np.bincount(bins, weights * each).tolist() for each in (values, labels, 1)), strict=True)
    return [(value / size, wins / size, size / float(weights.sum())) for value, wins, size in sums if size]


def wrongly_pruned(valued: Sequence[Valued], width: int | None, threshold: float | None) -> float | None:
    lost = winners = 0.0
    for rivals in grouped(valued, "group").values():
        ahead, loser_kept = 0.0, False
        for state, value in sorted(rivals, key=lambda pair: -pair[1]):
            in_beam = width is None or ahead < width
            if state.wins:
                winners += state.weight
                lost += state.weight * (value < (threshold or 0) or (not in_beam and loser_kept))
            loser_kept |= in_beam and not state.wins
            ahead += state.weight
    return lost / winners if winners else None


def grouped(valued: Sequence[Valued], field: str) -> dict[Any, list[Valued]]:
    groups: dict[Any, list[Valued]] = {}
    for state, value in valued:
        groups.setdefault(getattr(state, field), []).append((state, value))
    return groups
