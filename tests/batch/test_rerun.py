"""Nothing that a batch writes is partial in secret or stale, no output is lost, and no deferred call is repeated."""

import json
import re
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from random import Random

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.batch.journal import Journal
from dspy_thoughts.batch.rows import OUTAGE_ROWS
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.modules.tuning import HeldOutTest
from fakes.scripted import Engine, build

FORMATS = Path(__file__).parents[1] / "formats"
SUM = "question -> answer: int"


def write_rows(path, numbers):
    path.write_text("".join(json.dumps({"question": str(number)}) + "\n" for number in numbers))
    return path


def read(path):
    return list(map(json.loads, path.read_text().splitlines()))


def model(script, **options):
    return dspy.LM("scripted/rows", engine=Engine(script, True, 0), cache=False, num_retries=0, **options)


def echo(call):
    return re.findall(r"\d+", call.text)[0]


def direct(script=echo, **settings):
    return dt.Direct(SUM, lm=model(script), adapter="compact", **{"concurrency": 1} | settings)


class Refunder(dspy.Module):
    def __init__(self, tools, factor=1):
        self.tools, self.factor, self.read = tools, factor, dspy.Predict(SUM)

    def forward(self, question):
        order = self.read(question=question).answer
        for tool in self.tools:
            tool(order=order, amount=order * self.factor)
        return dspy.Prediction(answer=order * self.factor)


def refunder(*functions, factor=1, script=echo, **settings):
    module = Refunder([dt.deferred(function) for function in functions], factor)
    return dt.Direct(module, signature=SUM, lm=model(script), adapter="compact", **{"concurrency": 1} | settings)


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "in.jsonl", range(1, 5))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(order: int, amount: int):
        paid.append(order)

    return refund


def test_a_partial_answer_shows_in_its_row_the_summary_and_the_review_mark(data, out):
    def script(call):
        if call.role == "generator":
            return "?" if "lost" in call.text else "10"
        return 0.99 if call.role == "evaluator" else "10"

    rows = [{"invoices": ["a", "b"]}, {"invoices": ["a", "lost", "lost"]}]
    data.write_text("\n".join(map(json.dumps, rows)))
    graph = build(dt.GraphOfThoughts, "invoices: list[str] -> total: int", script, split="invoices")
    summary = dt.run_batch(graph, data, out)
    assert [(row["answer_status"], row["error"]) for row in read(out)] == [
        ("whole", None),
        ("partial", "No answer came for 2 of its parts."),
    ]
    assert "Answered 1 of 2 rows. 1 have only a partial answer" in str(summary)


def test_a_call_that_raised_is_partial_and_marked_and_only_it_is_made_again(data, out, refund, paid):
    mailed, refused = [], []

    def mail(order: int, amount: int):
        if order == 2 and not refused:
            refused.append(order)
            raise OSError("the mail is down")
        mailed.append(order)

    module = Refunder([dt.deferred(refund), dt.deferred(mail)])
    program = dt.SelfConsistency(module, signature=SUM, lm=model(echo), adapter="compact", samples=2, concurrency=1)
    program.tuning.test = HeldOutTest(program=str(identity_of(program)), results=[(0.1, 1.0)] * 50)
    summary = dt.run_batch(program, data, out, max_error=0.1)
    assert (summary.answered, summary.partial, summary.to_review) == (3, 1, 1)
    assert read(out)[1]["review"] and "the mail is down" in read(out)[1]["error"]
    assert dt.run_batch(program, data, out, max_error=0.1).to_review == 0
    assert (paid, mailed) == ([1, 2, 3, 4], [1, 3, 4, 2])


def test_a_row_is_paid_once_whatever_else_changes(data, out, refund, paid):
    dt.run_batch(program := refunder(refund), data, out)
    assert dt.run_batch(program.replace(calls=7), data, out).answered == 4
    data.write_text(data.read_text().replace("}", ', "note": "seen"}'))
    assert dt.run_batch(refunder(refund, factor=2), data, out).partial == 4
    assert "made refund(amount=1, order=1)" in read(out)[0]["error"] and paid == [1, 2, 3, 4]


def test_a_call_that_ran_out_of_time_is_not_repeated(data, out, paid):
    def refund(order: int):
        paid.append(order)
        time.sleep(0.3)

    def script(call):
        return "Answer: 1" if "Observation:" in call.text or "'Action:'" not in call.system else "refund(order=1)"

    agent = build(dt.TreeOfThoughts, SUM, script, tools=[dt.deferred(refund)], samples=1, tool_seconds=0.1)
    for program in agent, agent, agent.replace(calls=9):
        assert dt.run_batch(program, write_rows(data, [1]), out).partial == 1
    assert paid == [1] and "may have taken effect" in read(out)[0]["error"]


def test_a_cap_does_not_interrupt_the_calls_of_other_rows(data, out, paid):
    def refund(order: int, amount: int):
        time.sleep(0.05)
        paid.append(order)

    program = refunder(refund, concurrency=4)
    dt.run_batch(program, data, out, budget=dt.Budget(calls=2))
    assert dt.run_batch(program, data, out).answered == 4 and sorted(paid) == [1, 2, 3, 4]


