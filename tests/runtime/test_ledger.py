import asyncio

import pytest
from pydantic import ValidationError

from dspy_thoughts import Budget
from dspy_thoughts.runtime.ledger import Ledger, limits_of
from dspy_thoughts.search.budget import OutOfBudget, Spend


def settle(ledger, worst, actual, sent=True):
    ledger.record(actual, "generator", "m", sent=sent, priced=True)
    ledger.release(worst)


def test_a_call_waits_for_those_in_flight_before_it_is_refused():
    async def main(ledger, worst):
        await ledger.reserve(worst)
        second = asyncio.create_task(ledger.reserve(worst))
        await asyncio.sleep(0)
        assert not second.done()
        settle(ledger, worst, Spend(1, 30))
        await second
        settle(ledger, worst, Spend(1, 30))
        assert not await ledger.reserve(worst, optional=True) and not ledger.cap
        with pytest.raises(OutOfBudget, match="max_tokens"):
            await ledger.reserve(worst)

    asyncio.run(main(Ledger(limits_of(Budget(tokens=100))), Spend(1, 60)))


def test_a_child_is_held_to_its_parents_cap():
    parent = Ledger(limits_of(Budget(dollars=1)))
    child, worst = Ledger(limits_of(Budget(calls=9)), parent), Spend(1, 0, 0.6)
    asyncio.run(child.reserve(worst))
    settle(child, worst, worst, sent=False)
    assert (parent.counted.dollars, parent.sent.calls) == (0.6, 0)
    with pytest.raises(OutOfBudget, match="max_dollars"):
        asyncio.run(child.reserve(worst))
    assert parent.cap == child.cap == "max_dollars"


@pytest.mark.parametrize("caps", [{"calls": -1}, {"seconds": 0}, {"dollars": float("nan")}, {"call": 3}])
def test_a_senseless_budget_is_refused(caps):
    with pytest.raises(ValidationError):
        Budget(**caps)
