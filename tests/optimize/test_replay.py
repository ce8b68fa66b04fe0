"""Trials on replies that are paid for, with ranges, and over several models."""

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dspy_thoughts as dt
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.optimize.study.replay import Replay, can_replay
from fakes.players import adds_up, numbers, sums
from fakes.scripted import build, scripted

SUM = "question -> answer: int"


def flaky(call):
    return "" if call.rng.random() < 0.15 else adds_up(0.4)(call)


@given(st.booleans(), st.integers(1, 9), st.sampled_from([None, 1, 2, 3]), st.booleans(), st.integers(0, 3))
def test_a_replay_in_one_order_is_the_real_search(is_tree, samples, lead, extras, models):
    settings = {"samples": samples, "lead": lead, "models": [scripted(flaky) for _ in range(models)]}
    settings |= {"forks": extras, "use_evaluator": extras} if is_tree else {}
    search = build(dt.TreeOfThoughts if is_tree else dt.SelfConsistency, SUM, flaky, **settings)
    examples, scorer = examples_for(search, sums(4)), Scorer(dt.exact_match)
    assert can_replay(search)
    assert Replay(scorer, 1).results(search, examples) == scorer.evaluate(search, examples).results


def test_orders_are_averaged_and_a_later_trial_buys_only_what_it_lacks():
    search = build(dt.SelfConsistency, SUM, adds_up(0.3), samples=6)
    examples, replay, calls = examples_for(search, sums(10)), Replay(Scorer(dt.exact_match), 3), search.lm.engine.calls
    replay.results(search, examples)
    short = replay.results(search.replace(samples=2), examples)
    assert len(calls) == 60 and any(0 < result.score < 1 for result in short)
    assert {(result.calls, len(result.orders)) for result in short} == {(2, 3)}
    replay.results(search.replace(samples=7), examples)
    assert len(calls) == 90


def test_a_tasks_measures_are_averaged_over_the_orders_too():
    class Sums(dt.Task):
        signature = SUM

        def measures(self, example, pred):
            return {"wrong": float(pred.answer != example.answer)}

    search = build(dt.SelfConsistency, Sums(), adds_up(0.3), samples=2)
    results = Replay(Scorer(dt.exact_match), 3).results(search, examples_for(search, sums(10)))
    assert any(0 < result.score < 1 for result in results)
    assert [result.measures["wrong"] for result in results] == pytest.approx([1 - result.score for result in results])


def test_a_greedy_first_sample_keeps_its_place():
    search = build(
        dt.SelfConsistency, SUM, lambda call: f"Reasoning: Hm.\nAnswer: {call.config.temperature > 0:d}", lead=1
    )
    search.lm.kwargs["temperature"] = 0
    [result] = Replay(Scorer(dt.exact_match), 3).results(search, examples_for(search, [{"question": "?", "answer": 0}]))
    assert result.score == 1


def test_numbers_are_ranges_and_later_trials_keep_to_what_is_recorded(workdir, tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    tuner = dt.ThoughtTuner(trials=16, candidates=0, baselines=False, ablations=False, storage=storage, study="s")
    report = tuner.compile(build(dt.SelfConsistency, SUM, adds_up(0.3), lead=2), trainset=sums(30)).report
    kinds = optuna.load_study(study_name="s", storage=storage).trials[1].distributions
    assert kinds["samples"] == optuna.distributions.IntDistribution(1, 16) and kinds["temperature"].low == 0.6
    assert len({trial.point.get("temperature") for trial in report.trials[10:]} - {None}) == 1


def test_models_take_turns():
    first, second = scripted(adds_up(0)), scripted(adds_up(0))
    search = dt.SelfConsistency(SUM, models=[first, second], adapter="compact")(question="1 + 2").search
    assert search.calls_by_model == {first.model: 3, second.model: 2}


def test_the_tuner_picks_the_models_for_dollars(workdir, tmp_path):
    def stubborn(call):
        return f"Reasoning: Add.\nAnswer: {sum(numbers(call.field('Question'))) + 1}"

    _, dear, cheap = models = [scripted(stubborn), scripted(adds_up(0)), scripted(adds_up(0))]
    for lm, price in zip(models, (1, 50, 2), strict=True):
        dt.set_price(lm.model, prompt=price, reply=price)
    student = dt.SelfConsistency(SUM, models=models, lead=2, adapter="compact")
    tuned = dt.ThoughtTuner(trials=8, candidates=0, baselines=False, ablations=False).compile(
        student, trainset=sums(130)
    )
    assert set(tuned.models) == {cheap} and "by model" in " ".join(tuned.report.details().split())
    assert any(trial.point.get("models.2") == dear.model for trial in tuned.report.trials[2:])
    tuned.save(tmp_path / "tuned.json")
    assert dt.load(tmp_path / "tuned.json", models=[cheap])(question="1 + 2").answer == 3


def test_a_saved_program_has_its_models_again(tmp_path):
    dt.TreeOfThoughts(SUM, models=(names := ["openai/gpt-4o-mini", "openai/gpt-4o"])).save(tmp_path / "two.json")
    assert [lm.model for lm in dt.load(tmp_path / "two.json").models] == names
    with pytest.raises(ValueError, match="whole answers"):
        dt.TreeOfThoughts(SUM, strategy="beam", models=names)
