"""Picking from a finished tuning, and going on from one."""

from pathlib import Path

import dspy
import mlflow
import pytest

import dspy_thoughts as dt
from fakes.players import adds_up, sums
from fakes.scripted import build, scripted

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.tracked, pytest.mark.slow]
TUNER = dt.ThoughtTuner(trials=4, candidates=2, demos=2)


@pytest.fixture(scope="module")
def tuning(_store):
    student = build(dt.TreeOfThoughts, "question -> answer: int", adds_up(0.6, 0.1))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_store)
        return student, TUNER.compile(student, trainset=sums(60))


def file_of(report, name):
    folder = mlflow.MlflowClient(report.tracking_uri).get_run(report.run_id).info.artifact_uri
    return Path(folder.removeprefix("file://"), name)


def test_each_point_of_the_front_is_picked_from_the_run_with_no_call(tuning):
    student, tuned = tuning
    calls, report = len(student.lm.engine.calls), tuned.report
    for tokens in (trial.evaluation.tokens for trial in report.front):
        picked, held = dt.pick(report.run_name, tokens=tokens), report.pick(tokens=tokens)
        assert type(picked) is type(held) and picked.tuning.dump_state() == held.tuning.dump_state()
    assert len(student.lm.engine.calls) == calls and any(trial.baseline for trial in report.front)
    with pytest.raises(ValueError, match="The cheapest takes"):
        dt.pick(report.run_id, tokens=1)
    with pytest.raises(ValueError, match="0 tunings"):
        dt.pick(f"trial-0/{report.run_name}")


def test_more_rows_cost_only_their_own_calls(tuning):
    student, tuned = tuning
    before = set(map(repr, student.lm.engine.calls))
    student.lm.engine.calls.clear()
    more = TUNER.compile(student, trainset=sums(110), start=tuned.report.run_name)
    assert before.isdisjoint(map(repr, student.lm.engine.calls))
    assert (
        more.report.trials[1].point == next(t for t in tuned.report.trials if t.number == tuned.report.best_trial).point
    )
    assert more.report.program(more.report.trials[1]).generator.demos == tuned.generator.demos
    earlier = more.report.program("earlier run")
    assert earlier.generator.demos == list(map(dict, tuned.generator.demos)) and earlier.settings == tuned.settings
    assert more.report.test["earlier run"].score.n == more.report.test["tuned"].score.n


def test_another_model_gets_the_prompts_and_new_calibrations(tuning):
    (other := tuning[0].deepcopy()).lm = scripted(adds_up(0.6, 0.3))
    report = TUNER.compile(other, trainset=sums(60), start=tuning[1].report.run_id).report
    first = report.program(report.trials[1])
    assert first.generator.demos == tuning[1].generator.demos and first.tuning.model.model == other.lm.model
    assert report.test["earlier run"].calls_by_model.keys() == {other.lm.model}
    assert first.tuning.test is None and tuning[1].tuning.test


def test_problems_that_the_run_learnt_from_cannot_be_tested_on(tuning):
    with pytest.raises(ValueError, match=r"was tuned on \d+ of these test problems"):
        TUNER.compile(tuning[0], trainset=sums(110)[60:], testset=sums(60), start=tuning[1].report.run_id)


def test_a_run_of_the_first_release_gives_its_prompts(tuning):
    student, tuned = tuning
    old = TUNER.compile(student, trainset=sums(60)).report
    for name in ("learnt.json", "replies.json.gz"):
        file_of(old, name).unlink()
    report = TUNER.compile(student, trainset=sums(70), start=old.run_id).report
    assert report.program(report.trials[1]).generator.demos == tuned.generator.demos


def test_a_run_of_a_later_release_is_refused_before_any_call():
    student = build(dt.SelfConsistency, "question -> answer: int", adds_up(0))
    report = dt.ThoughtTuner(trials=2, candidates=0, baselines=False).compile(student, trainset=sums(30)).report
    file_of(report, "learnt.json").write_text('{"format": 2, "roles": []}')
    student.lm.engine.calls.clear()
    with pytest.raises(ValueError, match="newer than 1"):
        TUNER.compile(student, trainset=sums(40), start=report.run_id)
    assert not student.lm.engine.calls


def test_a_pipelines_trial_is_picked_into_a_pipeline():
    class Pipeline(dspy.Module):
        def __init__(self):
            self.solve = dt.SelfConsistency("question -> answer: int", adapter="compact")

        def forward(self, question):
            return self.solve(question=question)

    with dspy.context(lm=scripted(adds_up(0))):
        run = dt.ThoughtTuner(trials=3, candidates=0).compile(Pipeline(), trainset=sums(30)).report.run_id
    assert dt.pick(run, into=Pipeline()).solve.settings.samples == 1
    with pytest.raises(ValueError, match="tuned a pipeline"):
        dt.pick(run)
