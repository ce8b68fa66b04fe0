"""Merging records through the modules and the tuner."""

import json
import re
from collections import Counter
from random import Random

import dspy
import mlflow
import pytest
from pydantic import BaseModel, model_validator

import dspy_thoughts as dt
from dspy_thoughts.tracking.store import store_uri
from fakes.scripted import build, scripted

TRIPLE = "text -> a: int, b: int, c: int"
RIVALS = [(9, 2, 3), (1, 9, 3), (1, 2, 9)]


def reply(call, **fields):
    lines = [f"{name.capitalize()}: {value}" for name, value in fields.items()]
    return "\n".join(["Reasoning: Read."] * ("Reasoning:" in call.system) + lines)


def saying(*triples):
    return [scripted(lambda call, own=own: reply(call, **dict(zip("abc", own, strict=True)))) for own in triples]


def triple(pred):
    return pred.a, pred.b, pred.c


@pytest.mark.parametrize("method", [dt.GraphOfThoughts, dt.TreeOfThoughts, dt.SelfConsistency])
def test_each_field_is_voted_on_by_itself(method, tmp_path):
    search = method(TRIPLE, models=saying(*RIVALS), adapter="compact", samples=3)
    if method is not dt.GraphOfThoughts:
        search.aggregator = dt.FieldAggregator()
    search.save(tmp_path / "search.json")
    pred = dt.load(tmp_path / "search.json", models=search.models)(text="?")
    field = pred.search.fields["a"]
    assert triple(pred) == (1, 2, 3) and pred.search.status == "whole" and pred.search.calls == 3
    assert [(vote.source, vote.value) for vote in field.votes] == [
        (lm.model, own[0]) for lm, own in zip(search.models, RIVALS, strict=True)
    ]
    assert field.confidence == pytest.approx(2 / 3) and not field.calibrated


def test_a_graph_asks_each_model_once_and_merges_what_a_cap_leaves():
    graph = dt.GraphOfThoughts(TRIPLE, models=saying(*RIVALS, (1, 2, 4), (1, 2, 4)), adapter="compact")
    assert graph(text="?").search.calls_by_model == {lm.model: 1 for lm in graph.models}
    assert triple(graph.replace(calls=3)(text="?")) == (1, 2, 3)


@pytest.mark.parametrize("method", [dt.TreeOfThoughts, dt.SelfConsistency])
def test_with_no_majority_a_vote_on_whole_records_returns_the_most_central(method):
    search = method(TRIPLE, models=saying((7, 8, 3), (1, 2, 3), (1, 2, 9)), adapter="compact", samples=3)
    assert triple(search(text="?")) == (1, 2, 3)


def test_a_merged_record_that_fails_the_check_gives_way_to_a_whole_one():
    class HasANine(dt.GraphTask):
        signature = TRIPLE

        def check(self, inputs, outputs):
            return None if outputs["b"] == 9 else "b must be 9."

    pred = dt.GraphOfThoughts(HasANine(), models=saying(*RIVALS), adapter="compact")(text="?")
    assert triple(pred) == (1, 9, 3) and pred.search.status == "whole"


def test_the_next_model_is_asked_while_the_record_fails_the_check(tuned):
    class IsSmall(dt.GraphTask):
        signature = TRIPLE

        def check(self, inputs, outputs):
            return None if outputs["a"] < 9 else "a is too large."

    graph = dt.GraphOfThoughts(IsSmall(), models=saying(*RIVALS), adapter="compact")
    graph.aggregator = dt.FieldAggregator(weights=tuned[1].aggregator.weights, max_doubt=99)
    pred = graph(text="?")
    assert pred.a == 1 and pred.search.calls_by_role == {"generator": 2}


class Sum(BaseModel):
    left: int
    right: int
    total: int

    @model_validator(mode="after")
    def adds_up(self):
        assert self.left + self.right == self.total
        return self


class ReadSum(dspy.Signature):
    text: str = dspy.InputField()
    title: str = dspy.OutputField()
    sum: Sum = dspy.OutputField()


def summing(*sums, merged=None):
    def script(own, call):
        if call.role == "aggregator":
            return json.dumps(merged)
        return reply(call, title="Receipt", sum=json.dumps(dict(zip(Sum.model_fields, own, strict=True))))

    return [scripted(lambda call, own=own: script(own, call)) for own in sums]


def test_a_merged_record_passes_its_validators():
    graph = dt.GraphOfThoughts(ReadSum, models=summing((1, 5, 6), (1, 2, 3), (4, 2, 6)), adapter="compact")
    assert tuple(graph(text="?").sum.model_dump().values()) in {(1, 5, 6), (1, 2, 3), (4, 2, 6)}


