"""A stage of a tuning may spend its whole share of the cap."""

import math

import pytest

from dspy_thoughts import Budget
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.search.budget import Spend


@pytest.mark.parametrize("dollars", [0.010011375, 0.0123, 0.03, 0.07])
def test_a_call_that_a_small_share_covers_draws_no_more_from_the_cap_around_it(dollars):
    store = Store(None, "")
    budget, worst = TuningBudget(Budget(dollars=2), store), Spend(1, 32_091, dollars)
    for limit in (0.15, 2):
        assert budget.covers(worst, [math.inf, math.inf, limit])
    assert store.account()["dollars"] == pytest.approx(dollars)
