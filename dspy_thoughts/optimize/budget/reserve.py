"""The part of a tuning's budget that is reserved for the final test."""

from collections.abc import Callable, Sequence

import numpy as np

from dspy_thoughts.eval.evaluation import Result
from dspy_thoughts.optimize.budget.tuning_budget import Amount, TuningBudget

MARGIN = 1.2
# The fraction of a rival's or an ablation's calls that miss the cache. The rest repeat other methods' calls.
SENT_SHARE = 0.5
# A test that would need more of the budget than this uses fewer problems, so that some is left for tuning.
MAX_TEST_SHARE = 2 / 3
# A fixed fraction of the time limit is reserved, since cached calls do not predict the test's duration.
TEST_TIME_SHARE = 1 / 3
# Until it is measured, a program with demos is assumed to cost this many times the calls, tokens and dollars.
WITH_DEMOS = np.array([1, 3, 3, 0])


def cost_of(results: Sequence[Result], summary: Callable[..., Amount] = np.mean) -> Amount:
    """Return the cost per problem, including the judge's calls."""
    each = [[r.calls + r.judge_calls, r.tokens + r.judge_tokens, (r.cost or 0) + r.judge_cost, 0] for r in results]
    return summary(each, axis=0)


class Reserve:
    def __init__(self, budget: TuningBudget, problems: int, tuned_runs: int = 1) -> None:
        """`tuned_runs` counts the tested methods as costly as the tuned program: itself, its rival and ablations."""
        self._budget, self._problems, self._tuned_runs = budget, problems, tuned_runs
        self.costs: dict[str, Amount] = {}
        """What each method of the test is expected to cost on one problem."""

    def amount(self, tuned: Amount | None = None) -> Amount:
        """Return the amount to reserve. With `tuned`, it also covers a tuned program of that cost per problem."""
        costs = self.costs | ({} if tuned is None else {"tuned": np.maximum(self.costs.get("tuned", 0), tuned)})
        each = sum(costs.values()) + (self._tuned_runs - 1) * SENT_SHARE * costs.get("tuned", 0)
        kept = np.minimum(MARGIN * self._problems * each + self._budget.largest, MAX_TEST_SHARE * self._budget.cap)
        kept[3] = TEST_TIME_SHARE * np.nan_to_num(self._budget.cap[3], posinf=0)
        return kept

    def affordable(self) -> int:
        """Return how many test problems the remaining budget is expected to cover."""
        each, left = sum(self.costs.values(), np.zeros(4)), self._budget.left() - self._budget.largest
        return int(min([self._problems, *(left[each > 0] / (MARGIN * each[each > 0]))]))
