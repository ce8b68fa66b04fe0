from random import Random

import mlflow
import pytest

import dspy_thoughts as dt
from dspy_thoughts.tracking.store import store_uri
from fakes.scripted import build, scripted

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.real_model]

SAFE, DEADLY = ["meadow", "garden", "orchard", "village"], ["lava", "poison", "quicksand", "landmine"]
SMALL = {"layers": 1, "problems": 12}
QUICK = {"ablations": False, "trials": 4, "candidates": 0, "baselines": False}


class Trail(dt.TreeTask):
    """Walk three steps and stay alive."""

    signature = "walker -> trail"
    self_contained = True

    def start(self, walker):
        return (walker,)

    def moves(self, state):
        rng = Random(repr(state))
        return rng.sample([rng.choice(SAFE), *rng.sample(DEADLY, 2)], 3)

    def step(self, state, thought):
        return (*state, thought)

    def done(self, state):
        return len(state) == 4

    def question(self, state):
        return " ".join(state[1:])

    def answer(self, state):
        return self.question(state)

    def metric(self, example, pred):
        return float(is_safe(pred.trail))


def is_cascade(search):
    return isinstance(search.evaluator, dt.Cascade)


def is_safe(text):
    return not any(word in text for word in DEADLY)


def judges(error):
    return lambda call: 0.6 * (is_safe(call.text) != (call.rng.random() < error)) + 0.4 * call.rng.random()


def trail(error):
    return build(dt.TreeOfThoughts, Trail(), judges(error), beam_width=1)


def labelled(count, seed=0):
    """One in five is a winner, and the labels are soft."""
    rng, rows = Random(seed), []
    for n in range(count):
        words = rng.choices(SAFE, k=2) + rng.choices(DEADLY if n % 5 else SAFE, k=1)
        inputs = {"candidate": " ".join(rng.sample(words, 3))}
        rows.append(
            {"problem_id": f"{seed}-{n // 5}", "role": "evaluator", "inputs": inputs, "label": 0.1 if n % 5 else 0.8}
        )
    return rows


WALKERS = [{"walker": f"walker {n}"} for n in range(40)]


@pytest.fixture(scope="module")
def trained():
    return dt.EvaluatorTrainer(**SMALL).compile(trail(0.5), trainset=labelled(100))


def test_a_head_learns_from_soft_labels_with_few_winners_and_asks_no_model(trained):
    assert dt.evaluate_states(trained, labelled(60, seed=1)).auroc.mean > 0.95
    found = dt.evaluate(trained, WALKERS)
    assert found.score.mean > 0.9 and not trained.lm.engine.calls
    assert dt.evaluate(trained.replace(band=1), WALKERS).score.mean < 0.5


def test_fine_tuning_learns_shows_progress_and_follows_its_seed():
    def tuned(seed, progress=None):
        trainer = dt.EvaluatorTrainer("finetune", epochs=2, learning_rate=1e-3, seed=seed, **SMALL)
        return trainer.compile(trail(0.5), trainset=labelled(100), progress=progress)

    seen = []
    first, again, other = tuned(0, seen.append), tuned(0), tuned(1)
    assert first.evaluator.cheap.fields == again.evaluator.cheap.fields != other.evaluator.cheap.fields
    assert dt.evaluate_states(first, labelled(60, seed=1)).auroc.mean > 0.9
    assert [(status.done, status.total) for status in seen][-2:] == [(1, 2), (2, 2)]


@pytest.mark.tracked
def test_the_tuner_trains_in_rounds_on_rollouts_logs_the_curve_and_says_when_it_is_repaid():
    tuner = dt.ThoughtTuner(teleprompter={"evaluator": dt.EvaluatorTrainer(**SMALL)}, **QUICK)
    student = trail(0.35)
    assert "cheap evaluator" in tuner.estimate(student, trainset=WALKERS).stages
    report = (tuned := tuner.compile(student, trainset=WALKERS)).report
    [cascade] = report.cascades.values()
    assert is_cascade(tuned) and report.finding() == 1 and not is_cascade(student)
    assert cascade.cheap_ranking > cascade.prompted_ranking and {step["round"] for step in cascade.curve} == {1, 2}
    assert f"repaid after {report.repaid_after():,} problems" in report.details()
    curve = mlflow.MlflowClient(store_uri()).get_metric_history(report.run_id, "training.val_auroc")
    assert [point.value for point in curve] == [step["val_auroc"] for step in cascade.curve]


def tuned_by_default(error):
    tuner = dt.ThoughtTuner(trials=2, candidates=1, baselines=False)
    return tuner.compile(trail(error), trainset=WALKERS[:24], valset=WALKERS[24:30], testset=WALKERS[30:])


