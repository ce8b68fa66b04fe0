"""Fine-tuning a role on a mock host, and a search as the teacher."""

import json
import re
from datetime import date

import pytest
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app
from fakes.players import adds_up, sums
from fakes.scripted import build, scripted, trainable
from long_input import FACT, document

pytestmark = pytest.mark.usefixtures("workdir")

SUM = "question -> answer: int"
ROWS = sums(90)
SETS = {"trainset": ROWS[:24], "valset": ROWS[24:36], "testset": ROWS[36:44]}
QUICK = {"trials": 2, "candidates": 0, "rollouts": 1, "baselines": False, "ablations": False}
FINETUNE = {"teleprompter": {"generator": "finetune"}}


def one_call(lm):
    return dt.Direct(SUM, lm=lm, adapter="compact")


def test_a_finetuned_role_learns_every_state_as_the_search_asks_it_and_needs_no_demos(tmp_path):
    lm = trainable(adds_up(1), adds_up(0))  # It is never right, so the gold values are all that there is to learn from.
    tuner = dt.ThoughtTuner(**QUICK | FINETUNE | {"candidates": 1, "baselines": True})
    tuned = tuner.compile(one_call(lm), trainset=sums(150)[80:], valset=ROWS[:12], testset=ROWS[12:24])
    [chats] = lm.provider.jobs
    assert {(ask["content"], int(reply["content"])) for _, ask, reply in chats} == {
        (row["question"], row["answer"]) for row in sums(150)[80:]
    }
    assert {system["content"] for system, *_ in chats} == {call.system for call in lm.engine.trained.calls}
    assert not tuned.generator.demos and tuned.report.test["tuned"].calls_by_model == {f"{lm.model}-tuned": 1}
    assert "fine-tuned on 70 examples from 70 problems" in tuned.report.details()
    assert tuned.report.rival_handicap() == "its model was not fine-tuned"
    tuned.save(tmp_path / "tuned.json")
    assert f'"model": "{lm.model}-tuned"' in (tmp_path / "tuned.json").read_text()


def test_a_teacher_model_that_is_always_right_gives_its_chains_to_learn_from():
    lm = trainable(adds_up(1), adds_up(0))
    student = dt.TreeOfThoughts(SUM, lm=lm, adapter="compact", samples=1)
    tuned = dt.ThoughtTuner(**QUICK, **FINETUNE, teacher=scripted(adds_up(0))).compile(student, **SETS)
    assert all(reply["content"].startswith("Reasoning:") for *_, reply in lm.provider.jobs[0])
    assert tuned.report.test["tuned"].score.mean == 1


def test_a_finetuned_model_that_validates_no_better_is_dropped():
    lm = trainable(adds_up(0.3), adds_up(0.9))
    tuned = dt.ThoughtTuner(**QUICK, **FINETUNE).compile(one_call(lm), **SETS)
    found = tuned.report.roles["generator"].finetuning
    assert found.score < found.prompted and "validated no better" in str(tuned.report) and tuned.generator.lm is None


@pytest.mark.parametrize("teleprompter", [None, "labeled"])
def test_no_model_is_finetuned_unasked(teleprompter):
    lm = trainable(adds_up(0.6), adds_up(0))
    dt.ThoughtTuner(**QUICK | {"candidates": 1}, teleprompter=teleprompter).compile(one_call(lm), **SETS)
    assert not lm.provider.jobs


def test_the_evaluator_learns_only_from_problems_that_the_generator_was_not_trained_on():
    def memorises(call):
        return adds_up(0 if call.field("Question") in taught() else 0.25)(call)

    def taught():
        return {ask["content"] for _, ask, _ in lm.provider.jobs[0]}

    lm = trainable(adds_up(0.6), memorises)
    student = dt.TreeOfThoughts(SUM, lm=lm, adapter="compact", samples=3)
    options = QUICK | {"candidates": 1, "rollouts": 4, "demos": 2, "orders": 1}
    tuner = dt.ThoughtTuner(**options, **FINETUNE)
    report = tuner.compile(student, trainset=ROWS[:45], valset=ROWS[45:61], testset=ROWS[61:63]).report
    assert report.roles["generator"].finetuning.note is None and report.roles["evaluator"].train_states
    # Had it been given the others, it would have searched them, and found only right chains.
    assert len(taught()) >= 10 and not taught() & {call.field("Question") for call in lm.engine.trained.calls}


