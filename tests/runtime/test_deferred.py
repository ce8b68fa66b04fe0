"""A tool says whether it changes things. One that does runs once, for the winner, and only in a real run."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

import dspy_thoughts as dt
from fakes.scripted import scripted

TASK = "question -> answer"
ROWS = [dspy.Example(question=str(n), answer="done").with_inputs("question") for n in range(30)]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(amount: int):
        paid.append(amount)

    return refund


def agent(call):
    """Refunds 1,000 in its first sample and 10 in the others, and is done."""
    amount, has_acted = 10 if call.config.seed else 1000, bool(call.demos) or "Observation:" in call.text
    if "<tool_calls>" in call.system:
        name, arguments = ("submit", {"answer": "done"}) if has_acted else ("refund", {"amount": amount})
        calls = json.dumps({"tool_calls": [{"name": name, "args": arguments}]})
        return f"<next_thought>Go.</next_thought>\n<tool_calls>{calls}</tool_calls>"
    if call.role == "evaluator":
        return 0.5
    return "Answer: done" if has_acted or "'Action:'" not in call.system else f"refund(amount={amount})"


@pytest.fixture(autouse=True)
def _model():
    with dspy.context(lm=scripted(agent), adapter=dt.CompactAdapter()):
        yield


class InAPool(dspy.Module):
    def __init__(self, tool):
        self.refund, self.respond = tool, dspy.Predict(TASK)

    def forward(self, question):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.refund, amount=10).result()
        return self.respond(question=question)


SEARCHES = {
    "tools": lambda tool: dt.TreeOfThoughts(TASK, tools=[tool]),
    "ReAct in a tree": lambda tool: dt.TreeOfThoughts(dspy.ReAct(TASK, tools=[tool])),
    "ReAct in a vote": lambda tool: dt.SelfConsistency(dspy.ReAct(TASK, tools=[tool])),
    "a tree in a vote": lambda tool: dt.SelfConsistency(dt.TreeOfThoughts(TASK, tools=[tool])),
    "a frozen tree": lambda tool: dt.SelfConsistency(dt.TreeOfThoughts(TASK, tools=[tool]).frozen(), signature=TASK),
    "a thread pool": lambda tool: dt.IterativeRefinement(InAPool(tool), signature=TASK),
}
each_search = pytest.mark.parametrize("make", SEARCHES.values(), ids=SEARCHES)


@each_search
def test_a_tool_that_does_not_say_what_it_is_is_refused(make, refund):
    with pytest.raises(ValueError, match=r"read_only\(refund\).*deferred\(refund\)"):
        make(dspy.Tool(refund))


@each_search
def test_only_what_most_paths_would_do_is_done_and_once(make, refund, paid):
    search = make(dt.deferred(refund))
    pred = search(question="?")
    assert (paid, list(map(str, pred.search.actions))) == ([10], ["refund(amount=10)"])
    asyncio.run(search.acall(question="?"))
    assert paid == [10, 10]


@each_search
def test_no_evaluation_makes_a_deferred_call(make, refund, paid):
    search = make(dt.deferred(refund))
    assert dt.evaluate(search, ROWS[:2]).score.mean == 1
    assert dspy.Evaluate(devset=ROWS[:2], metric=dt.exact_match, num_threads=2)(search).score == 100
    assert not paid


def test_no_tuning_makes_one(refund, paid, workdir):
    search = SEARCHES["ReAct in a tree"](dt.deferred(refund)).replace(samples=2)
    assert dt.ThoughtTuner(trials=2, candidates=0, baselines=False).compile(search, trainset=ROWS).report.sent_calls
    assert dspy.BootstrapFewShot(dt.exact_match).compile(search, trainset=ROWS[:2]).generator.react.demos
    assert not paid


@pytest.mark.parametrize("name", ["tools", "ReAct in a vote"])
def test_with_no_majority_no_call_is_made_and_the_result_says_why(name, refund, paid):
    def disagrees(call):
        return re.sub(r"\b10\b", str(call.config.seed), str(agent(call)))

    with dspy.context(lm=scripted(disagrees)):
        search = SEARCHES[name](dt.deferred(refund)).replace(samples=6)(question="?").search
    assert not paid and not search.actions and search.status == "partial"
    assert "had no majority: 1 of 6 votes" in search.status_reason


def test_a_failed_call_is_the_complaint():
    def refund(amount: int):
        raise OSError("the bank is shut")

    assert "the bank is shut" in SEARCHES["ReAct in a vote"](dt.deferred(refund))(question="?").search.complaint


@pytest.mark.parametrize("is_awaited", [False, True])
def test_an_agents_async_tool_runs(is_awaited, paid):
    async def refund(amount: int):
        paid.append(amount)

    search = dt.Direct(dspy.ReAct(TASK, tools=[dt.read_only(refund)]))
    asyncio.run(search.acall(question="?")) if is_awaited else search(question="?")
    assert paid == [1000]


def test_another_path_may_call_a_tool_that_has_failed(paid):
    def refund(amount: int):
        paid.append(amount)
        if paid.count(10) == 1:
            raise OSError("busy")
        return "found"

    tree = dt.TreeOfThoughts(TASK, tools=[dt.read_only(refund)], samples=5, lead=None, concurrency=1)
    assert "found" in str(tree(question="?").search) and paid == [1000, 10, 10]
