"""The minimum score of `thoughts eval --fail-under`."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import get_args

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.eval.metrics import Metric, is_default, is_solved
from dspy_thoughts.search.budget import Cap

# A mean of floats can fall short of an equal minimum by its last digit.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Gate:
    """Compares the mean over all problems with a minimum. Those that failed count as 0."""

    minimum: float
    metric: Metric

    def __post_init__(self) -> None:
        if not 0 <= self.minimum < math.inf:
            raise ValueError(f"--fail-under takes a score of 0 or more, such as 0.8, not {self.minimum:g}.")
        if self.minimum > 1 and (is_default(self.metric) or self.metric is is_solved):
            raise ValueError(f"--fail-under {self.minimum:g} can never be met: this metric scores from 0 to 1.")

    def passes(self, evaluation: Evaluation) -> bool:
        return evaluation.score.mean >= self.minimum - TOLERANCE

    def explain(self, evaluation: Evaluation) -> str:
        """Return the verdict and, for a failure, what lowered the score."""
        score, passed = evaluation.score, self.passes(evaluation)
        # Enough digits that a score just below the minimum is not rounded up to it.
        digits = next((n for n in range(2, 10) if (round(score.mean, n) >= self.minimum) == passed), 2)
        found = f"the score on {score.n} problems is {score:.{digits}f}"
        if passed:
            return f"Passed: {found}, which meets --fail-under {self.minimum:g}."
        below = sum(own < self.minimum - TOLERANCE for own in evaluation.scores)
        lines = [f"Failed: {found}, which is below --fail-under {self.minimum:g}."]
        lines.append(f"{below} of {score.n} problems scored less than that. --predictions writes each one's answer.")
        caps = Counter(result.stop_reason for result in evaluation.results if result.stop_reason in get_args(Cap))
        for cap, count in caps.items():
            lines.append(f"{count} of {score.n} problems were stopped by the cap on {cap.removeprefix('max_')}.")
        lines += evaluation.faults
        if error := next(filter(None, (result.metric_error for result in evaluation.results)), None):
            lines.append(f"The metric's first error was {error}.")
        return "\n".join(lines)