def test_chunks_are_labelled_for_finetuning_with_no_call():
    def reads(call):
        return ", ".join(FACT.findall(call.text)) or "none"

    text, _ = document(50_000, 150)
    pieces = [text[n * 1500 : n * 1500 + 3000].partition("\n\n")[2].rpartition("\n\n")[0] for n in range(16)]
    rows = [{"document": f"Copy{n}. {piece}", "facts": FACT.findall(piece)} for n, piece in enumerate(pieces)]
    lm = trainable(lambda call: "none", reads)
    student = dt.GraphOfThoughts("document -> facts: list[str]", split="document", lm=lm, adapter="compact")
    tuner = dt.ThoughtTuner(**QUICK, **FINETUNE)
    tuned = tuner.compile(student, trainset=rows[:6], valset=rows[6:14], testset=rows[14:])
    assert (
        tuned.report.test["tuned"].score.mean == 1 and len(lm.provider.jobs[0]) == 12
    )  # Three pieces of each of four.
    assert not [call for call in lm.engine.base.calls if call.text.startswith(("Copy0.", "Copy1."))]


def test_a_finished_job_is_not_paid_for_again_after_an_interrupt(tmp_path):
    def stop_at_validation(status):
        if lm.provider.jobs and status.stage.startswith("Trying"):
            raise KeyboardInterrupt

    lm, storage = trainable(adds_up(0.6), adds_up(0)), f"sqlite:///{tmp_path}/study.db"
    with pytest.raises(KeyboardInterrupt):
        dt.ThoughtTuner(**QUICK, **FINETUNE, storage=storage, progress=stop_at_validation).compile(one_call(lm), **SETS)
    tuned = dt.ThoughtTuner(**QUICK, **FINETUNE, storage=storage).compile(one_call(lm), **SETS)
    assert len(lm.provider.jobs) == 1 and tuned.report.test["tuned"].score.mean == 1


def test_a_failed_job_stops_the_tuning_with_its_cause(monkeypatch):
    lm = trainable(adds_up(0.6), adds_up(0))
    monkeypatch.setattr(lm.provider, "finetune", lambda **_: int("no quota"))
    with pytest.raises(ValueError, match="no quota"):
        dt.ThoughtTuner(**QUICK, **FINETUNE).compile(one_call(lm), **SETS)


def test_what_cannot_be_finetuned_is_refused_before_any_call():
    lm = trainable(adds_up(), adds_up())
    refused = {
        "DSPy cannot fine-tune": (one_call(scripted(adds_up())), FINETUNE),
        "no refiner": (one_call(lm), {"teleprompter": {"refiner": "finetune"}}),
        "several models": (dt.SelfConsistency(SUM, models=[lm, scripted(adds_up())]), FINETUNE),
        "Fine-tuning .* a cap in dollars": (one_call(lm), FINETUNE | {"budget": dt.Budget(dollars=1)}),
    }
    for message, (student, options) in refused.items():
        with pytest.raises(ValueError, match=message):
            dt.ThoughtTuner(**options).compile(student, **SETS)
    forecast = dt.ThoughtTuner(**FINETUNE).estimate(one_call(lm), **SETS)
    assert forecast.finetuning["generator"].examples == 24 and "the provider's" in str(forecast)
    assert not lm.engine.base.calls and not lm.provider.jobs


def test_a_search_teaches_one_call_by_its_confident_answers():
    def guesses_some(call):
        return adds_up(1 if call.field("Question") in hard else 0)(call)

    unlabelled = [{"question": row["question"]} for row in ROWS[50:]]
    hard = {row["question"] for row in unlabelled[:10]}
    teacher, lm = build(dt.SelfConsistency, SUM, guesses_some, samples=5), trainable(adds_up(0.6), adds_up(0))
    twins = [{"question": f" {row['question']}"} for row in SETS["testset"]]
    tuner = dt.ThoughtTuner(**QUICK, **FINETUNE, teacher=teacher)
    sets = SETS | {"trainset": ROWS[:2] + unlabelled + twins}
    assert tuner.estimate(one_call(lm), **sets).stages["teacher"].calls and not teacher.lm.engine.calls
    report = tuner.compile(one_call(lm), **sets).report
    taught = {ask["content"]: int(reply["content"]) for _, ask, reply in lm.provider.jobs[0]}
    assert taught == {row["question"]: row["answer"] for row in ROWS[:2] + ROWS[60:]}
    assert report.taught == (30, 40) and report.problems["train"] == 2
    saving = report.test["teacher"].tokens - report.test["tuned"].tokens
    assert (report.teaching_repaid_after() - 1) * saving < report.sent_tokens <= report.teaching_repaid_after() * saving
    assert "The teacher labelled 30 of 40 rows" in str(report) and report.program("teacher").lm is teacher.lm


