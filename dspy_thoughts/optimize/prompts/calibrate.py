"""Fit a calibration to an evaluator's values on labelled states, or to a vote's agreement on whole problems."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from dspy_thoughts.eval.evaluation import Result
from dspy_thoughts.eval.evaluator import Valued
from dspy_thoughts.scoring.calibration import Calibration, Line, log_odds

# The minimum number of states of each label for a fit.
MIN_STATES = 3
# With fewer validation problems, calibrating makes the confidence less accurate.
MIN_PROBLEMS = 30
# A zero or negative slope would erase or reverse the ranking, on the evidence of a small sample.
MIN_SLOPE = 0.01
# Pseudo-observations of (confidence, score), which keep a fit on few problems near the raw confidence.
PRIOR = [(0.6, 0.6), (0.6, 0.6), (0.9, 0.9), (0.9, 0.9)]


def calibrate_confidence(results: Sequence[Result], fingerprint: str) -> Calibration | None:
    """Fit a calibration from raw confidence to score. Verified answers, of confidence 1, are left out."""
    runs = [result.orders or [(result.confidence, result.score)] for result in results]
    seen = [
        (confidence, score, 1 / len(own)) for own in runs for confidence, score in own if confidence not in (None, 1)
    ]
    if len(results) < MIN_PROBLEMS or not seen:
        return None
    raw, scores, weights = np.array(seen + [(*pair, 1) for pair in PRIOR], float).T
    wins = np.repeat([True, False], len(raw))
    # Agreement spans a narrow range, so a weak penalty is used to allow a steep slope.
    line = _line([*raw, *raw], wins, np.r_[weights * scores, weights * (1 - scores)], 100)
    return Calibration(fingerprint=fingerprint, overall=line)


def calibrate(valued: Sequence[Valued], fingerprint: str) -> Calibration | None:
    """Fit one line for all depths, and one for each depth with enough labels. Returns None if there are too few."""
    if not (overall := _fit(valued)):
        return None
    depths = sorted({state.depth for state, _ in valued})
    lines = {depth: _fit([(state, value) for state, value in valued if state.depth == depth]) for depth in depths}
    by_depth = {depth: line for depth, line in lines.items() if line}
    return Calibration(fingerprint=fingerprint, overall=overall, by_depth=by_depth)


def _fit(valued: Sequence[Valued]) -> Line | None:
    wins = np.array([state.wins for state, _ in valued])
    if min(wins.sum(), (~wins).sum()) < MIN_STATES:
        return None
    return _line([value for _, value in valued], wins, np.array([state.weight for state, _ in valued]))


def _line(values: Sequence[float], wins: np.ndarray, weights: np.ndarray, inverse_penalty: float = 1) -> Line:
    odds = np.array([[log_odds(value)] for value in values])
    model = LogisticRegression(C=inverse_penalty).fit(odds, wins, sample_weight=weights)
    if (slope := float(model.coef_[0, 0])) >= MIN_SLOPE:
        return slope, float(model.intercept_[0])
    return MIN_SLOPE, log_odds(np.average(wins, weights=weights)) - MIN_SLOPE * float(odds.mean())
