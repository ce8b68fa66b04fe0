"""A tuning's report when a rival, an evaluator or a prompt writer fails, or the test disagrees with validation."""

import pytest

import dspy_thoughts as dt
from dspy_thoughts.eval.evaluation import Evaluation, Result
from dspy_thoughts.optimize.report.report import Report
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import ADVICE, adds_up, heeds, plays_24, sorts, sums, writes_prompts
from fakes.scripted import CutOff, build, scripted

pytestmark = pytest.mark.usefixtures("workdir")

SUM = "question -> answer: int"
QUICK = {"trials": 2, "candidates": 0, "ablations": False}
PUZZLES = dt.invent_examples(Game24(), 16)


def method(right, tokens, of=12, **facts):
    facts |= {"problem_id": "", "inputs": {}, "outputs": {}, "measures": {}, "calls": 1, "tokens": tokens}
    return Evaluation.of([Result(score=n < right, **facts) for n in range(of)])


def text_of(test, recommended="tuned"):
    spent = {"calls": 0, "tokens": 0, "sent_calls": 0, "sent_tokens": 0, "sent_dollars": None, "seconds": 0}
    empty = {"roles": {}, "trials": [], "best_trial": None, "problems": {}, "notes": [], "study": ""}
    test = {"untuned": test["tuned"], **test}
    return " ".join(str(Report(test=test, recommended=recommended, settings={"samples": 3}, **spent, **empty)).split())


def test_no_claim_is_made_against_a_rival_whose_replies_are_empty():
    steps = adds_up(0)
    student = build(
        dt.TreeOfThoughts,
        SUM,
        lambda call: steps(call) if "State:" in call.text else "",
        strategy="beam",
        branching=1,
    )
    rows = sums(12)
    tuner = dt.ThoughtTuner(space={"strategy": ["beam"], "branching": [1]}, orders=1, **QUICK)
    report = tuner.compile(student, trainset=rows[:2], valset=rows[2:4], testset=rows[4:]).report
    text = " ".join(str(report).split())
    assert report.gain(report.rival()).mean == 1 and "Search helped" not in text
    assert "could not run fairly: its replies were empty" in text


def test_a_cheap_baseline_that_answers_does_not_stand_in_for_a_rival_that_failed():
    silent = method(0, 100, answered=False, bad_replies=1)
    text = text_of({"direct": method(2, 10), "vote at equal cost": silent, "tuned": method(12, 100)})
    assert "Search helped" not in text and "unreadable replies: vote at equal cost (12)" in text


def test_a_rival_that_finds_no_solution_with_good_replies_is_fair():
    assert "Search helped" in text_of({"paths at equal cost": method(0, 100, answered=False), "tuned": method(12, 100)})


def mumbles(player):
    return lambda call: "n/a" if call.role in ("evaluator", "voter") else player(call)


def verdicts_paid(student):
    return sum(call.role in ("evaluator", "voter") for call in student.lm.engine.calls)


def test_a_vote_is_tuned_without_an_unreadable_evaluator_and_the_report_shows_one_reply():
    student = build(dt.TreeOfThoughts, SUM, mumbles(adds_up(0.3)), logprobs=False)
    tuner = dt.ThoughtTuner(trials=8, candidates=2, baselines=False, ablations=False, orders=1)
    report = tuner.compile(student, trainset=sums(30)).report
    text = " ".join(report.details().split())
    assert "one reply was 'n/a'" in text and "may be chance" not in text
    assert verdicts_paid(student) <= 20 and len(report.trials) == 8


@pytest.mark.parametrize("evaluation", ["value", "vote"])
def test_a_search_that_needs_an_unreadable_evaluator_is_not_tuned(evaluation):
    student = build(dt.TreeOfThoughts, Game24(), mumbles(plays_24()), branching=3, beam_width=1, evaluation=evaluation)
    with pytest.raises(ValueError, match="one reply was 'n/a'"):
        dt.ThoughtTuner().compile(student, trainset=PUZZLES)
    assert verdicts_paid(student) <= 60


def test_an_evaluator_that_only_needs_demos_is_compiled():
    player = adds_up(0.3)
    student = build(dt.TreeOfThoughts, SUM, lambda call: (player if call.demos else mumbles(player))(call))
    tuner = dt.ThoughtTuner(trials=2, candidates=1, baselines=False, ablations=False, orders=1)
    assert tuner.compile(student, trainset=sums(24)).report.roles["evaluator"].answer_ranking.mean > 0.5


def test_a_rival_that_solves_every_validation_problem_for_less_is_recommended():
    def only_steps(call):
        return plays_24(1 if "an expression" in call.system else 0)(call)

    student = build(dt.TreeOfThoughts, Game24(), only_steps, branching=4, beam_width=3)
    tuner = dt.ThoughtTuner(space={"strategy": ["beam"], "branching": [4], "beam_width": [3]}, **QUICK)
    report = tuner.compile(student, trainset=PUZZLES[:2], valset=PUZZLES[2:5], testset=PUZZLES[5:7]).report
    [rival] = [trial.evaluation for trial in report.baselines if trial.name == "paths at equal cost"]
    assert rival.score.mean == 1 and report.recommended == "paths at equal cost"


@pytest.mark.parametrize(
    ("direct", "recommended", "conflict"),
    [
        (method(8, 10), "tuned", "this advice: direct scores 0.67 for 10 tokens, against 0.58 for 100 tokens"),
        (method(6, 200), "direct", "this advice: tuned scores 0.58 for 100 tokens, against 0.50 for 200 tokens"),
        (method(0, 10), "direct", "this advice: tuned scores 0.58"),
        (method(6, 10), "direct", None),
        (method(8, 200), "tuned", None),
    ],
)
def test_a_test_that_conflicts_with_the_recommendation_is_stated(direct, recommended, conflict):
    text = text_of({"direct": direct, "tuned": method(7, 100)}, recommended)
    assert conflict in text if conflict else "conflicts" not in text


def test_the_report_of_a_discarded_tuning_opens_with_that_fact():
    student = build(dt.SelfConsistency, SUM, adds_up(0), samples=3)
    report = dt.ThoughtTuner(baselines=False, **QUICK).compile(student, trainset=sums(24)).report
    assert str(report).startswith("The tuning was discarded")
    assert "the tuned program" not in str(report) and "against untuned" not in str(report)


@pytest.mark.parametrize(("teleprompter", "note"), [("gepa", "reflections failed"), ("copro", "changed nothing")])
def test_a_prompt_writers_reply_that_is_cut_off_never_becomes_the_instruction(teleprompter, note):
    whole = writes_prompts(lambda call: None)

    def writer(call):
        reply = whole(call)
        return CutOff(reply.removesuffix('"}')) if reply else sorts()(call)

    student = build(dt.GraphOfThoughts, Sorting(), heeds(sorts(0.9), sorts()), samples=1, rounds=0)
    choices = {"teleprompter": {"generator": teleprompter}, "teacher": scripted(writer)}
    space = {f"{role}.prompt": ["untuned"] for role in ("aggregator", "refiner", "evaluator")}
    tuner = dt.ThoughtTuner(trials=2, baselines=False, ablations=False, space=space, **choices)
    report = tuner.compile(student, trainset=dt.invent_examples(Sorting(), 16)).report
    assert not any(ADVICE in call.system for call in student.lm.engine.calls)
    assert any(note in text and "cut off" in text for text in report.notes)
