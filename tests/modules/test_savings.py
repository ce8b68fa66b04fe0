"""Requests that a search does not make, and waits that it does not have."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_thoughts import Budget, GraphOfThoughts, SelfConsistency, TreeOfThoughts, invent_examples
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, numbers, plays_24, reasons, sorts
from fakes.scripted import build, scripted
from fakes.server import Fault, Server

SUM = "question -> answer: int"
PATIENCE = 20


def test_a_child_is_valued_while_its_sibling_is_still_being_written():
    valued = threading.Event()

    def script(call):
        if call.role == "evaluator":
            valued.set()
        elif "next step" in call.system and not call.config.temperature:
            assert valued.wait(PATIENCE)
        return 0.5 if call.role == "evaluator" else f"Answer: {call.config.seed}"

    tree = build(TreeOfThoughts, SUM, script, branching=4, beam_width=1, scoring="logprob")
    assert tree(question="1 + 2").search.calls_by_role["evaluator"] == 4


@pytest.mark.parametrize("puzzle", invent_examples(Game24(), 3))
def test_valuing_early_changes_neither_the_graph_nor_the_count(puzzle):
    early = build(TreeOfThoughts, Game24(), plays_24(0.3), scoring="logprob", delay=0.002)
    first, second = (tree(**puzzle.inputs()).search for tree in (early, early.replace(eager=False)))
    assert (first.graph.model_dump(), first.calls) == (second.graph.model_dump(), second.calls)


def test_a_merge_starts_when_its_own_parts_are_ready_and_the_graph_is_the_same():
    merged, slow = threading.Event(), [15, 14, 13, 12]

    def script(call):
        if call.role == "aggregator":
            merged.set()
        elif numbers(call.text) == slow:
            assert merged.wait(PATIENCE)
        return sorts()(call)

    graph, inputs = build(GraphOfThoughts, Sorting(), script, use_merge=False), list(range(16))[::-1]
    late_first, in_order = (graph(numbers=inputs).search.graph.model_dump() for _ in range(2))
    assert late_first == in_order and late_first["thoughts"][-1]["outputs"] == {"sorted_numbers": sorted(inputs)}


@given(
    st.lists(st.lists(st.sampled_from([0, 0.5, 1]), min_size=3, max_size=3), min_size=2, max_size=6), st.integers(1, 3)
)
def test_a_choice_made_on_fewer_samples_is_the_one_that_all_would_make(verdicts, keep):
    still = Cutoff(keep).undecided([(sum(own[:2]) / 3, (sum(own[:2]) + 1) / 3) for own in verdicts])
    scores = [sum(own) / 3 if is_open else sum(own[:2]) / 2 for own, is_open in zip(verdicts, still, strict=True)]

    def kept(by):
        return set(sorted(range(len(verdicts)), key=lambda n: -by[n])[:keep])

    assert kept(scores) == kept([sum(own) for own in verdicts])


@pytest.mark.parametrize(("evaluation", "calls"), [("value", 3 * 3), ("vote", 3)])
def test_sampling_stops_once_the_choice_is_settled(evaluation, calls):
    def script(call):
        if call.role == "voter":
            return next(line[0] for line in call.text.splitlines() if "good" in line)
        if call.role == "evaluator":
            return float("good" in call.text)
        return "Answer: 1, good" if not call.config.temperature else f"Answer: {call.config.seed}"

    tree = build(TreeOfThoughts, SUM, script, beam_width=1, evaluation=evaluation, scoring="verdict", value_samples=5)
    pred = tree(question="Which?")
    assert "good" in pred.reasoning and pred.search.calls_by_role["evaluator"] == calls


def test_widening_is_greedy_on_an_easy_problem_and_as_good_as_the_beam_on_hard_ones():
    def run(strategy, error):
        tree = build(TreeOfThoughts, Game24(), plays_24(error), strategy=strategy)
        searches = [tree(**puzzle.inputs()).search for puzzle in invent_examples(Game24(), 6)]
        return sum(search.stop_reason == "solved" for search in searches), sum(search.calls for search in searches)

    assert run("widening", 0)[1] < run("beam", 0)[1] / 2
    assert run("widening", 0.4)[0] >= run("beam", 0.4)[0]


@pytest.mark.parametrize(("scoring", "words"), [("logprob", ["No", "Yes"]), ("verdict", ["impossible", "sure"])])
def test_siblings_are_valued_in_one_request_with_the_evaluators_demos(scoring, words):
    def script(call):
        if call.role != "evaluator":
            return "Answer: 1, good" if not call.config.temperature else f"Answer: {call.config.seed}"
        assert [reply for _, reply in call.demos] == [", ".join(words)]
        return ", ".join(words["good" in line] for line in call.field("Candidates").splitlines())

    tree = build(TreeOfThoughts, SUM, script, branching=6, beam_width=1, value_batch=3, scoring=scoring)
    tree.evaluator.demos = [
        {"question": "Q", "state": "", "candidate": word, "promising": word} for word in ("No", "Yes")
    ]
    search = tree(question="Which?").search
    assert [thought.score for thought in search.graph.thoughts[1:]] == [1, 0, 0, 0, 0, 0]
    assert search.calls_by_role["evaluator"] == 2


def test_identical_requests_in_flight_are_sent_once():
    tree = TreeOfThoughts(SUM, lm=scripted(reasons, delay=0.01, cache=True), adapter="compact", scoring="logprob")
    with ThreadPoolExecutor(4) as pool:
        searches = [pred.search for pred in pool.map(lambda _: tree(question="1 + 2"), range(4))]
    assert len(tree.lm.engine.calls) == searches[0].calls == sum(search.sent_calls for search in searches)


def refuses_n(body, headers):
    if "n" in body:
        raise Fault(400, "n is not supported")


@pytest.mark.parametrize(
    ("options", "first", "later"), [({}, 2, 2), ({"most_choices": 1}, 5, 5), ({"before": refuses_n}, 6, 5)]
)
def test_samples_share_a_request_where_the_server_really_gives_them(options, first, later):
    with Server(lambda call: f"Reasoning: Luck.\nAnswer: {call.config.seed}", **options) as server:
        votes = SelfConsistency(SUM, lm=server.lm(), adapter="compact", samples=5)
        searches = [votes(question="Which?").search for _ in range(2)]
    assert [search.calls for search in searches] == [first, later] and len(server.requests) == first + later
    assert all(len({thought.text for thought in search.graph.thoughts[1:]}) == 5 for search in searches)
    assert sum(search.tokens for search in searches) == server.prompt_tokens + server.reply_tokens


def test_samples_that_would_not_fit_the_cap_in_one_request_go_in_several():
    with Server(adds_up()) as server:
        votes = SelfConsistency(SUM, lm=server.lm(), samples=40, adapter="compact", budget=Budget(tokens=30_000))
        search = votes(question="1 + 2").search
    assert (search.stop_reason, len(search.graph) - 1) == ("completed", 40)
    assert not any("n" in request for request in server.requests)


def test_a_roles_prompts_share_all_that_comes_before_the_state():
    tree = build(TreeOfThoughts, SUM, adds_up(), strategy="beam")
    tree.evaluator.demos = [{"question": "1 + 1", "state": "", "candidate": "1 + 1 = 2", "promising": "Yes"}]
    tree(question="1 + 2 + 3")
    asked = [call for call in tree.lm.engine.calls if call.role == "evaluator"]
    assert (
        len(asked) > 1
        and len({repr((call.system, call.demos, call.text.partition("State:")[0])) for call in asked}) == 1
    )


@pytest.mark.parametrize(("settings", "valued_depths"), [({}, {1, 2}), ({"strategy": "dfs", "try_last": True}, {1})])
def test_a_thought_one_step_from_a_proof_is_tried_before_its_rivals_are_paid_for(settings, valued_depths):
    graph = build(TreeOfThoughts, Game24(), plays_24(), **settings)(numbers="4 5 6 10").search.graph
    assert len({thought.parents[0] for thought in graph.thoughts if thought.depth == 3}) == 1
    assert {t.depth for t in graph.thoughts if t.score is not None and t.depth < 3} == valued_depths


def test_no_price_is_looked_up_after_each_reply_of_a_server_of_ones_own(monkeypatch):
    looked_up = []
    monkeypatch.setattr("dspy.clients.costs.model_info", lambda *name, **_: looked_up.append(name) or {})
    with Server(plays_24()) as server:
        tree = TreeOfThoughts(Game24(), lm=(lm := server.lm()), adapter="compact")
        assert tree(numbers="4 5 6 10").search.calls == len(lm.history) and not looked_up
        lm("4 5 6 10")
    assert looked_up
