"""Why a test problem went wrong: in Python, and in MLflow."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import dspy
import mlflow
import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli.app import app
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.optimize.report.wrong_fields import wrong_fields
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.search.diagnosis import LOST, NO_CANDIDATE, NOT_IN_GOLD
from fakes.scripted import build, scripted

pytestmark = pytest.mark.usefixtures("workdir")

QUICK = {"trials": 2, "candidates": 0, "baselines": False, "ablations": False}
RUDE = "<img src=x onerror=alert(1)> ``` **bold**"


class Item(BaseModel):
    name: str
    price: int


class Bill(BaseModel):
    payee: str | None = None
    due: date | None = None
    items: list[Item] = []


class ReadBill(dspy.Signature):
    text: str = dspy.InputField()
    bill: Bill = dspy.OutputField()


def bill(payee=None, due=None, **prices):
    return {"payee": payee, "due": due, "items": [{"name": name, "price": own} for name, own in prices.items()]}


def fields_of(program, row, metric=None):
    [case] = SearchPath(program, "").cases(Scorer(dt.exact_match), examples_for(program, [row]))
    return {(field.path, field.answer): field for field in wrong_fields(case, metric)}


def models_saying(*bills):
    models = [scripted(lambda call, own=own: json.dumps(own)) for own in bills]
    return dt.GraphOfThoughts(ReadBill, models=models, adapter="compact", reasoning=False)


def test_each_wrong_field_of_several_models_says_who_had_the_gold_value():
    wrong = bill("Acme", "2024-01-01", tea=3, soap=9, wax=1)
    graph = models_saying(wrong, bill("Apex", "2024-01-02", rice=7, soap=4, tea=3), wrong)
    text = "Page 2. Pay Apex by 5 March 2024, for oil at 2."
    found = fields_of(graph, {"text": text, "bill": bill("Apex", "2024-03-05", soap=4, tea=3, rice=7, oil=2)})
    second = [graph.models[1].model]
    assert {key: (field.gold, field.cause, field.had_it) for key, field in found.items()} == {
        ("bill.payee", "Acme"): ("Apex", LOST, second),
        ("bill.due", date(2024, 1, 1)): (date(2024, 3, 5), NO_CANDIDATE, []),
        ("bill.items[0].price", 9): (4, LOST, second),
        ("bill.items[2].name", "wax"): (None, LOST, second),
        ("bill.items[2].price", 1): (None, LOST, second),
        ("bill.items[2].name", None): ("rice", LOST, second),
        ("bill.items[2].price", None): (7, LOST, second),
        ("bill.items[3].name", None): ("oil", NO_CANDIDATE, []),
        ("bill.items[3].price", None): (2, NO_CANDIDATE, []),
    }
    assert found["bill.due", date(2024, 1, 1)].gold_span.quote == "5 March 2024"
    assert found["bill.items[3].price", None].gold_span.start == text.rindex("2")


def test_the_users_metric_decides_which_fields_are_wrong_and_who_had_them():
    def by_first_word(example, pred):
        return example.bill.payee.split()[0] == pred.bill.payee.split()[0]

    wrong = bill("Acme", "2024-01-01", wax=1)
    graph = models_saying(wrong, wrong, bill("Apex Inc"))
    [field] = fields_of(graph, {"text": "?", "bill": bill("Apex Ltd", "2024-03-05", tea=3)}, by_first_word).values()
    assert (field.path, field.cause, field.had_it) == ("bill.payee", LOST, [graph.models[2].model])


def test_a_field_with_no_gold_value_or_with_another_right_one_is_not_wrong():
    models = [scripted(lambda call, a=a: f"A: {a}\nB: 2\nC: 3") for a in (1, 1, 5)]
    graph = dt.GraphOfThoughts("text -> a: int, b: int, c: int", models=models, adapter="compact", reasoning=False)
    row = dspy.Example(text="?", a=[5, 1], b=7).with_inputs("text")
    assert list(fields_of(graph, row)) == [("b", 2)]


def test_each_wrong_field_of_a_split_input_says_which_chunk_had_the_gold_value():
    pages = {
        "Acme wrote, on 1 May 2020.": bill("Acme", "2020-05-01"),
        "Pay Apex for tea, 3.": bill("Apex", tea=3),
        "And for oil, 2.": bill(),
    }

    def read(call):
        return json.dumps(next(own for page, own in pages.items() if page in call.text))

    signature = ReadBill.with_updated_fields("text", list[str])
    graph = build(dt.GraphOfThoughts, signature, read, split="text", merge={"bill.payee": "first"}, reasoning=False)
    found = fields_of(graph, {"text": list(pages), "bill": bill("Apex", tea=3, oil=2)})
    assert {field.path: (field.cause, field.had_it) for field in found.values()} == {
        "bill.payee": (LOST, ["text[1:2]"]),
        "bill.due": (NOT_IN_GOLD, []),
        "bill.items[1].name": (NO_CANDIDATE, []),
        "bill.items[1].price": (NO_CANDIDATE, []),
    }
    assert (found["bill.items[1].name", None].gold_span.item, found["bill.payee", "Acme"].answer_span.item) == (2, 0)


def tune(student, rows, metric=None, **options):
    tuner = dt.ThoughtTuner(metric, **QUICK | options)
    return tuner.compile(student, trainset=rows[:2], valset=rows[2:4], testset=rows[4:])


def test_whole_answers_have_causes_under_partial_credit_and_keep_their_pages_on_resuming(tmp_path):
    replies = {"outvoted": [5, 5, 9], "unseen": [8, 8, 8], "unreadable": ["?"] * 3, "raises": [3] * 3}

    def says(turn):
        return scripted(lambda call: f"Reasoning: So.\nAnswer: {replies.get(call.field('Question'), [10] * 3)[turn]}")

    def closeness(example, pred):
        return dspy.Prediction(score=pred.answer / 10 if pred.answer != 3 else 1 / 0, feedback="Too low.")

    rows = [{"question": question, "answer": 10} for question in [*"abcde", *replies]]
    student = dt.SelfConsistency("question -> answer: int", models=list(map(says, range(3))), adapter="compact")
    options = {"storage": f"sqlite:///{tmp_path}/study.db"}
    for _ in range(2):
        report = tune(student.replace(samples=3, lead=None), rows, closeness, **options).report
        unreadable, raises, outvoted, unseen = report.failures
        assert unreadable.cause == "There is no answer: no reply could be read." and not unreadable.answer
        assert raises.cause.startswith("The metric raised ZeroDivisionError")
        assert re.fullmatch(r"Pruned: thought \d+ had a better answer \(.*9\), but was .+", outvoted.cause)
        assert str(unseen).splitlines() == [
            f"Problem {unseen.problem_id} scored 0.80. Never proposed: no finished answer was better.",
            "input:  unseen",
            "gold:   10",
            "answer: 8",
            "The metric says: Too low.",
        ]
        assert all('id="cause"' in failure.to_html() for failure in report.failures)
        assert "<html" not in report.model_dump_json()


def test_in_a_pipeline_the_cause_names_the_search():
    class Doubles(dspy.Module):
        def __init__(self):
            self.read = build(dt.Direct, "question -> answer: int", lambda call: "1")

        def forward(self, question):
            return dspy.Prediction(answer=2 * self.read(question=question).answer)

    [failure] = tune(Doubles(), [{"question": str(n), "answer": 2 + (n == 5)} for n in range(6)]).report.failures
    assert (failure.gold, failure.answer) == ({"answer": 3}, {"answer": 2})
    assert failure.cause == "Never proposed in read: no finished answer was better."


ROWS = [{"text": f"Bill {n}. {RUDE}", "a": n, "b": n + 100} for n in range(9)]


class Guesses(dspy.Module):
    def forward(self, text):
        return dspy.Prediction(a=4, b=0)


@pytest.fixture(scope="module")
def tuned(_store):
    """Every model misreads `a` in the last bill. In the one before, two of the three misread `b`."""

    def reader(is_careful):
        def read(call):
            n = int(re.search(r"Bill (\d+)", call.text)[1])
            reasoning = "Reasoning: Read.\n" * ("Reasoning:" in call.system)
            return f"{reasoning}A: {n + (n == 8)}\nB: {n + 100 + (n == 7 and not is_careful)}"

        return scripted(read)

    models = [reader(False), reader(False), reader(True)]
    student = dt.GraphOfThoughts("text -> a: int, b: int", models=models, adapter="compact", reasoning=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_store)
        return tune(student, ROWS, rivals={"$ours_$": Guesses()}, traces=2)


def artifact(report, name):
    folder = mlflow.MlflowClient(report.tracking_uri).get_run(report.run_id).info.artifact_uri
    return Path(folder.removeprefix("file://"), name).read_text("utf-8")


def table(report, name):
    found = json.loads(artifact(report, name))
    return [dict(zip(found["columns"], row, strict=True)) for row in found["data"]]


def test_mlflow_has_a_table_of_the_failures_with_their_pages_and_traces(tuned):
    report, rows = tuned.report, table(tuned.report, "failures.json")
    assert [[row[name] for name in ("input", "gold", "answer", "cause", "score")] for row in rows] == [
        [ROWS[7]["text"], "a: 7; b: 107", "a: 7; b: 108", "A candidate had it and lost: b.", 0.5],
        [ROWS[8]["text"], "a: 8; b: 108", "a: 9; b: 108", "No candidate had it: a.", 0.5],
    ]
    by_field = table(report, "failures_by_field.json")
    assert [(row["field"], row["cause"]) for row in by_field] == [("b", LOST), ("a", NO_CANDIDATE)]
    assert by_field[0]["candidates"].endswith(f"; 107 ({tuned.models[2].model})")
    for row in rows:
        assert row["cause"] in (page := artifact(report, row["page"])) and "<img" not in page
    client = mlflow.MlflowClient(report.tracking_uri)
    traces = client.search_traces(locations=[client.get_run(report.run_id).info.experiment_id], run_id=report.run_id)
    assert {trace.data.spans[0].inputs["text"] for trace in traces} == {row["input"] for row in rows}


def test_the_verdict_is_the_runs_description_and_the_gain_over_the_rival_a_metric(tuned):
    report = tuned.report
    run = mlflow.MlflowClient(report.tracking_uri).get_run(report.run_id).data
    lines = run.tags["mlflow.note.content"].splitlines()
    assert lines[0] == "    " + str(report).splitlines()[0] and all(line.startswith("    ") for line in lines)
    gain = report.gain("$ours_$")
    assert run.metrics["gain_over_rival"] == pytest.approx(4 / 5 - 0.5 / 5) and run.tags["rival"] == "$ours_$"
    assert (run.metrics["gain_over_rival_low"], run.metrics["gain_over_rival_high"]) == (gain.low, gain.high)
    assert dt.compare(f"ours_/{report.run_name}", report.run_id).runs[1].gain.mean == pytest.approx(gain.mean)


def test_a_picked_program_is_registered_with_its_trial_and_a_changed_one_with_no_score(tuned, tmp_path):
    report, client = tuned.report, mlflow.MlflowClient(tuned.report.tracking_uri)

    def version(program, **options):
        return client.get_model_version("bills", dt.register(program, "bills", **options).rpartition("/")[2])

    assert version(report.program("untuned")).tags["run_name"] == f"untuned/{report.run_name}"
    trial = version(report.program(report.trials[0]))
    assert (trial.tags["run_name"], trial.tags["split"]) == (f"trial-0/{report.run_name}", "val")
    assert float(trial.tags["score"]) == report.trials[0].evaluation.score.mean

    file, picked = str(tmp_path / "picked.json"), report.pick(tokens=1e6)
    assert CliRunner().invoke(app, ["pick", report.run_id, "--tokens", "1e6", "--out", file]).exit_code == 0
    from_file = version(dt.load(file, models=picked.models))
    assert from_file.run_id == version(picked).run_id != report.run_id and "score" in from_file.tags

    assert float(version(tuned).tags["score"]) == report.test["tuned"].score.mean
    reworded = tuned.deepcopy()
    reworded.generator.signature = reworded.generator.signature.with_instructions("Guess.")
    for changed in reworded, tuned.replace(samples=9), picked.replace(samples=9):
        assert version(changed).tags == version(changed, run_id=report.run_id).tags == {}


def test_an_old_run_is_found_among_over_1000_experiments(tuned, tmp_path, monkeypatch):
    rows = [(f"newer {n}", "active", 2**62) for n in range(1050)]
    with closing(sqlite3.connect(shutil.copy("mlruns/mlflow.db", tmp_path))) as database, database:
        database.executemany("INSERT INTO experiments (name, lifecycle_stage, creation_time) VALUES (?, ?, ?)", rows)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    assert [run.id for run in dt.compare(tuned.report.run_name).runs] == [tuned.report.run_id]