def test_a_saved_teachers_typed_answers_become_demos(tmp_path):
    signature, rows = "text -> day: date", [{"text": f"Day {n}", "day": date(2020, 1, n)} for n in range(1, 7)]
    signature = resolve.program_for(signature, "direct", None).signature
    teacher = build(dt.Direct, signature, lambda call: f"2020-02-{int(call.text.split()[1]):02}")
    teacher.save(tmp_path / "teacher.json")
    teacher = dt.load(tmp_path / "teacher.json", lm=teacher.lm)
    student = build(dt.Direct, signature, lambda call: "2020-01-01")
    tuner = dt.ThoughtTuner(**QUICK | {"candidates": 1}, teacher=teacher)
    tuner.compile(student, trainset=[*rows[:2], {"text": "Day 20"}], valset=rows[2:4], testset=rows[4:])
    assert any(("Day 20", "2020-02-20") in call.demos for call in student.lm.engine.calls)


def test_the_command_has_a_saved_teacher_label_a_second_file_on_the_model_that_it_was_saved_with(tmp_path, monkeypatch):
    teacher, lm = build(dt.Direct, SUM, adds_up(0)), trainable(adds_up(1), adds_up(0))
    teacher.save(tmp_path / "teacher.json")
    monkeypatch.setattr(resolve, "make_lm", lambda *_: lm)
    monkeypatch.setattr("dspy_thoughts.lm.names.ModelName.connect", lambda *_: teacher.lm)
    (tmp_path / "gold.jsonl").write_text("\n".join(map(json.dumps, [*ROWS[:50], {"question": "1 + 1"}])))
    (tmp_path / "more.csv").write_text("\n".join(["question", *(row["question"] for row in ROWS[50:60])]))
    command = (
        f"optimize --method direct --data {tmp_path}/gold.jsonl --out {tmp_path}/student.json --model small --json "
        f"--teacher {tmp_path}/teacher.json --unlabelled {tmp_path}/more.csv --teleprompter generator=finetune "
        "--set adapter=compact --trials 2 --candidates 0 --rollouts 1 --no-baselines --no-ablations"
    )
    result = CliRunner().invoke(app, [*command.split(), SUM], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert report["taught"] == [11, 11] and report["test"]["teacher"]["calls_by_model"] == {teacher.lm.model: 1}
    assert len(lm.provider.jobs[0]) == report["problems"]["train"] + 11


def test_a_teacher_that_cannot_teach_is_refused():
    student = one_call(scripted(adds_up()))
    with pytest.raises(ValueError, match="nothing to label"):
        dt.ThoughtTuner(teacher=dt.Direct(SUM)).compile(student, **SETS)
    with pytest.raises(ValueError, match="teacher's signature is text -> answer"):
        dt.ThoughtTuner(teacher=dt.Direct("text -> answer")).compile(student, **SETS)


def signed(count):
    """Each text has its names in capitals, and in another order than the gold record."""
    text = "Signed by ZETA {0},\nINC. and by ALPHA {0} for two (2) years."
    gold = lambda n: {"names": [f"Alpha {n}", f"Zeta {n}, Inc."], "term": "2 years"}  # noqa: E731
    return [{"text": text.format(f"NO{n}"), **gold(f"No{n}")} for n in range(count)]


def same_letters(gold, pred):
    return (gold.names == pred.names) / 2 + (gold.term == pred.term) / 2


@pytest.mark.parametrize(
    ("metric", "names"), [(None, '["ZETA NO#, INC.", "ALPHA NO#"]'), (same_letters, '["Alpha No#", "Zeta No#, Inc."]')]
)
def test_a_chunk_is_taught_in_its_own_spelling_and_order_where_the_metric_allows(metric, names):
    lm, rows = trainable(*[lambda call: "Names: none\nTerm: None"] * 2), signed(26)
    student = dt.GraphOfThoughts("text -> names: list[str], term: str", split="text", lm=lm, adapter="compact")
    dt.ThoughtTuner(metric, **QUICK, **FINETUNE).compile(
        student, trainset=rows[:18], valset=rows[18:24], testset=rows[24:]
    )
    taught = {re.sub(r"(?i)(?<=no)\d+", "#", chat[-1]["content"]) for chat in lm.provider.jobs[0]}
    assert taught == {f"Names: {names}\nTerm: 2 years"}
