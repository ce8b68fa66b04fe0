"""Choose the confidence below which a person should check a field, for a stated error rate among the other fields."""

from collections.abc import Sequence

import numpy as np

# The chance that the true error is above the stated one.
RISK = 0.1
DRAWS, MAX_THRESHOLDS = 4000, 100
# Fewer fields than this share are seldom enough to bound the error, so no threshold that leaves fewer is tested.
MIN_UNMARKED = 0.25


def field_threshold(
    rows: Sequence[Sequence[tuple[float, float]]], max_error: float, risk: float = RISK
) -> float | None:
    """Return the lowest confidence at which the fields at or above it are wrong at most `max_error` of the time.

    A row has each field's confidence, and whether it is right, for one held-out problem. None means that every field
    must be checked. Lower and lower thresholds are tested until one fails, which spends the risk only once
    (Angelopoulos et al., Learn then Test, 2021).

    The test is Gaffke's: it weighs whole rows at random, so their fields may fail together, and adds a row as large as
    the largest, in which every field is wrong. With one field a row it gives Clopper and Pearson's bound.
    """
    if not 0 < max_error < 1:
        raise ValueError(f"The maximum error is a share between 0 and 1, not {max_error}.")
    fields = [np.array(row, float).T for row in rows if len(row)]
    if not fields:
        return None
    confidences = np.concatenate([confidence for confidence, _ in fields])
    shares = np.linspace(0, 1 - MIN_UNMARKED, MAX_THRESHOLDS)
    thresholds = np.unique(np.quantile(confidences, shares, method="lower"))[::-1]
    # By row and threshold: how many fields are unmarked, are wrong, and are expected to be wrong.
    totals = [np.array([np.ones_like(own), 1 - right, 1 - own]) @ (own[:, None] >= thresholds) for own, right in fields]
    unmarked, wrong, expected = np.swapaxes(totals, 0, 1)
    largest = unmarked.max(axis=0)

    # The tests start where the confidences alone promise the clearest pass.
    margin = (max_error * unmarked - expected).sum(axis=0)
    start = np.argmax(margin / np.sqrt(expected.sum(axis=0).clip(0) + largest**2))
    excess = np.vstack([wrong - max_error * unmarked, (1 - max_error) * largest])[:, start:]
    weights = np.random.default_rng(0).standard_exponential((DRAWS, len(excess)), np.float32)
    passed = np.cumprod((weights @ excess.astype(np.float32) > 0).mean(axis=0) <= risk).sum()
    return float(thresholds[start + passed - 1]) if passed else None
