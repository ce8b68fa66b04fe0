"""Labels from final answers alone."""

import re

import dspy
import pytest

from dspy_thoughts import GraphOfThoughts, ThoughtTuner, TreeOfThoughts, exact_match, invent_examples
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Policy
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.tasks import Game24, Keywords, Sorting
from fakes.players import adds_up, numbers, plays_24, sorts, sums
from fakes.scripted import build, scripted
from labels import agreement

SUM = "question -> answer: int"


def label(program, role, rows, rollouts=4, teacher=None):
    metric = program.task.metric if isinstance(program.task, Sorting | Keywords) else exact_match
    labeller = Labeller(Scorer(metric), Policy(rollouts, teacher), use_oracle=False)
    return labeller.label(SearchPath(program, ""), role, examples_for(program, rows))


def is_sound(text):
    return all(a + b == c for a, b, c in map(numbers, re.findall(r"\d+ \+ \d+ = \d+", text)))


@pytest.mark.parametrize("strategy", ["beam", "chains"])
def test_a_state_after_a_slip_is_labelled_bad_and_each_label_keeps_its_rollouts(strategy):
    states = label(build(TreeOfThoughts, SUM, adds_up(0.25), strategy=strategy), "evaluator", sums(12, 4), 8).states
    sound = [is_sound(state.inputs["state"] + "\n" + state.inputs["candidate"]) for state in states]
    assert 10 < sum(sound) < len(states) - 10
    assert not [state for state, good in zip(states, sound, strict=True) if state.wins and not good]
    assert sum(state.wins == good for state, good in zip(states, sound, strict=True)) > 0.95 * len(states)
    assert all(state.source == "rollouts" and state.won <= state.rollouts > 0 for state in states)


@pytest.mark.parametrize("slip", [1, 6, 13])
def test_bisection_finds_the_first_bad_step_from_few_states(slip):
    honest = adds_up(0)

    def script(call):
        reply = honest(call)
        slips = "next step only" in call.system and call.text.count("=") == slip - 1
        return reply + "0" if slips else reply

    tree = build(TreeOfThoughts, SUM, script, branching=1, max_depth=16)
    states = label(tree, "evaluator", sums(1, 16), rollouts=2).states
    assert min(state.depth for state in states if not state.wins) == slip
    assert len({call.text for call in tree.lm.engine.calls if "Carry on" in call.system}) <= 4


def test_searched_paths_are_evidence_and_are_not_walked_again():
    tree = build(TreeOfThoughts, SUM, adds_up(0), branching=1)
    states = label(tree, "evaluator", sums(1), rollouts=2).states
    assert [(state.label, state.rollouts) for state in states] == [(1, 2)] * 3
    assert not [call for call in tree.lm.engine.calls if "Carry on" in call.system]


def test_the_generator_and_the_answerer_learn_only_from_paths_that_won():
    tree, rows = build(TreeOfThoughts, SUM, adds_up(0.4), strategy="beam"), sums(8)
    steps, answers = (label(tree, role, rows).states for role in ("generator", "answerer"))
    assert {state.depth for state in steps} == {0, 1, 2}
    assert all(is_sound(state.inputs["state"] + " " + state.outputs["step"]) for state in steps)
    assert answers and all(state.outputs["answer"] == sum(numbers(state.inputs["question"])) for state in answers)


@pytest.mark.parametrize(("strategy", "states"), [("beam", 6), ("chains", 2)])
def test_a_teacher_plays_the_rollouts_that_the_student_always_loses(strategy, states):
    tree = build(TreeOfThoughts, SUM, adds_up(1), strategy=strategy)
    assert "every one of" in label(tree, "generator", sums(2)).flaw
    assert len(label(tree, "generator", sums(2), teacher=scripted(adds_up(0))).states) == states


@pytest.mark.parametrize("role", ["generator", "aggregator", "refiner"])
def test_a_graphs_writers_learn_the_reply_that_leads_to_the_best_final_score(role):
    graph = build(GraphOfThoughts, Sorting(), sorts(0.4), use_merge=False)
    states = label(graph, role, invent_examples(Sorting(), 6), rollouts=8).states
    right = [state.outputs["sorted_numbers"] == sorted(state.inputs["numbers"]) for state in states]
    assert len(right) > 2 and sum(right) >= 0.8 * len(right)


def test_a_parts_best_reply_is_not_taught_if_the_whole_is_as_good_without_it():
    replies = {"Chile won.": "Chile", "Peru lost.": "Peru lost", "Wales drew.": "none", "Nepal beat Chad.": "Nepal"}
    graph = build(GraphOfThoughts, Keywords(), lambda call: replies[call.text])
    rows = [{"text": " ".join(replies), "countries": ["Chile", "Peru", "Wales", "Nepal", "Chad"]}]
    states = label(graph, "generator", examples_for(graph, rows)).states
    assert [state.outputs["countries"] for state in states] == [["Chile"], ["Nepal"]]


def test_rollouts_by_listed_moves_agree_with_the_oracle_and_take_no_call():
    found = agreement(build(TreeOfThoughts, Game24(), plays_24(), use_moves=True), invent_examples(Game24(), 2), 4)
    assert found["agreement"] > 0.95 and found["calls a puzzle"] == 0


@pytest.mark.parametrize(("error", "words"), [(1, "rollouts failed"), (0, "rollouts won")])
def test_where_every_rollout_ends_alike_the_roles_stay_untuned_and_the_report_says_why(error, words, workdir):
    teacher = scripted(adds_up(error)) if error else None  # One that always wins has something to teach.
    tuner = ThoughtTuner(trials=2, rollouts=2, baselines=False, ablations=False, teacher=teacher)
    tuned = tuner.compile(build(TreeOfThoughts, SUM, adds_up(error), branching=2), trainset=sums(24))
    assert all(words in role.note for role in tuned.report.roles.values())
    assert not any(predictor.demos for predictor in tuned.predictors())


def test_gold_answers_reach_no_prompt(workdir):
    rows = [dspy.Example(**row, secret="canary").with_inputs("question") for row in sums(24)]
    student = build(TreeOfThoughts, SUM, adds_up(0.3), branching=2)
    ThoughtTuner(trials=2, candidates=1, rollouts=2).compile(student, trainset=rows)
    assert "canary" not in repr(student.lm.engine.calls)
