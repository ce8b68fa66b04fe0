from fractions import Fraction

import dspy
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from dspy_thoughts import IllegalThought, TreeOfThoughts, TreeTask
from dspy_thoughts.tasks import Game24, Game24WithFractions
from dspy_thoughts.tasks.game24 import solvable
from fakes.players import plays_24
from fakes.scripted import CutOff, build, scripted


class Spell(TreeTask[str]):
    """Spell a word."""

    signature = "length: int -> word"
    self_contained = True

    def start(self, length):
        return "_" * length

    def step(self, state, thought):
        if len(thought) != 1:
            raise IllegalThought("one letter at a time")
        return state.replace("_", thought, 1)

    def done(self, state):
        return "_" not in state

    def answer(self, state):
        return state


def speller(steps="a\nb\nc", values=None):
    values = values or {}
    return lambda call: values.get(call.text, 0.1) if call.role == "evaluator" else steps


def spell(script, task=None, **settings):
    return build(TreeOfThoughts, task or Spell(), script, **{"generation": "propose"} | settings)


def with_status(pred, status):
    return [thought for thought in pred.search.graph.thoughts if thought.status == status]


class PerfectEvaluator(dspy.Module):
    def forward(self, candidate):
        left = candidate.partition("dividing ")[2].removesuffix("?").replace(" and", ",").split(", ")
        return dspy.Prediction(value=float(solvable(tuple(map(Fraction, left)))))


@given(st.lists(st.integers(1, 13), min_size=4, max_size=4), st.integers(1, 3))
@example([3, 3, 8, 8], 1)
@example([1, 5, 5, 5], 1)
def test_a_perfect_evaluator_with_listed_moves_solves_every_solvable_puzzle(puzzle, width):
    assume(solvable(tuple(sorted(map(Fraction, puzzle)))))
    tot = TreeOfThoughts(Game24WithFractions(), use_moves=True, beam_width=width)
    tot.evaluator = PerfectEvaluator()
    problem = dspy.Example(numbers=" ".join(map(str, puzzle)))
    pred = tot(**problem)
    assert tot.task.metric(problem, pred) == 1
    assert (pred.search.stop_reason, pred.search.calls, pred.search.by_code) == ("solved", 0, ["moves"])


def test_a_wider_beam_finds_what_a_greedy_one_misses():
    script = speller(values={"a_": 0.9, "b_": 0.8, "aa": 0.2, "bc": 1})
    assert spell(script, beam_width=1)(length=2).word == "aa"
    pred = spell(script, beam_width=2)(length=2)
    assert (pred.word, pred.reasoning, pred.search.stop_reason) == ("bc", "b\nc", "completed")


def test_with_no_beam_limit_it_is_breadth_first_and_values_only_the_leaves():
    pred = spell(speller(values={"cb": 1}), beam_width=None)(length=2)
    assert pred.word == "cb"
    assert pred.search.calls_by_role == {"generator": 4, "evaluator": 9}


def test_the_threshold_prunes_and_the_best_partial_state_is_the_answer():
    pred = spell(speller(values={"b_": 0.6}), beam_width=3, threshold=0.5)(length=2)
    assert pred.word == "b_"
    assert {thought.reason for thought in with_status(pred, "pruned")} == {"below the threshold"}


def test_max_depth_ends_a_branch():
    assert spell(speller("a"), max_depth=2)(length=5).word == "aa___"


def test_illegal_and_repeated_steps_cost_no_place_among_the_branches():
    pred = spell(speller("a\nxx\na\nb\nc"), branching=2)(length=1)
    assert [(t.text, t.status) for t in pred.search.graph.thoughts[1:]] == [
        ("a", "open"),
        ("xx", "illegal"),
        ("a", "merged"),
        ("b", "open"),
    ]
    assert with_status(pred, "illegal")[0].reason == "one letter at a time"


def test_equal_states_from_different_parents_are_merged_and_valued_once():
    tot = build(TreeOfThoughts, Game24(), plays_24(), use_moves=True)
    pred = tot(numbers="1 2 3 4")
    graph = pred.search.graph
    assert any(graph[thought.same_as].parents != thought.parents for thought in with_status(pred, "merged"))
    asked = [call.text for call in tot.lm.engine.calls]
    assert len(asked) == len(set(asked))


def test_a_list_that_is_cut_off_loses_only_its_last_step():
    pred = spell(speller(CutOff("a\nb\nc"), {"c": 1, "b": 0.5}), max_asks=1)(length=1)
    assert (pred.word, pred.search.bad_replies) == ("b", {"cut_off": 1})


def test_a_checked_solution_stops_the_search_at_once():
    class SpellB(Spell):
        def solved(self, state):
            return state.startswith("b")

    pred = spell(speller(), SpellB())(length=3)
    assert (pred.word, pred.search.stop_reason, pred.search.calls) == ("b__", "solved", 1)


