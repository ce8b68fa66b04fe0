"""Roles of the user's own are compiled, tuned, saved and loaded as the built-in ones are."""

import re

import dspy
import pytest
from dspy.teleprompt import Teleprompter

import dspy_thoughts as dt
from fakes.players import adds_up, numbers, sums
from fakes.scripted import build, scripted, trainable

SUM = "question -> answer: int"
QUICK = {"baselines": False, "ablations": False, "candidates": 1, "demos": 2, "orders": 1}
ROWS = sums(28)
SPLITS = {"trainset": ROWS[:8], "valset": ROWS[8:22], "testset": ROWS[22:]}


class CheckedJudge(dt.Evaluator):
    """Mixes a model's verdict with a check of the arithmetic."""

    trust_in_code: float = 0.0

    def __init__(self, **settings):
        super().__init__(**settings)
        self.judge = dt.PromptEvaluator()

    def forward(self, question, candidate, **inputs):
        by_model = self.judge(question=question, candidate=candidate, **inputs).promising == "Yes"
        by_code = candidate == sum(numbers(question))
        return dspy.Prediction(value=self.trust_in_code * by_code + (1 - self.trust_in_code) * by_model)

    def tuning_space(self):
        return {"trust_in_code": [0.0, 0.9]}


def test_an_evaluator_is_compiled_tuned_saved_and_loaded(tmp_path):
    def script(call):
        return 1 - adds_up(0)(call) if call.role == "evaluator" else adds_up(0.3)(call)

    student = build(dt.BestOfN, SUM, script, samples=8)
    student.evaluator = CheckedJudge()
    space = {"samples": [8], "temperature": [0.8], "generator.prompt": ["untuned"]}
    tuned = dt.ThoughtTuner(trials=5, space=space, **QUICK).compile(student, **SPLITS)
    assert tuned.evaluator.trust_in_code == tuned.report.settings["evaluator.trust_in_code"] == 0.9
    assert tuned.report.roles["evaluator"].train_states and tuned.report.test["tuned"].score.mean == 1
    assert student.evaluator.trust_in_code == 0
    tuned.save(tmp_path / "tuned.json")
    loaded = dt.load(tmp_path / "tuned.json", into=student, lm=student.lm)
    assert loaded.evaluator.fields == tuned.evaluator.fields and loaded.evaluator.calibration
    assert loaded(question="5 + 6 + 7").search.graph == tuned(question="5 + 6 + 7").search.graph
    with pytest.raises(ValueError, match="a role of the class CheckedJudge"):
        dt.load(tmp_path / "tuned.json")


class AddThenScale(dt.Aggregator):
    factor: int = 1

    def __init__(self, **settings):
        super().__init__(**settings)
        self.add = dspy.Predict("parts: list[int] -> total: int")

    def forward(self, parts, **inputs):
        return dspy.Prediction(total=self.factor * self.add(parts=parts).total)

    def tuning_space(self):
        return {"factor": [1, 2]}


class Halves(dt.GraphTask):
    signature = "items: list[int] -> total: int"

    def split(self, inputs, parts):
        items = inputs["items"]
        return [{"items": items[:2]}, {"items": items[2:]}] if len(items) > 2 else [inputs]


def test_an_aggregator_is_compiled_tuned_saved_and_loaded(tmp_path):
    def script(call):
        total = sum(numbers(call.text))
        return str(total // 2 if "`parts`" in call.system else total)

    student = build(dt.GraphOfThoughts, Halves(), script, samples=1, rounds=0)
    student.aggregator = AddThenScale()
    rows = [{"items": [2 * n, 4, 6, 8], "total": 2 * n + 18} for n in range(20)]
    merges = [
        {"problem_id": str(n), "role": "aggregator", "label": 1, "outputs": {"total": n + 14}}
        | {"inputs": {"items": [n, 0, 6, 8], "parts": [n, 14]}}
        for n in range(100, 106)
    ]
    space = {"samples": [1], "rounds": [0], "parts": [2], "generator.prompt": ["untuned"]}
    tuner = dt.ThoughtTuner(trials=6, space=space, **QUICK)
    tuned = tuner.compile(student, trainset=rows[:4], valset=rows[4:16], testset=rows[16:], states=merges)
    assert tuned.aggregator.factor == 2 and tuned.report.test["tuned"].score.mean == 1
    assert tuned.report.roles["aggregator"].train_states == 6
    tuned.save(tmp_path / "tuned.json")
    loaded = dt.load(tmp_path / "tuned.json", into=student, lm=student.lm)
    assert loaded.aggregator.factor == 2 and loaded(items=[2, 4, 6, 8]).total == 20
    assert loaded.aggregator.add.demos == list(map(dict, tuned.aggregator.add.demos))


def tuned_generator(student, teleprompter):
    space = {"samples": [1], "strategy": ["chains"], "evaluator.prompt": ["untuned"]}
    tuner = dt.ThoughtTuner(trials=2, teleprompter={"generator": teleprompter}, space=space, **QUICK)
    return tuner.compile(student, **SPLITS)


def test_the_model_that_a_teleprompter_returns_is_used_and_saved(tmp_path):
    better = scripted(adds_up(0))

    class Swap(Teleprompter):
        def compile(self, student, *, trainset):
            student.set_lm(better)
            return student

    student = build(dt.TreeOfThoughts, SUM, adds_up(0.5), samples=1)
    tuned = tuned_generator(student, Swap())
    assert tuned.generator.lm is better and student.generator.lm is None
    assert tuned.report.test["tuned"].calls_by_model.keys() == {better.model}
    tuned.save(tmp_path / "tuned.json")
    assert f'"model": "{better.model}"' in (tmp_path / "tuned.json").read_text()


def test_bootstrap_finetune_trains_on_the_prompts_that_the_search_sends():
    lm = trainable(adds_up(0.5), adds_up(0))
    student = dt.TreeOfThoughts(SUM, lm=lm, adapter="compact", samples=1)
    tuned = tuned_generator(student, dspy.BootstrapFinetune(num_threads=1))
    [lessons] = lm.provider.jobs
    assert tuned.generator.lm.model == f"{lm.model}-tuned" and tuned.report.test["tuned"].score.mean == 1
    assert lessons and {system["content"] for system, *_ in lessons} <= {call.system for call in lm.engine.base.calls}
    assert all(re.fullmatch(r"Reasoning:.*\nAnswer: \d+", reply["content"], re.S) for *_, reply in lessons)


def test_a_plain_signature_pays_for_no_cheap_evaluator(monkeypatch):
    monkeypatch.setattr("dspy_thoughts.optimize.training.step.has_torch", lambda: True)
    for student in (build(dt.TreeOfThoughts, SUM, adds_up(), strategy=name) for name in ("chains", "beam")):
        assert "cheap evaluator" not in dt.ThoughtTuner().estimate(student, trainset=sums(200)).stages
    student.evaluator = dt.Cascade(dt.ProbeEvaluator(method="signals"))
    assert "cheap evaluator" in dt.ThoughtTuner().estimate(student, trainset=sums(200)).stages
