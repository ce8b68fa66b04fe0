"""A file of rows in, and the same rows with their answers out."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import dspy
import openpyxl
import pyarrow.parquet as pq
import pytest
from dspy.lm15 import AuthError
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app
from fakes.players import adds_up, numbers, sums
from fakes.scripted import Engine, build

SUM = "question -> answer: int"
FORMULA = '=HYPERLINK("http://example.com")'


@pytest.fixture
def data(tmp_path):
    rows = [["id", "Question", "answer", "note"], *([f"00{n}", f"{n} + 1", "", FORMULA] for n in range(40))]
    rows[3][1] = ""
    with (path := tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def adder(script=None):
    return build(dt.Direct, SUM, script or (lambda call: str(sum(numbers(call.text)))))


def read(path):
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_text().splitlines()))
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".csv":
        return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    header, *rows = openpyxl.load_workbook(path).active
    assert all(cell.data_type != "f" for row in rows for cell in row)
    return [{name.value: cell.value for name, cell in zip(header, row, strict=True)} for row in rows]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".xlsx", ".parquet"])
def test_every_row_and_column_is_kept_in_order_and_text_is_no_formula(data, suffix):
    summary = dt.run_batch(adder(), data, out := data.with_name(f"out{suffix}"))
    rows = read(out)
    added = ["predicted_answer", "answer_status", "confidence", "stop_reason", "calls", "tokens", "cost", "error"]
    assert list(rows[0]) == ["id", "Question", "answer", "note", *added]
    assert [row["id"] for row in rows] == [f"00{n}" for n in range(40)]
    assert [str(row["predicted_answer"]) for row in rows[3:]] == [str(n + 1) for n in range(3, 40)]
    assert rows[2]["error"] == "'question' is empty." and (summary.answered, summary.failed) == (39, 1)
    assert rows[0]["note"] == "'" * (suffix == ".csv") + FORMULA
    again = dt.run_batch(adder(), out, data.with_name("again.jsonl"))
    assert (again.rows, again.answered) == (40, 39)


def test_after_a_cap_the_same_call_goes_on_and_pays_for_no_finished_row(data):
    program, out = adder().replace(concurrency=1), data.with_name("out.jsonl")
    runs = [dt.run_batch(program, data, out, budget=dt.Budget(calls=15)) for _ in range(4)]
    assert [(run.sent_calls, run.left) for run in runs] == [(15, 24), (15, 9), (9, 0), (0, 0)]
    assert len(program.lm.engine.calls) == 39 and len(read(out)) == 40


def test_an_outage_stops_the_batch_and_what_it_spent_counts_against_the_same_cap(data):
    is_down = [True]

    def script(call):
        if numbers(call.text)[0] == 11 and is_down[0]:
            raise AuthError("bad key")
        return "1"

    program, out = adder(script).replace(concurrency=1), data.with_name("out.csv")
    with pytest.raises(dspy.LMAuthError):
        dt.run_batch(program, data, out, budget=dt.Budget(calls=20))
    is_down[0] = False
    assert not out.exists() and dt.run_batch(program, data, out, budget=dt.Budget(calls=20)).answered == 19
    assert len(program.lm.engine.calls) == 20


def test_a_changed_program_answers_again_and_an_edited_output_is_not_overwritten(data):
    program, out = adder(), data.with_name("out.csv")
    dt.run_batch(program, data, out)
    assert dt.run_batch(program.replace(temperature=0.1), data, out).sent_calls == 39
    out.write_text(out.read_text() + "checked")
    for path in out, data:
        with pytest.raises(ValueError, match=r"not as this batch left it|an input of this command"):
            dt.run_batch(program, data, path)
    assert out.read_text().endswith("checked")


def test_a_bad_line_or_a_bad_reply_costs_its_own_row(tmp_path):
    (data := tmp_path / "in.jsonl").write_text('{"question": "1 + 2", "tags": [1]}\n{broken\n{"question": "none"}\n')
    dt.run_batch(adder(lambda call: "3" if "+" in call.text else "?"), data, out := tmp_path / "out.parquet")
    rows = read(out)
    assert [(row["answer"], row["tags"], row["line"]) for row in rows] == [
        (3, [1], None),
        (None, None, "{broken"),
        (None, None, None),
    ]
    assert "not valid JSON" in rows[1]["error"] and "no reply could be read" in rows[2]["error"]


def test_a_missing_column_is_refused_before_any_call(data):
    with pytest.raises(ValueError, match="row 2: there is no column 'text'"):
        dt.run_batch(build(dt.Direct, "text -> label", lambda call: "a"), data, data.with_name("out.csv"))


def test_the_command_estimates_and_then_answers(data, monkeypatch):
    lm = adder().lm
    monkeypatch.setattr(resolve, "make_lm", lambda *_: lm)
    line = ["run", SUM, "--data", str(data), "--out", str(out := data.with_name("out.csv")), "--method", "direct"]
    line += ["--model", "adder", "--set", "adapter=compact"]
    estimate = json.loads(CliRunner().invoke(app, [*line, "--dry-run", "--json"]).stdout)
    assert estimate["total"]["calls"] == 39 and not out.exists()
    assert "Answered 39 of 40 rows" in CliRunner().invoke(app, line).stdout


def test_a_tuned_program_marks_the_rows_to_review_once_it_is_loaded(workdir, tmp_path):
    sure, unsure = adds_up(0), adds_up(0.9)
    student = build(dt.SelfConsistency, SUM, lambda c: (sure if numbers(c.text)[0] % 4 else unsure)(c), samples=3)
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, ablations=False, space={"samples": [3]})
    rows = sums(110)
    tuned = tuner.compile(student, trainset=rows[:2], valset=rows[2:4], testset=rows[4:70])
    assert "Error on its most confident answers" in tuned.report.details()
    tuned.save(tmp_path / "tuned.json")
    loaded, out = dt.load(tmp_path / "tuned.json", lm=student.lm), tmp_path / "out.jsonl"
    (data := tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, rows[70:])))
    summary = dt.run_batch(loaded, data, out, max_error=0.1)
    unmarked = [row for row in read(out) if not row["review"]]
    assert len(unmarked) == 40 - summary.to_review >= 30
    assert sum(row["answer"] != row["predicted_answer"] for row in unmarked) <= 2
    refusals = [
        (loaded, 0.01, "at least 230 held-out"),
        (loaded.replace(samples=5), 0.1, "changed"),
        (student, 0.1, "tune it first"),
    ]
    for program, error, message in refusals:
        with pytest.raises(ValueError, match=message):
            dt.run_batch(program, data, out, max_error=error)


def test_a_progress_file_of_format_1_is_gone_on_from(data):
    with closing(sqlite3.connect(data.with_name("out.progress"))) as connection:
        connection.executescript((Path(__file__).parents[1] / "formats/progress-1.sql").read_text())
    assert dt.run_batch(named_adder(), data, data.with_name("out.csv")).sent_calls == 35


def named_adder():
    lm = dspy.LM("scripted/sums", engine=Engine(lambda call: "1", True, 0), cache=False)
    return dt.Direct(SUM, lm=lm, adapter="compact", concurrency=1)
