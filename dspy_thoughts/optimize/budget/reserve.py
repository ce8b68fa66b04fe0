"""How much of a tuning's cap is kept back for the final test."""

from collections.abc import Callable, Sequence

import numpy as np

from dspy_thoughts.eval.evaluation import Result
from dspy_thoughts.optimize.budget.tuning_budget import Amount, TuningBudget

MARGIN = 1.2
# The share of its calls that a rival or an ablation has to send. The other methods have paid for the rest.
SENT_SHARE = 0.5
# A test that would take more of the cap than this is run on fewer problems, so that there is something to test.
MAX_TEST_SHARE = 2 / 3
# How long a test takes cannot be told from calls that came from a cache.
SECONDS_KEPT = 1 / 3
# Until it is measured, a program with demos is taken to cost this many times the calls, tokens and dollars.
WITH_DEMOS = np.array([1, 3, 3, 0])


def cost_of(results: Sequence[Result], summary: Callable[..., Amount] = np.mean) -> Amount:
    """Return the cost of one problem, the judge's part included."""
    each = [[r.calls + r.judge_calls, r.tokens + r.judge_tokens, (r.cost or 0) + r.judge_cost, 0] for r in results]
    return summary(each, axis=0)


class Reserve:
    def __init__(self, budget: TuningBudget, problems: int, tuned_runs: int = 1) -> None:
        """`tuned_runs` is how many times the test costs what the tuned program does, with its rival and ablations."""
        self._budget, self._problems, self._tuned_runs = budget, problems, tuned_runs
        self.costs: dict[str, Amount] = {}
        """What each method of the test is expected to cost on one problem."""

    def amount(self, tuned: Amount | None = None) -> Amount:
        """Return what to keep for the test. With `tuned`, enough too if a program of that cost should win."""
        costs = self.costs | ({} if tuned is None else {"tuned": np.maximum(self.costs.get("tuned", 0), tuned)})
        each = sum(costs.values()) + (self._tuned_runs - 1) * SENT_SHARE * costs.get("tuned", 0)
        kept = np.minimum(MARGIN * self._problems * each + self._budget.largest, MAX_TEST_SHARE * self._budget.cap)
        kept[3] = SECONDS_KEPT * np.nan_to_num(self._budget.cap[3], posinf=0)
        return kept

    def affordable(self) -> int:
        """Return how many test problems the rest of the cap should pay for."""
        each, left = sum(self.costs.values(), np.zeros(4)), self._budget.left() - self._budget.largest
        return int(min([self._problems, *(left[each > 0] / (MARGIN * each[each > 0]))]))
