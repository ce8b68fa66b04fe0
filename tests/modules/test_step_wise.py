"""The step-wise strategies on a plain signature."""

import dspy
import pytest

from dspy_thoughts import AdaptiveGraphOfThoughts, GraphOfThoughts, TreeOfThoughts
from dspy_thoughts.tasks import Game24
from fakes.players import adds_up
from fakes.scripted import build

SUM = "question -> answer: int"
NINE = " + ".join("123456789")
each_strategy = pytest.mark.parametrize("strategy", ["beam", "widening", "dfs", "best_first", "mcts"])


def stepping(children, values=lambda step: 0.7, **settings):
    """`children` lists the steps after each last step. The answerer repeats the last number that it is shown."""
    given = {last: iter(steps) for last, steps in children.items()}

    def script(call):
        last = call.field("State").splitlines()[-1]
        if call.role == "evaluator":
            return values(call.field("Candidate"))
        return last if call.role == "answerer" else next(given[last])

    return build(TreeOfThoughts, SUM, script, concurrency=1, scoring="logprob", **{"strategy": "beam", **settings})


@each_strategy
def test_a_path_that_is_cut_is_reasoned_to_its_end_and_the_result_says_so(strategy):
    pred = build(TreeOfThoughts, SUM, adds_up(0), strategy=strategy)(question=NINE)
    assert (pred.answer, pred.search.stop_reason) == (45, "max_depth")
    assert pred.reasoning.endswith("36 + 9 = 45") and "cut after 4 steps" in pred.search.summary()


@pytest.mark.parametrize(("limit", "reason"), [({"calls": 4}, "max_calls"), ({"max_expansions": 2}, "max_expansions")])
def test_so_is_one_that_a_cap_cuts(limit, reason):
    pred = build(TreeOfThoughts, SUM, adds_up(0), strategy="beam").replace(**limit)(question=NINE)
    assert (pred.answer, pred.search.stop_reason) == (45, reason) and "was cut" in pred.search.note


def test_a_path_that_ends_by_itself_is_completed():
    search = build(TreeOfThoughts, SUM, adds_up(0), strategy="beam")(question="2 + 2").search
    assert (search.stop_reason, search.note) == ("completed", None)


def test_finished_leaves_vote():
    tree = stepping(
        {"none": ["Answer: 7", "Answer: 8 pens", "**Answer:** 8"]}, lambda step: 0.8 if "7" in step else 0.7
    )
    pred = tree(question="How many pens?")
    assert pred.answer == 8 and [len(vote.thoughts) for vote in pred.search.votes] == [2, 1]


def test_a_shallow_guess_does_not_win_a_tie():
    tree = stepping({"none": ["Answer: 7", "4 + 4 = 8"], "4 + 4 = 8": ["Answer: 8", ""]}, branching=2)
    assert tree(question="?").answer == 8


@each_strategy
def test_an_unreadable_verdict_is_unknown_and_not_0(strategy):
    def values(step):
        return 0.3 if "7" in step else "Hard to say."

    pred = stepping({"none": ["Answer: 7", "Answer: 8"]}, values, strategy=strategy, branching=2, threshold=0.2)(
        question="?"
    )
    assert (pred.answer, pred.search.graph[2].score, pred.search.calls) == (8, None, 5)


def test_a_step_may_span_lines_and_speak_of_the_answer_without_ending_the_path():
    first = "Now, for the answer: add them.\n- 4 + 4 = 8"
    pred = stepping({"none": [first], "- 4 + 4 = 8": ["So it is 8. Answer: 8"]}, branching=1)(question="?")
    assert [thought.text for thought in pred.search.graph.thoughts[1:]] == [first, "So it is 8. Answer: 8"]


def test_only_a_role_that_answers_is_told_to_produce_the_answer():
    for module in TreeOfThoughts(SUM, reflect=True), GraphOfThoughts(SUM), AdaptiveGraphOfThoughts(SUM):
        for signature in module.roles().values():
            assert ("produce the fields `answer`" in signature.instructions) == ("answer" in signature.output_fields)
    assert TreeOfThoughts(dspy.Signature(SUM, "Count.")).evaluator.signature.instructions.startswith("Count.")


@pytest.mark.parametrize(
    ("adapter", "reply"),
    [
        ("compact", "Here are some steps:\n1. 4 + 5 = 9\n2. 6 + 10 = 16"),
        ("xml", "<steps>Two that may help\n- 4 + 5 = 9\n- 6 + 10 = 16</steps>"),
        ("xml", "<steps><item>1. 4 + 5 = 9</item><item>2. 6 + 10 = 16</item></steps>"),
    ],
)
def test_numbered_proposals_after_a_preamble_are_the_steps(adapter, reply):
    tree = build(TreeOfThoughts, Game24(), lambda call: reply).replace(adapter=adapter, calls=1)
    found = [(thought.text, thought.status) for thought in tree(numbers="4 5 6 10").search.graph.thoughts[1:]]
    assert found == [("4 + 5 = 9", "open"), ("6 + 10 = 16", "open")]