def test_a_tasks_score_stands_in_for_the_evaluator_until_handed_back():
    class Scored(Spell):
        def score(self, state):
            return {"a": 0.9, "b": 0.2}.get(state)

    script = speller(values={"b": 1, "c": 0.5})
    by_code, by_model = (spell(script, Scored(), use_score=use)(length=1) for use in (True, False))
    assert (by_code.word, by_code.search.by_code, by_code.search.calls_by_role["evaluator"]) == ("a", ["score"], 1)
    assert (by_model.word, by_model.search.by_code) == ("b", [])


def test_a_bug_in_the_task_stops_the_run():
    class Buggy(Spell):
        def step(self, state, thought):
            return {}[thought]

    with pytest.raises(KeyError):
        spell(speller(), Buggy())(length=1)


def counting(call):
    if call.role == "generator":
        return f"step {call.config.seed}"
    return "42" if call.role == "answerer" else call.rng.random()


def test_a_signature_gets_typed_outputs_from_the_winning_path():
    tot = build(TreeOfThoughts, "question -> answer: int", counting, max_depth=2)
    pred = tot(question="Why?")
    assert pred.answer == 42
    assert tot.lm.engine.calls[-1].field("State") == pred.reasoning
    assert len(pred.reasoning.splitlines()) == 2


@pytest.mark.parametrize("cap", [{"calls": 1}, {"calls": 5}, {"tokens": 900}])
def test_room_is_kept_for_the_answering_call(cap):
    pred = build(TreeOfThoughts, "question -> answer: int", counting, strategy="beam").replace(**cap)(question="Why?")
    assert (pred.answer, pred.search.stop_reason) == (42, "max_" + next(iter(cap)))


def test_only_the_winning_path_reaches_the_trace():
    tot = build(TreeOfThoughts, "question -> answer: int", counting, max_depth=3)
    with dspy.context(trace=[]):
        pred, trace = tot(question="Why?"), dspy.settings.trace
    assert [role for role, _, _ in trace] == [tot.generator] * 3 + [tot.answerer]
    assert "\n".join(outputs.step for _, _, outputs in trace[:3]) == pred.reasoning


def test_each_role_can_have_its_own_model():
    tot = spell(speller())
    tot.evaluator.set_lm(judge := scripted(speller(values={"c": 1})))
    assert tot(length=1).word == "c"
    assert [call.role for call in tot.lm.engine.calls] == ["generator"]
    assert len(judge.engine.calls) == 3


@pytest.mark.parametrize(
    "signature", ["config -> a", "q -> search", "q -> items", "state -> a", "candidate -> a", "verdict -> a"]
)
def test_a_field_name_that_would_clash_is_refused_at_construction(signature):
    with pytest.raises(ValueError, match="Rename that field"):
        TreeOfThoughts(signature)


def test_wrong_inputs_are_refused_before_any_call():
    with pytest.raises(TypeError, match=r"takes the inputs \['length'\]"):
        spell(speller())(size=2)


def test_replace_keeps_tuned_roles_unless_their_fields_change():
    tot = spell(speller())
    tot.generator.demos = tot.evaluator.demos = [dspy.Example(state="_")]
    other = tot.replace(generation="sample", calls=7)
    assert (other.generator.demos, len(other.evaluator.demos), other.budget.calls) == ([], 1, 7)
    assert (tot.settings.generation, tot.budget.calls) == ("propose", 500)


@pytest.mark.parametrize("steps", ["<item>a</item><item>b</item>", "1. a\n2. b"])
def test_in_xml_a_list_is_read_with_or_without_its_item_tags(steps):
    tot = spell(lambda call: f"<steps>{steps}</steps>").replace(adapter="xml", calls=1)
    assert [thought.text for thought in with_status(tot(length=1), "open")[1:]] == ["a", "b"]


def test_an_empty_field_is_counted_as_an_empty_reply():
    tot = spell(lambda call: "<step> </step>", generation="sample", max_asks=1).replace(adapter="xml")
    assert tot(length=1).search.bad_replies == {"empty": 3}


def test_at_the_cap_the_tasks_own_score_still_picks_the_best():
    class Scored(Spell):
        def score(self, state):
            return float(state == "b_")

    letters = iter("ab")
    assert spell(lambda call: next(letters), Scored(), generation="sample").replace(calls=2)(length=2).word == "b_"


class Spelling(TreeTask):
    signature = "word -> spelt"

    def start(self, word):
        return ""

    def step(self, state, thought):
        if len(thought) != 1:
            raise IllegalThought("one letter at a time")
        return state + thought

    def done(self, state):
        return bool(state)

    def answer(self, state):
        return state


@pytest.mark.parametrize(("mended", "spelt", "stop_reason"), [("a", "a", "completed"), ("abc", None, "no_answer")])
def test_after_only_illegal_first_steps_it_asks_again_with_the_reason(mended, spelt, stop_reason):
    def script(call):
        return mended if "ab (one letter at a time)" in call.text else "ab"

    with pytest.warns(match="max_depth=1"):
        pred = build(TreeOfThoughts, Spelling(), script, max_depth=1, max_asks=1)(word="a")
    assert (pred.spelt, pred.search.stop_reason, pred.search.calls) == (spelt, stop_reason, 6)