def test_the_prompted_aggregator_is_asked_only_about_the_fields_in_dispute():
    models = summing((777, 5, 782), (777, 2, 779), merged={"left": 0, "right": 2, "total": 779})
    graph = dt.GraphOfThoughts(ReadSum, models=models, adapter="compact", reasoning=False)
    graph.aggregator = dt.FieldAggregator(disputes="prompt")
    pred = graph(text="?")
    [call] = [call for call in models[0].engine.calls if call.role == "aggregator"]
    assert (pred.title, pred.sum) == ("Receipt", Sum(left=777, right=2, total=779))
    assert "sum.right, sum.total" in call.text and "777" not in call.text and "Receipt" not in call.text


def test_the_prompted_aggregator_is_not_asked_about_a_difference_in_case():
    graph = dt.GraphOfThoughts("text -> a, b, c", models=saying("xyz", "XYZ"), adapter="compact")
    graph.aggregator = dt.FieldAggregator(disputes="prompt")
    assert graph(text="?").search.calls_by_role == {"generator": 2}


def test_an_aggregator_in_the_place_of_the_field_merge_is_asked_and_the_other_way_round():
    class Sevens(dt.Aggregator):
        def forward(self, **inputs):
            return dspy.Prediction(a=7, b=7, c=7)

    def script(call):
        if call.role == "evaluator":
            return 0.99 if call.text.count("7") == 3 else 0.1
        return reply(call, a=call.config.seed, b=2, c=3)

    graph = dt.GraphOfThoughts(TRIPLE, models=[scripted(script), *saying(*RIVALS)], adapter="compact")
    graph.aggregator = Sevens()
    assert "aggregator" in [role for thought in graph(text="?").search.graph.thoughts for role in thought.asked]
    graph.aggregator = dt.FieldAggregator()
    assert graph(text="?").search.calls_by_role == {"generator": 4}
    graph.aggregator = dspy.ChainOfThought(graph.aggregator.signature)
    assert graph(text="?").search.calls_by_role["aggregator"] == 1


def test_a_record_with_no_metric_is_scored_by_f1_and_a_lone_list_exactly():
    graph = dt.GraphOfThoughts(TRIPLE, models=saying((1, 2, 9)), adapter="compact")
    assert dt.evaluate(graph, [{"text": "?", "a": 1, "b": 2, "c": 3}]).score.mean == pytest.approx(2 / 3)
    direct = build(dt.Direct, "text -> order: list[int]", lambda call: "2, 1")
    assert dt.evaluate(direct, [{"text": "?", "order": [1, 2]}]).score.mean == 0


ROWS = [{"text": f"row {n}", "a": n, "b": n + 1, "c": n + 2} for n in range(120)]


def reader(name, errors, price):
    """A model that misreads each field at its own rate, and makes the same mistakes as the others."""

    def script(call):
        row, rng = ROWS[int(re.search(r"row (\d+)", call.text)[1])], Random(name + call.text + str(call.config.seed))
        return reply(
            call, **{key: row[key] + 500 * (rng.random() < rate) for key, rate in zip("abc", errors, strict=True)}
        )

    lm = scripted(script)
    dt.set_price(lm.model, prompt=price, reply=price)
    return lm


@pytest.fixture(scope="module")
def tuned(_store):
    models = [
        reader("left", (0, 0.02, 0.7), 1),
        reader("right", (0.7, 0.7, 0), 1),
        reader("poor", (0.7, 0.7, 0.7), 1),
        reader("dear", (0.1, 0.1, 0.1), 20),
    ]
    student = dt.GraphOfThoughts(TRIPLE, models=models, adapter="compact", reasoning=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_store)
        tuner = dt.ThoughtTuner(trials=2, pareto=True, candidates=0)
        return student, tuner.compile(student, trainset=ROWS[:80], testset=ROWS[80:])


def test_tuning_learns_whom_to_trust_and_beats_the_best_model_for_less(tuned):
    student, program = tuned
    report, (left, right, _, dear) = program.report, student.models
    assert report.test["tuned"].score.mean > 0.97 > report.test["best model"].score.mean
    assert report.test["tuned"].cost < report.test["best model"].cost / 3 and {left, right} <= set(program.models)
    assert report.program("best model").models == [dear] and report.by_field[right.model]["c"] == 1
    assert "Search helped" in report.details() and "F1 by field" in report.details()
    for lm in student.models:
        assert Counter(call.text for call in lm.engine.calls[: len(ROWS)]).keys() == {row["text"] for row in ROWS}
    assert len(dear.engine.calls) == len(ROWS)


def test_the_estimate_counts_each_model_once_a_problem(tuned):
    student, program = tuned
    estimate = dt.ThoughtTuner(trials=2, pareto=True, candidates=0).estimate(
        student, trainset=ROWS[:80], testset=ROWS[80:]
    )
    assert estimate.total.calls == program.report.sent_calls == 4 * len(ROWS)