def test_where_labels_are_free_an_evaluator_is_trained_unasked_and_measured(monkeypatch):
    monkeypatch.setattr("dspy_thoughts.optimize.training.trainer.MIN_STATES", 50)
    report = (tuned := tuned_by_default(0.5)).report
    role = report.roles["evaluator"]
    assert tuned.evaluator.cheap.weights and role.trained and role.after > 0.9 > role.before and not role.note
    assert report.ablations["no evaluator"].is_clear and not is_cascade(report.program("evaluator"))


def test_with_no_model_to_download_the_default_tuner_goes_on_and_says_so(monkeypatch):
    def offline(*_, **__):
        raise OSError("We couldn't connect to the hub.")

    monkeypatch.setattr("dspy_thoughts.optimize.training.trainer.MIN_STATES", 50)
    monkeypatch.setattr("transformers.AutoTokenizer.from_pretrained", offline)
    tuned = tuned_by_default(0)
    assert not is_cascade(tuned) and "couldn't connect" in tuned.report.cascades[""].note


def test_the_prompted_evaluator_is_kept_where_training_does_not_beat_it():
    tuner = dt.ThoughtTuner(teleprompter={"evaluator": dt.EvaluatorTrainer(rounds=1, **SMALL)}, **QUICK)
    tuned = tuner.compile(trail(0), trainset=WALKERS)
    assert not is_cascade(tuned) and "The prompted evaluator is kept: the trained one" in tuned.report.details()


def test_a_smaller_model_settles_clear_cases_and_each_models_calls_are_counted_apart():
    def hesitates(call):
        return 0.5 if call.text.split()[-1] in SAFE[:2] + DEADLY[:2] else float(is_safe(call.text))

    strong, cheap = trail(0), scripted(hesitates)
    space = {"strategy": ["beam"], "beam_width": [1], "threshold": [None], "band": [0.0, 0.95], "near_cut": [0]}
    report = dt.ThoughtTuner(cheap_lm=cheap, space=space, **QUICK).compile(strong, trainset=WALKERS).report
    narrow, wide = (report.program(next(t for t in report.trials if t.point.get("band") == b)) for b in space["band"])
    assert dt.evaluate(narrow, WALKERS).score.mean < dt.evaluate(wide, WALKERS).score.mean == 1
    before = len(cheap.engine.calls), len(strong.lm.engine.calls)
    calls = wide(walker="a new one").search.calls_by_model
    assert calls == {
        cheap.model: len(cheap.engine.calls) - before[0],
        strong.lm.model: len(strong.lm.engine.calls) - before[1],
    }
    assert calls[strong.lm.model] < calls[cheap.model]


def test_only_those_at_the_beams_cut_go_to_the_strong_evaluator(trained):
    calls = trained.replace(near_cut=1)(walker="Ann").search.calls_by_model
    assert calls == {"trained evaluator": 9, trained.lm.model: 6}


def test_weights_are_safetensors_beside_the_program_and_travel_through_the_registry(trained, tmp_path):
    trained.save(path := tmp_path / "trail.json")
    [weights] = tmp_path.glob("*.safetensors")
    assert path.stat().st_size < 10_000 and b'"head.weight"' in weights.read_bytes()[:400]
    for place in (path, dt.register(trained, "trail")):
        again = dt.load(place, task=Trail(), lm=trained.lm)
        assert again(walker="Ann").search.graph == trained(walker="Ann").search.graph


def test_missing_or_wrong_weights_get_a_clear_error(trained, tmp_path):
    trained.save(path := tmp_path / "trail.json")
    [weights] = tmp_path.glob("*.safetensors")
    other_base = tmp_path / "other.json"
    other_base.write_text(path.read_text().replace(trained.evaluator.cheap.weights.base_checksum, "0"))
    with pytest.raises(ValueError, match="trained on other weights of sentence-transformers"):
        dt.load(other_base, task=Trail(), lm=trained.lm)(walker="Ann")
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(ValueError, match="its checksum is not the one saved"):
        dt.load(path, task=Trail())
    weights.unlink()
    with pytest.raises(ValueError, match=f"Put {weights.name} beside it"):
        dt.load(path, task=Trail())


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(ValueError, match="needs enough good and bad states"):
        dt.EvaluatorTrainer().compile(trail(0), trainset=labelled(20)[::5])
    with pytest.raises(ValueError, match="Only the evaluator can be trained"):
        dt.ThoughtTuner(teleprompter={"generator": "head"})
    with pytest.raises(ValueError, match="needs a tree or graph that values"):
        dt.ThoughtTuner(teleprompter={"evaluator": "head"}).compile(
            trail(0).replace(evaluation="vote"), trainset=WALKERS
        )
