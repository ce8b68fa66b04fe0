import warnings

import dspy
import pytest

from dspy_thoughts import BestOfN, Budget, GraphOfThoughts, TreeOfThoughts
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import reasons, sorts
from fakes.scripted import build

SUM = "question -> answer: int"


def never_done(call):
    return {"evaluator": 0.5, "answerer": "3" if call.config.seed else "three"}.get(
        call.role, f"step {call.config.seed}"
    )


@pytest.mark.parametrize(
    ("settings", "calls"),
    [({}, 32), ({"strategy": "dfs"}, 80), ({"strategy": "dfs", "max_expansions": 2}, 14)],
    ids=str,
)
def test_the_worst_case_of_a_tree_is_one_that_happens(settings, calls):
    tot = build(TreeOfThoughts, SUM, never_done, max_depth=3, scoring="logprob", **settings)
    search = tot(question="1 + 2").search
    assert tot.most_calls({}) == search.calls - search.calls_by_role["restater"] == calls
    assert search.calls <= tot.worst_case_calls()


def test_a_graph_counts_the_parts_of_its_inputs():
    got = build(GraphOfThoughts, Sorting(), sorts(), use_merge=False)
    assert got.most_calls({"numbers": [1] * 16}) == got(numbers=list(range(16))).search.calls == 7
    search = got.replace(calls=7, use_score=False)(numbers=list(range(16))).search
    assert search.stop_reason == "completed"


def test_where_code_decides_the_worst_case_is_the_cap():
    assert TreeOfThoughts(Game24(), use_moves=True).worst_case_calls() == 500
    tot = TreeOfThoughts(SUM, budget=Budget())
    tot.evaluator = dspy.ChainOfThought(tot.evaluator.signature)
    assert tot.worst_case_calls() == TreeOfThoughts(SUM, budget=Budget()).worst_case_calls()
    tot.evaluator = dspy.BestOfN(tot.evaluator, 2, lambda *_: 1, 1)
    assert tot.worst_case_calls() is None

    class Greedy(BestOfN):
        def plan(self, run):
            return run.generate([run.root], 20)

    assert Greedy(SUM).worst_case_calls() == 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_depth": 1}, "nothing to search"),
        ({"strategy": "best_first", "max_depth": 9}, "default cap of 500"),
        ({"strategy": "best_first", "max_depth": 9, "budget": Budget(calls=20)}, None),
        ({}, None),
    ],
)
def test_pointless_or_oversized_settings_are_warned_of_once(settings, message):
    tot = build(TreeOfThoughts, SUM, reasons, **settings)
    with warnings.catch_warnings(record=True, action="always") as caught:
        tot(question="1 + 2")
        tot(question="2 + 3")
    assert [message in str(warning.message) for warning in caught] == ([True] if message else [])
