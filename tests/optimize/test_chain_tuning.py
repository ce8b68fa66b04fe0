"""Tuning a tree of whole chains."""

import dspy
import pytest

from dspy_thoughts import ThoughtTuner, TreeOfThoughts, evaluate, load
from fakes.players import adds_up, numbers, sums
from fakes.scripted import build

SUM = "question -> answer: int"
pytestmark = pytest.mark.usefixtures("workdir")


def tune(script, rows=60, student=None, **options):
    tuner = ThoughtTuner(**{"trials": 6, "candidates": 1, "demos": 2, "baselines": False, **options}, ablations=False)
    return tuner.compile(student or build(TreeOfThoughts, SUM, script), trainset=sums(rows))


def judging(judge):
    writer = adds_up(0.3)
    return lambda call: judge(call) if call.role == "evaluator" else writer(call)


def test_the_first_trials_are_a_stopping_vote_and_one_chain_and_the_rest_go_step_by_step_too():
    report = tune(adds_up(0.3), rows=30, trials=12).report
    points = [trial.point for trial in report.trials[1:]]
    assert (points[0]["lead"], points[1]["samples"]) == (2, 1) and "branching" not in points[0]
    assert not any(point.get("forks") for point in points)
    step_wise = next(trial for trial in report.trials[1:] if trial.point["strategy"] != "chains")
    assert "lead" not in step_wise.point and step_wise.evaluation.score.mean > 0


def test_forks_are_tuned_where_the_student_has_them():
    student = build(TreeOfThoughts, SUM, adds_up(0.3), forks=True)
    point = tune(None, 30, student, trials=2, candidates=0).report.trials[1].point
    assert point["forks"] and {"branching", "beam_width"} <= point.keys()


def test_a_step_wise_trial_gets_demos_cut_from_the_compiled_chains():
    student = build(TreeOfThoughts, SUM, adds_up(0.4, 0.02), strategy="chains")
    tuned = tune(None, 30, student, trials=3, space={"strategy": ["beam"]})
    assert [demo.state.count("=") for demo in tuned.generator.demos] == [0, 1]
    assert all(a + b == c for a, b, c in (numbers(demo.step) for demo in tuned.generator.demos))


def test_a_spaces_settings_go_to_the_strategies_that_have_them():
    space = {"strategy": ["beam"], "threshold": [0.1]}
    point = tune(adds_up(0.3), 30, trials=2, candidates=0, space=space).report.settings
    assert (point["strategy"], point["threshold"]) == ("beam", 0.1) and "lead" not in point
    with pytest.raises(ValueError, match="'lead' does not apply to the strategy beam"):
        tune(None, 30, build(TreeOfThoughts, SUM, adds_up(0.3), strategy="beam"), space={"lead": [2]})


def test_a_generator_of_the_users_is_kept_in_every_trial():
    student = build(TreeOfThoughts, SUM, adds_up(0.3))
    student.generator = dspy.ChainOfThought(SUM)
    report = tune(None, 30, student, trials=8).report
    assert all(type(report.program(trial).generator) is dspy.ChainOfThought for trial in report.trials)


def test_labels_take_no_chain_but_those_that_a_search_would_sample():
    tuned = tune(adds_up(0.3), trials=2)
    written = [call for call in tuned.lm.engine.calls if call.role == "generator"]
    assert tuned.report.roles["evaluator"].train_states and not any("State:" in call.text for call in written)
    assert len({call.config.seed for call in written}) <= 12 and len(set(map(repr, written))) == len(written)


@pytest.mark.parametrize(("judge", "offered"), [(adds_up(0), True), (lambda call: call.rng.random(), False)])
def test_the_evaluator_may_weigh_votes_only_if_it_ranks_right_above_wrong_within_a_problem(judge, offered):
    report = tune(judging(judge), rows=90, trials=9).report
    assert any(trial.point.get("use_evaluator") for trial in report.trials) == offered
    assert ("which may be chance" in " ".join(report.details().split())) != offered


def test_an_evaluator_that_only_knows_the_hard_problems_is_not_trusted():
    writers = adds_up(0.1), adds_up(0.6)

    def script(call):
        hard = numbers(call.field("Question"))[0] % 2
        return 0.9 - 0.8 * hard if call.role == "evaluator" else writers[hard](call)

    assert tune(script, rows=90, trials=2).report.roles["evaluator"].answer_ranking.mean == 0.5


def test_confidence_is_calibrated_saved_and_dropped_when_the_search_changes(tmp_path):
    def script(call):
        """Always sure of itself, and wrong on three problems in four."""
        terms = numbers(call.field("Question"))
        return f"Reasoning: Add.\nAnswer: {sum(terms) + bool(terms[0] % 4)}"

    tuned = tune(script, rows=170, trials=2, candidates=0)
    assert not tune(script, rows=60, trials=2, candidates=0)(question="1 + 2").search.calibrated
    tuned.save(tmp_path / "tuned.json")
    loaded = load(tmp_path / "tuned.json", lm=tuned.lm)
    assert loaded(question="1 + 2").search.confidence == pytest.approx(0.3, abs=0.12)
    assert loaded.replace(temperature=1)(question="1 + 2").search.confidence == 0.75


def test_answers_that_tie_in_confidence_count_in_part_toward_the_more_confident_half():
    replies = iter([1, 1, 0, 1, 1, 1, 0, 1, 1, 1, 1, 0, 0, 0])
    tree = build(TreeOfThoughts, SUM, lambda call: f"Reasoning: Hm.\nAnswer: {next(replies)}", concurrency=1)
    found = evaluate(tree, [{"question": str(n), "answer": 1} for n in range(4)])
    assert found.scores == [1, 1, 1, 0] and found.confident_error == pytest.approx(1 / 6)


def test_a_tuning_in_which_nothing_scores_shows_a_gold_value_beside_a_reply_and_stops():
    tree = build(TreeOfThoughts, "question -> answer", adds_up(0))
    rows = [dspy.Example(question=f"{n} + 1", answer="lots").with_inputs("question") for n in range(40)]
    with pytest.raises(ValueError, match=r"scored 0.*gold value answer='lots', and got the reply answer='\d+'"):
        ThoughtTuner().compile(tree, trainset=rows)
    assert len(tree.lm.engine.calls) <= 36
