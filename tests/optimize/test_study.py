import warnings

import pytest

from dspy_thoughts import SelfConsistency, ThoughtTuner, TreeOfThoughts
from dspy_thoughts.eval.evaluation import Evaluation, Result
from dspy_thoughts.optimize.study.trials import Trial, best_trial, pareto_front
from fakes.players import adds_up, sums
from fakes.scripted import build, scripted

SUM = "question -> answer: int"


def trial(number, scores, tokens):
    results = [
        Result(problem_id="", inputs={}, outputs={}, score=score, measures={}, tokens=tokens) for score in scores
    ]
    return Trial(number=number, point={}, pruned=False, evaluation=Evaluation.of(results))


@pytest.mark.parametrize(
    ("dear", "winner"),
    [([0.5, 0.5, 0.5, 0.5], 0), ([0.7, 0.4, 0.6, 0.4], 0), ([0.6, 0.5, 0.6, 0.6], 1), ([1, 0.5, 0.5, 0.5], 1)],
    ids=["equal", "ahead by noise", "steadily ahead", "ahead once and never behind"],
)
def test_a_dearer_trial_wins_only_by_a_lead_of_a_standard_error(dear, winner):
    assert best_trial([trial(0, [0.5] * 4, 100), trial(1, dear, 300)]).number == winner


def test_the_front_holds_no_trial_that_another_beats():
    trials = [trial(0, [1, 0], 200), trial(1, [1, 0], 100), trial(2, [1, 1], 300), trial(3, [0, 0], 150)]
    assert [found.number for found in pareto_front(trials)] == [1, 2]


def tune(student, problems=40, **options):
    return ThoughtTuner(candidates=0, baselines=False, ablations=False, **options).compile(
        student, trainset=sums(problems)
    )


def votes():
    return build(SelfConsistency, SUM, adds_up(0.35), samples=1)


SAMPLES = {"samples": [1, 5, 25], "temperature": [0.8]}


def test_a_repeated_point_is_not_paid_for_and_a_small_space_ends_the_study(workdir):
    report = tune(student := votes(), trials=9, space=SAMPLES).report
    assert sorted(found.point.get("samples", 0) for found in report.trials) == [0, 1, 5, 25]
    assert len({(call.text, call.config.seed) for call in student.lm.engine.calls}) == len(student.lm.engine.calls)
    assert "no new point" in str(report)


def test_a_token_limit_prunes_dear_trials_and_holds_for_the_winner(workdir):
    tuned = tune(votes(), trials=4, space=SAMPLES, token_limit=400)
    assert tuned.settings.samples == 5
    assert [found.pruned for found in tuned.report.trials if found.point.get("samples") == 25] == [True]
    assert "No trial kept within 1 tokens" in str(tune(votes(), trials=2, token_limit=1).report)


def test_a_program_is_picked_from_the_front_by_budget_with_no_call(workdir):
    report = tune(student := votes(), trials=4, space=SAMPLES, pareto=True).report
    calls = len(student.lm.engine.calls)
    assert [report.pick(tokens=tokens).settings.samples for tokens in (100, 400)] == [1, 5]
    assert len(student.lm.engine.calls) == calls and len(report.front) > 1
    with pytest.raises(ValueError, match="The cheapest takes"):
        report.pick(tokens=1)


def test_the_default_space_of_a_tree_spans_the_strategies_and_asks_each_only_for_its_own_settings(workdir):
    report = tune(build(TreeOfThoughts, SUM, adds_up(0.3), strategy="beam"), 24, trials=9).report
    points = [found.point for found in report.trials[1:]]
    assert len({point["strategy"] for point in points}) > 2
    assert all({"branching", "max_depth", "threshold", "temperature"} <= point.keys() for point in points)
    assert all(("beam_width" in point) == (point["strategy"] in ("beam", "widening")) for point in points)


def test_a_roles_model_is_chosen_and_its_evaluator_is_calibrated_for_it(workdir, recwarn):
    weak, strong = scripted(adds_up(0.5)), scripted(adds_up(0))
    student = build(TreeOfThoughts, SUM, adds_up(0.4), branching=4, beam_width=1)
    fixed = {name: [getattr(student.settings, name)] for name in ("strategy", "branching", "beam_width", "max_depth")}
    fixed |= {
        "threshold": [None],
        "temperature": [0.8],
        "generator.prompt": ["untuned"],
        "answerer.prompt": ["untuned"],
    }
    tuner = ThoughtTuner(
        trials=5, candidates=1, baselines=False, ablations=False, space=fixed | {"evaluator.lm": [weak, strong]}
    )
    tuned = tuner.compile(student, trainset=sums(40))
    assert tuned.evaluator.lm is strong and tuned.report.settings["evaluator.lm"] == strong.model
    assert tuned.evaluator.calibration and not [found for found in recwarn if "calibrated" in str(found.message)]


def test_a_value_that_the_space_fixes_holds_even_where_the_untuned_program_is_as_good(workdir):
    tuned = tune(build(SelfConsistency, SUM, adds_up(0), samples=1), trials=2, space={"samples": [3]})
    assert tuned.settings.samples == tuned.report.pick().settings.samples == 3


def test_the_settings_of_a_trial_that_lost_are_not_warned_of(workdir):
    student, space = build(TreeOfThoughts, SUM, adds_up(0), beam_width=1), {"strategy": ["beam"], "max_depth": [4, 99]}
    space |= {"branching": [3], "beam_width": [1], "temperature": [0.8], "threshold": [None]}
    with warnings.catch_warnings(record=True, action="always") as caught:
        report = tune(student, trials=4, space=space).report
    assert {trial.point.get("max_depth") for trial in report.trials} >= {4, 99}
    assert not [warning for warning in caught if "These settings allow" in str(warning.message)]
