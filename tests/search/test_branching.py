"""A generator is asked again until its branching is full."""

import pytest

import dspy_thoughts as dt
from dspy_thoughts.search.settings import around
from dspy_thoughts.tasks import Game24
from fakes.players import plays_24
from fakes.scripted import build

LETTERS = "abcdefghijklmnopqrstuvwxyz"


class Letter(dt.TreeTask):
    signature = "goal -> letter"

    def start(self, goal):
        return ("", goal)

    def step(self, state, thought):
        if thought not in LETTERS:
            raise dt.IllegalThought("not a letter")
        return (thought, state[1])

    def done(self, state):
        return bool(state[0])

    def solved(self, state):
        return state[0] == state[1]

    def answer(self, state):
        return state[0]


def letters(known, **settings):
    """Each reply has three of the `known` letters, and an illegal step."""

    def script(call):
        return "\n".join([*call.rng.sample(known, 3), "?"]) if "Alternatives" in call.text else call.rng.choice(known)

    return build(dt.TreeOfThoughts, Letter(), script, **{"generation": "propose"} | settings)


def legal_steps(search):
    return {thought.text for thought in search.graph.thoughts[1:] if thought.status != "illegal"}


@pytest.mark.parametrize("generation", ["propose", "sample"])
def test_it_asks_until_there_are_enough_distinct_legal_children(generation):
    tree = letters(LETTERS[:-1], generation=generation, branching=12, max_asks=30)
    search = tree(goal="z").search
    assert len(legal_steps(search)) > len(legal_steps(tree.replace(max_asks=1)(goal="z").search))
    calls = tree.lm.engine.calls[: search.calls]
    assert len({call.config.seed for call in calls}) == len(calls) and len({call.text for call in calls}) == 1


def test_it_stops_when_nothing_new_comes_or_at_a_solution_or_at_the_limit():
    assert letters("abc", branching=8)(goal="z").search.calls == 2
    assert letters("abc", branching=8)(goal="a").search.calls == 1
    limited = letters(LETTERS[:-1], branching=24, max_asks=4)
    assert limited(goal="z").search.calls == 4 <= limited.worst_case_calls()


def test_a_wide_branching_is_asked_for_in_lists_of_eight():
    (tree := letters(LETTERS, branching=24))(goal="?")
    assert {call.field("Alternatives") for call in tree.lm.engine.calls} == {"8"}


def test_free_form_steps_that_agree_are_not_sampled_again():
    tree = build(dt.TreeOfThoughts, "question -> answer", lambda call: "Answer: 3", strategy="beam")
    assert tree(question="?").search.calls_by_role["generator"] == 3


def test_a_stored_tree_asks_once_as_it_was_tuned_to(tmp_path):
    tree = letters(LETTERS)
    state = tree.dump_state()
    del state["tuning"]["settings"]["max_asks"]
    tree.load_state(state)
    assert tree.settings.max_asks == 1


@pytest.mark.parametrize("own", [2, 3, 5, 8, 11, 40])
def test_a_studys_range_reaches_above_and_below_the_students_value(own):
    values = around(own, 1, 2)
    assert own in values and min(values) < own < max(values) and len(values) <= 6


def test_paths_ask_no_evaluator_and_stop_at_the_first_that_is_confirmed():
    tree = build(dt.TreeOfThoughts, Game24(), plays_24(0.5), strategy="paths", iterations=200)
    search = tree(numbers="4 5 6 10").search
    assert search.stop_reason == "solved" and search.calls_by_role.keys() == {"generator"} and search.calls < 200
    assert tree.replace(iterations=2)(numbers="1 1 1 1").search.calls == 6


def test_random_values_cost_no_call_and_repeat():
    tree = build(dt.TreeOfThoughts, Game24(), plays_24(), scoring="random", use_moves=True)
    first, again = (tree(numbers="4 5 6 10").search for _ in range(2))
    scores = [thought.score for thought in first.graph.thoughts if thought.depth == 1 and thought.score]
    assert not first.calls and len(set(scores)) == len(scores) > 5 and first.graph == again.graph