def test_an_outage_of_empty_replies_stops_the_batch_and_the_rerun_answers_every_row(data, out):
    replies = [""]
    program = direct(lambda call: replies[-1])
    with pytest.raises(dspy.LMServerError, match="only empty replies"):
        dt.run_batch(program, write_rows(data, range(100)), out)
    assert len(program.lm.engine.calls) == OUTAGE_ROWS
    replies.append("7")
    assert dt.run_batch(program, data, out).answered == 100


def test_rows_that_always_get_empty_replies_do_not_block_the_others(data, out):
    program = direct(lambda call: "" if int(echo(call)) < 7 else "1")
    with pytest.raises(dspy.LMServerError):
        dt.run_batch(program, write_rows(data, range(10)), out)
    summary = dt.run_batch(program, data, out)
    assert (summary.answered, summary.failed) == (3, 7)


def test_the_output_of_another_input_or_program_is_kept_and_a_longer_input_only_extends_it(data, out):
    dt.run_batch(direct(), data, out)
    assert not dt.run_batch(direct(), write_rows(data, range(1, 7)), out).earlier_output
    before = out.read_text()
    other = dt.run_batch(direct(), write_rows(data.with_name("other.jsonl"), [8, 9]), out)
    assert other.earlier_output.read_text() == before and str(other.earlier_output) in str(other)
    before = out.read_text()
    capped = dt.run_batch(direct(temperature=0.1), data.with_name("other.jsonl"), out, budget=dt.Budget(calls=1))
    assert capped.earlier_output.read_text() == before and capped.earlier_output != other.earlier_output


def test_an_edit_during_the_run_is_kept_and_so_are_the_answers(data, out):
    def edits(call):
        out.write_text("checked")
        return "1"

    dt.run_batch(direct(), data, out, budget=dt.Budget(calls=2))
    with pytest.raises(ValueError, match="not as this batch left it"):
        dt.run_batch(direct(edits), data, out)
    assert out.read_text() == "checked"
    out.rename(out.with_name("mine.jsonl"))
    summary = dt.run_batch(direct(), data, out)
    assert (summary.answered, summary.sent_calls) == (4, 0)


def restore(name, out):
    with closing(sqlite3.connect(out.with_suffix(".progress"))) as connection:
        connection.executescript((FORMATS / name).read_text())


def test_a_progress_file_of_format_1_repeats_no_deferred_call(data, out, refund, paid):
    restore("progress-1-deferred.sql", out)
    with pytest.raises(ValueError, match="Run it once as it was begun"):
        dt.run_batch(refunder(refund).replace(calls=7), data, out)
    assert dt.run_batch(refunder(refund), data, out).sent_calls == 2
    dt.run_batch(refunder(refund).replace(calls=7), data, out)
    assert paid == [3, 4]


def test_a_progress_file_of_format_2_resumes_with_its_rows_and_its_calls(data, out, refund, paid):
    restore("progress-2.sql", out)
    assert dt.run_batch(direct(), data, out).sent_calls == 1
    assert dt.run_batch(refunder(refund), data, out).answered == 4 and paid == [3, 4]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(3))
def test_no_row_is_lost_or_stale_and_no_call_is_repeated_whatever_is_killed_or_changed(seed, data, out, monkeypatch):
    """A kill strikes before or after any write to the progress file, and nothing is written from then on."""
    rng, paid, writes_left, put_all = Random(seed), [], [0], Journal.put_all

    def dying_put_all(journal, values):
        writes_left[0] -= 1
        if writes_left[0] >= 0:
            put_all(journal, values)
        if writes_left[0] < 0 or (writes_left[0] == 0 and rng.random() < 0.5):
            writes_left[0] = 0
            journal.close()
            raise Killed

    def refund(order: int, amount: int):
        paid.append(order)

    def files():
        return {(row["question"], row["answer"]) for file in out.parent.glob("out*.jsonl") for row in read(file)}

    monkeypatch.setattr(Journal, "put_all", dying_put_all)
    orders, factor, calls, kills = [1, 2, 3, 4], 1, 500, 0
    for is_last in [False] * 14 + [True]:
        orders = rng.choice([orders, [*orders, max(orders) + 1], rng.sample(range(1, 12), 4)])
        factor, calls = rng.choice([factor, factor, 1, 2]), rng.choice([calls, calls, 5, 9])
        cap = None if is_last else rng.choice([None, None, 1, 3])
        writes_left[0] = 1000 if is_last else rng.choice([1000, rng.randint(1, 25), rng.randint(1, 25)])
        finished, summary = {pair for pair in files() if pair[1]}, None
        with suppress(Killed):
            program = refunder(refund, factor=factor).replace(calls=calls)
            summary = dt.run_batch(program, write_rows(data, orders), out, budget=dt.Budget(calls=cap))
        kills += summary is None
        assert finished <= files() and len(paid) == len(set(paid))
        if summary:
            assert [int(row["question"]) for row in read(out)] == orders
            for order, row in zip(orders, read(out), strict=True):
                assert row["answer"] == (None if row["answer_status"] == "missing" else order * factor)
                assert order in paid or row["answer_status"] != "whole"
    assert kills and not summary.left and not summary.failed
