import threading

import pytest
from pydantic import ValidationError

from dspy_thoughts import Budget
from dspy_thoughts.search.budget import Ledger, OutOfBudget, Spend


def test_a_call_waits_for_those_in_flight_before_it_is_refused():
    ledger, worst = Ledger(Budget(tokens=100)), Spend(1, 60)
    ledger.reserve(worst)
    second = threading.Thread(target=ledger.reserve, args=[worst])
    second.start()
    second.join(0.05)
    assert second.is_alive()
    ledger.settle(worst, Spend(1, 30), role="generator", model="m")
    second.join()
    ledger.settle(worst, Spend(1, 30), role="generator", model="m")
    with pytest.raises(OutOfBudget, match="max_tokens"):
        ledger.reserve(worst)


def test_a_child_is_held_to_its_parents_cap():
    parent = Ledger(Budget(dollars=1))
    child, worst = Ledger(Budget(calls=9), parent), Spend(1, 0, 0.6)
    child.reserve(worst)
    child.settle(worst, worst, role="generator", model="m", cached=True)
    assert (parent.counted.dollars, parent.sent.calls) == (0.6, 0)
    with pytest.raises(OutOfBudget, match="max_dollars"):
        child.reserve(worst)


@pytest.mark.parametrize("caps", [{"calls": -1}, {"seconds": 0}, {"dollars": float("nan")}, {"call": 3}])
def test_a_senseless_budget_is_refused(caps):
    with pytest.raises(ValidationError):
        Budget(**caps)
