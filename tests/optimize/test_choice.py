"""The choice between the untuned program, the trials and the baselines."""

import pytest

import choices
import dspy_thoughts as dt
from dspy_thoughts.eval.evaluation import Evaluation, Result
from dspy_thoughts.optimize.study.choice import choose, recommend
from dspy_thoughts.optimize.study.trials import Trial
from fakes.players import adds_up, numbers, sums
from fakes.scripted import build

SUM = "question -> answer: int"


def trial(number, scores, tokens=100, **facts):
    results = [Result(problem_id="", inputs={}, outputs={}, score=s, measures={}, tokens=tokens) for s in scores]
    point = {"samples": number} if number else {}
    return Trial(number=number, point=point, pruned=False, evaluation=Evaluation.of(results), **facts)


def chosen(trials, later, limit=None):
    return choose(trials, limit, lambda _: len(later), lambda _: later).point.get("samples", 0)


@pytest.mark.parametrize(("later", "winner"), [([1, 0] * 15, 1), ([1, -1, 0] * 10, 0), ([], 0)])
def test_a_lead_in_validation_has_to_hold_on_further_problems(later, winner):
    assert chosen([trial(0, [1] * 6 + [0] * 6), trial(1, [1] * 8 + [0] * 4)], later) == winner


@pytest.mark.parametrize(("further", "winner"), [(10, 0), (100, 1)])
def test_a_cheaper_equal_needs_enough_problems_to_rule_out_a_loss(further, winner):
    assert chosen([trial(0, [1, 0] * 6), trial(1, [1, 0] * 6, 50)], [0] * further) == winner


def test_an_untuned_program_that_is_not_allowed_does_not_stand():
    assert chosen([trial(0, [1, 1], 500), trial(1, [1, 0])], [], limit=200) == 1
    assert chosen([trial(0, [1, 1], in_space=False), trial(1, [1, 0])], []) == 1


def test_a_baseline_is_recommended_only_if_it_validates_no_worse_within_the_limit():
    search, good, bad = (
        trial(1, [1, 1, 0], 900),
        trial(-1, [1, 1, 1], 500, baseline="vote"),
        trial(-2, [1, 0, 0], baseline="direct"),
    )
    assert recommend(search, [good, bad], 1000) == "vote"
    assert recommend(search, [bad], None) == "tuned"
    assert recommend(trial(1, [0, 0, 0], 50), [good, bad], 200) == "direct"


def test_the_test_problems_decide_nothing(workdir):
    tuner = dt.ThoughtTuner(trials=3, candidates=1, ablations=False)

    def tune(test):
        student = build(dt.TreeOfThoughts, SUM, adds_up(0.4, 0.1))
        return tuner.compile(student, trainset=sums(24), testset=test).report

    right, wrong = (tune([row | {"answer": row["answer"] + off} for row in sums(48)[40:]]) for off in (0, 1))
    assert right.test["tuned"].score.mean > wrong.test["tuned"].score.mean
    assert (right.settings, right.recommended, right.evidence) == (wrong.settings, wrong.recommended, wrong.evidence)
    assert "This test may miss a gain under" in " ".join(str(wrong).split())


def test_demos_that_help_only_on_the_validation_problems_are_not_returned(workdir):
    rows = sums(60)
    lucky = {row["question"] for row in rows[:5]}

    def script(call):
        terms = numbers(question := call.field("Question"))
        is_right = question in lucky if call.demos else terms[0] % 2
        return f"Reasoning: Add.\nAnswer: {sum(terms) + (not is_right)}"

    tuner = dt.ThoughtTuner(trials=3, candidates=1, demos=2, baselines=False, ablations=False)
    tuned = tuner.compile(build(dt.ChainOfThought, SUM, script), trainset=rows[9:], valset=rows[:5], testset=rows[5:9])
    assert tuned.report.trials[1].evaluation.score.mean == 1 and not tuned.generator.demos
    assert tuned.report.evidence.problems == 5 + 51 - 2 and "Kept the untuned program" in tuned.report.details()


def test_a_clear_gain_is_found_on_a_model_whose_truth_is_known(workdir):
    assert choices.true_gain(0, 60, shift=3)[0] > 0.3
