"""Fit a calibration to an evaluator's values on labelled states."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from dspy_thoughts.eval.evaluator import Valued
from dspy_thoughts.modules.calibration import Calibration, Line, log_odds

# States of each label that a line needs.
FEWEST = 3
# A slope that is flat or falling would erase the ranking, or reverse it on the strength of a small sample.
LEAST_SLOPE = 0.01


def calibrate(valued: Sequence[Valued], fingerprint: str) -> Calibration | None:
    """One line for all depths, and one for each depth with enough labels. None if there are too few in all."""
    if not (overall := _fit(valued)):
        return None
    depths = sorted({state.depth for state, _ in valued})
    lines = {depth: _fit([(state, value) for state, value in valued if state.depth == depth]) for depth in depths}
    by_depth = {depth: line for depth, line in lines.items() if line}
    return Calibration(fingerprint=fingerprint, overall=overall, by_depth=by_depth)


def _fit(valued: Sequence[Valued]) -> Line | None:
    wins = np.array([state.wins for state, _ in valued])
    if min(wins.sum(), (~wins).sum()) < FEWEST:
        return None
    odds = np.array([[log_odds(value)] for _, value in valued])
    weights = np.array([state.weight for state, _ in valued])
    model = LogisticRegression().fit(odds, wins, sample_weight=weights)
    if (slope := float(model.coef_[0, 0])) >= LEAST_SLOPE:
        return slope, float(model.intercept_[0])
    return LEAST_SLOPE, log_odds(np.average(wins, weights=weights)) - LEAST_SLOPE * float(odds.mean())
