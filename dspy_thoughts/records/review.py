"""Choose the confidence below which a person should check a field, for a stated error rate among the other fields."""

from collections.abc import Sequence

import numpy as np

# The chance that the true error is above the stated one.
RISK = 0.1
DRAWS, MAX_THRESHOLDS = 4000, 200
# Fewer fields than this share are seldom enough to bound the error, so no threshold that leaves fewer is tested.
MIN_UNMARKED = 0.25


def field_threshold(
    rows: Sequence[Sequence[tuple[float, float]]], max_error: float, risk: float = RISK
) -> float | None:
    """Return the lowest confidence at which the fields at or above it are wrong at most `max_error` of the time.

    A row has each field's confidence, and whether it is right, for one held-out problem. None means that every field
    must be checked. Lower and lower thresholds are tested until one fails, which spends the risk only once
    (Angelopoulos et al., Learn then Test, 2021).

    The test is Gaffke's: it weighs whole rows at random, with one more row in which every field is wrong. So fields
    may fail together in any way, and with one field a row it gives Clopper and Pearson's bound.
    """
    if not 0 < max_error < 1:
        raise ValueError(f"The maximum error is a share between 0 and 1, not {max_error}.")
    fields = [np.array(row, float) for row in rows if len(row)]
    if not fields:
        return None
    thresholds = _thresholds(np.concatenate(fields)[:, 0], max_error)
    random = np.random.default_rng(0)
    excess, largest = np.zeros((DRAWS, len(thresholds))), np.zeros(len(thresholds))
    for confidence, right in (row.T for row in fields):
        unmarked = confidence >= thresholds[:, None]
        excess += np.outer(random.exponential(size=DRAWS), unmarked @ (1 - right - max_error))
        largest = np.maximum(largest, unmarked.sum(axis=1))
    excess += np.outer(random.exponential(size=DRAWS), largest * (1 - max_error))
    passed = int(np.cumprod((excess > 0).mean(axis=0) <= risk).sum())
    return float(thresholds[passed - 1]) if passed else None


def _thresholds(confidences: np.ndarray, max_error: float) -> np.ndarray:
    """Return the thresholds to test, in order. With calibrated confidences the first is the likeliest to pass."""
    first = min(1 - max_error, np.quantile(confidences, 1 - MIN_UNMARKED, method="lower"))
    start = confidences[confidences >= first].min()
    lower = np.quantile(confidences[confidences <= start], np.linspace(0, 1, MAX_THRESHOLDS), method="lower")
    return np.unique(lower)[::-1]
