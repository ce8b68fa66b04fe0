"""Choose the confidence below which a person should check an answer, for a stated error rate among the others."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from scipy import stats

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.saving.identity import changes_since_test
from dspy_thoughts.records.review import RISK, field_threshold

Results = Sequence[tuple[float | None, float]]
"""Each held-out problem's confidence and score."""

# A bound that fails on few answers may hold on more, so the search starts from up to this many sizes.
MAX_STARTS = 3


class Level(NamedTuple):
    """The answers at or above one confidence."""

    confidence: float
    answers: int
    errors: float


def is_tested_by_field(program: SearchModule) -> bool:
    """Return whether its threshold applies to each field's confidence, and not to the whole answer's."""
    return bool(program.tuning.test and program.tuning.test.fields)


def review_threshold(program: SearchModule, max_error: float) -> float | None:
    """Return the threshold for a tuned program, from the problems that it was tested on."""
    if not 0 < max_error < 1:
        raise ValueError(f"The maximum error is a share between 0 and 1, not {max_error}.")
    test, needed = program.tuning.test, problems_needed(max_error)
    advice = f"A maximum error of {max_error:g} needs at least {needed} held-out problems, and more if any is wrong."
    if not test or (not test.fields and any(score > 1 for _, score in test.results)):
        raise ValueError(f"This program has no scores from 0 to 1 on held-out problems, so tune it first. {advice}")
    if changes := changes_since_test(program):
        raise ValueError(
            f"This program has changed since it was tested, in its {' and '.join(changes)}. Tune it again."
        )
    if (tested := len(test.fields or test.results)) < needed:
        remedy = "on more problems" if test.fields else "with a larger --test"
        raise ValueError(f"{advice} This program was tested on {tested}. Tune it {remedy}.")
    return field_threshold(test.fields, max_error) if test.fields else lowest_safe_confidence(test.results, max_error)


def problems_needed(max_error: float, risk: float = RISK) -> int:
    """Return how many answers, all right, it takes to bound the error."""
    return math.ceil(math.log(risk) / math.log(1 - max_error))


def lowest_safe_confidence(results: Results, max_error: float) -> float | None:
    """Test lower and lower thresholds by Clopper and Pearson's bound, until one fails.

    That order spends the risk only once (Angelopoulos et al., Learn then Test, 2021). Several starts share it.
    """
    found = levels(results)
    answers, fewest = found[-1].answers if found else 0, problems_needed(max_error, RISK / MAX_STARTS)
    sizes = [size for size in (fewest * 2**n for n in range(MAX_STARTS)) if size <= answers]
    sizes = sizes if len(sizes) > 1 else [problems_needed(max_error)]
    starts = {next((n for n, level in enumerate(found) if level.answers >= size), len(found)) for size in sizes}
    safe = []
    for start in starts:
        for level in found[start:]:
            right = level.answers - level.errors
            if right <= 0 or stats.beta.ppf(1 - RISK / len(starts), level.errors + 1, right) > max_error:
                break
            safe.append(level.confidence)
    return min(safe, default=None)


def levels(results: Results) -> list[Level]:
    """Return the totals down to each confidence. A score of 0.8 counts as a fifth of an error."""
    confident = sorted(((own, score) for own, score in results if own is not None), reverse=True)
    found, answers, errors = [], 0, 0.0
    for confidence, group in groupby(confident, key=lambda pair: pair[0]):
        scores = [score for _, score in group]
        answers, errors = answers + len(scores), errors + len(scores) - sum(scores)
        found.append(Level(confidence, answers, errors))
    return found
