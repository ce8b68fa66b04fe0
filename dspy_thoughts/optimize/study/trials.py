"""The results of a study, and the choice among them."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, stdev
from typing import Any

from pydantic import BaseModel

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.optimize.study.merge_plans import LEARNT


class Trial(BaseModel):
    """One point of the study, on the validation problems. A pruned trial stopped before the last of them."""

    number: int
    """Optuna's, so a repeated or retried point leaves a gap. A baseline's is below 0."""
    point: dict[str, Any]
    """What it changed in the student: settings, `ROLE.prompt` and `ROLE.lm`. Empty for the untuned program."""
    pruned: bool
    in_space: bool = True
    """False for an untuned program that lies outside the user's `space`, and so cannot be chosen."""
    evaluation: Evaluation
    baseline: str | None = None
    """Its name, if this is no point of the study but a baseline, on the same problems."""

    @property
    def is_plan(self) -> bool:
        """Whether it merges records by learnt weights, and so was scored by cross-validation."""
        return bool(self.point.get(LEARNT))

    @property
    def name(self) -> str:
        return self.baseline or f"trial {self.number}"


def expense(evaluation: Evaluation) -> tuple[float, float]:
    """Return the cost to sort by: dollars where they are known, and then tokens."""
    return evaluation.cost or 0.0, evaluation.tokens


def cost_ratio(one: Evaluation, other: Evaluation) -> float:
    """Return one's cost over the other's, in dollars where both are known, and else in tokens."""
    if one.cost and other.cost:
        return one.cost / other.cost
    return one.tokens / (other.tokens or 1)


def eligible(trials: Sequence[Trial], token_limit: float | None = None) -> list[Trial]:
    finished = [trial for trial in trials if trial.in_space and not trial.pruned]
    return [trial for trial in finished if token_limit is None or trial.evaluation.tokens <= token_limit]


def best_trial(trials: Sequence[Trial], token_limit: float | None = None) -> Trial | None:
    """Return the cheapest trial within one standard error of the highest score, paired by problem, within the limit.

    On a few validation problems the top score is often luck, and would be paid for at every call ever after.
    """
    if not (finished := eligible(trials, token_limit)):
        return min((trial for trial in trials if trial.in_space), key=lambda t: t.evaluation.tokens, default=None)
    top = max(finished, key=lambda trial: (round(trial.evaluation.score.mean, 9), -trial.evaluation.tokens))

    def is_close(trial: Trial) -> bool:
        gaps = [a - b for a, b in zip(top.evaluation.scores, trial.evaluation.scores, strict=True)]
        # A lead on a single problem is exactly one standard error, and counts as a lead.
        return fmean(gaps) < 1e-9 or fmean(gaps) < stdev(gaps) / sqrt(len(gaps)) - 1e-9

    return _cheapest_first(list(filter(is_close, finished)))[0]


def pareto_front(trials: Sequence[Trial]) -> list[Trial]:
    """Return the finished trials that no other beats in both score and cost, cheapest first."""
    front: list[Trial] = []
    for trial in _cheapest_first(eligible(trials)):
        if not front or trial.evaluation.score.mean > front[-1].evaluation.score.mean + 1e-9:
            front.append(trial)
    return front


def _cheapest_first(trials: list[Trial]) -> list[Trial]:
    priced = all(trial.evaluation.cost is not None for trial in trials)
    return sorted(trials, key=lambda t: (expense(t.evaluation)[not priced :], -t.evaluation.score.mean))