def test_a_metric_that_asks_a_model_is_not_run_on_every_value():
    outsider = scripted(lambda call: "[[ ## ok ## ]]\nTrue")

    def metric(example, pred):
        return dspy.Predict("answer -> ok: bool")(answer=str(triple(pred))).ok and pred.a == example.a

    def script(call):
        return "True" if "`ok`" in call.system else reply(call, a=1, b=2, c=call.config.seed)

    student = dt.GraphOfThoughts(TRIPLE, models=[scripted(script), *saying((2, 2, 2))], adapter="compact")
    tuner = dt.ThoughtTuner(metric, trials=2, candidates=0, baselines=False, ablations=False)
    with dspy.context(lm=outsider):
        report = tuner.compile(student, trainset=ROWS[:3], valset=ROWS[3:6], testset=ROWS[6:8]).report
    assert any(trial.is_plan for trial in report.trials) and not outsider.engine.calls


def test_one_model_with_two_sets_of_options_is_two_sources():
    poor, good = reader("poor", (0.7, 0.7, 0.7), 1), reader("good", (0, 0, 0), 1)
    good = dspy.LM(poor.model, engine=good.engine, cache=False, seed=0, top_p=0.5)
    student = dt.GraphOfThoughts(TRIPLE, models=[poor, good], adapter="compact", reasoning=False)
    tuner = dt.ThoughtTuner(trials=2, candidates=0, ablations=False)
    program = tuner.compile(student, trainset=ROWS[:12], testset=ROWS[12:16])
    assert program.models == [good] and program(text="row 50").search.fields["a"].calibrated
    assert len(program.report.models) == 2 and program.report.test["best model"].score.mean == 1


def test_values_are_labelled_as_the_default_metric_scores_them():
    rows = [{"text": f"row {n}", "a": ["Bern", "Berne"], "b": "640", "c": "x"} for n in range(12)]
    models = saying(("Berne", "12", "x"), ("Oslo", "EUR 640", "x"))
    student = dt.GraphOfThoughts("text -> a, b, c", models=models, adapter="compact")
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, ablations=False)
    report = tuner.compile(student, trainset=rows[:10], testset=rows[10:]).report
    pred = report.pick(tokens=1000)(text="?")
    assert triple(pred) == ("Berne", "EUR 640", "x") and pred.search.confidence > 0.5


def test_an_untuned_vote_that_is_kept_has_its_fields_tested(workdir):
    student = dt.GraphOfThoughts(TRIPLE, lm=reader("sure", (0, 0, 0), 1), adapter="compact", reasoning=False)
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, ablations=False)
    program = tuner.compile(student, trainset=ROWS[:2], valset=ROWS[2:4], testset=ROWS[4:9])
    assert program.tuning.test.fields == [[(1.0, True)] * 3] * (5 + 2)
    assert any(note.startswith("No merge was learnt") for note in program.report.notes)


def test_a_picked_program_keeps_to_its_price_and_has_calibrated_fields(tuned, tmp_path):
    student, program = tuned
    price = 1.5 * program.report.models[student.models[0].model].cost
    cheap = program.report.pick(dollars=price)
    assert dt.evaluate(cheap, ROWS[:80]).cost <= price
    program.save(tmp_path / "tuned.json")
    loaded = dt.load(tmp_path / "tuned.json", models=program.models)
    field = loaded(text="row 90").search.fields["a"]
    assert field.value == 90 and field.calibrated and field.confidence > 0.9
    assert len(loaded.tuning.test.fields) == len(cheap.tuning.test.fields) == 80
    assert not loaded.replace(models=student.models[2:])(text="row 90").search.fields["a"].calibrated


@pytest.mark.tracked
def test_mlflow_has_the_score_by_field_and_by_model_and_the_plot(tuned, workdir):
    report, client = tuned[1].report, mlflow.MlflowClient(store_uri())
    metrics = client.get_run(report.run_id).data.metrics
    assert metrics["field.a"] == report.by_field["tuned"]["a"]
    assert sum(name.startswith("model.") and name.endswith(".score") for name in metrics) == 4
    assert "plots/score_against_dollars.png" in {file.path for file in client.list_artifacts(report.run_id, "plots")}
    assert dt.pick(report.run_id, dollars=1, models=tuned[1].models).aggregator.weights


@pytest.mark.parametrize("method", [dt.GraphOfThoughts, dt.TreeOfThoughts])
def test_the_default_tuner_tries_it_on_the_samples_of_one_model(method):
    student = method(TRIPLE, lm=reader("one", (0.3, 0.3, 0.3), 1), adapter="compact")
    tuner = dt.ThoughtTuner(trials=2, candidates=1, demos=2, baselines=False, ablations=False, orders=1)
    report = tuner.compile(student, trainset=ROWS[:14], valset=ROWS[14:22], testset=ROWS[22:24]).report
    plans = [trial for trial in report.trials if trial.is_plan]
    assert plans and report.program(plans[-1])(text="row 50").search.fields["a"].calibrated
    is_prompted = any(trial.point.get("aggregator.disputes") == "prompt" for trial in report.trials)
    assert is_prompted == (method is dt.GraphOfThoughts)
