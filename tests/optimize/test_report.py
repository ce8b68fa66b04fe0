"""What the report may claim."""

import json
import logging
import re

import dspy
import pytest
from dspy.lm15 import ContextLengthError
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, numbers, plays_24, sorts, sums
from fakes.scripted import build, scripted

pytestmark = pytest.mark.usefixtures("workdir")

SUM = "question -> answer: int"
QUICK = {"trials": 2, "candidates": 0}
PUZZLES = dt.invent_examples(Game24(), 36)


def guesses(call):
    """Right two times in five, and otherwise anywhere."""
    rng = call.rng
    total = sum(numbers(call.field("Question"))) + (rng.random() > 0.4) * rng.randint(1, 50)
    return f"Reasoning: Add.\nAnswer: {total}" if "Reasoning:" in call.system else str(total)


@pytest.fixture(scope="module")
def report(_store):
    """Demos mend the generator and the evaluator."""
    student = build(dt.TreeOfThoughts, Game24(), plays_24(0.6, 0.02), branching=4, beam_width=1, max_asks=1)
    space = {"strategy": ["beam"], "beam_width": [2], "branching": [4], "generator.demos": [2]}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_store)
        patch.setattr("dspy_thoughts.tracking.runs.Tracker.attempt", lambda *_: None)
        patch.setattr("dspy_thoughts.optimize.training.step.has_torch", lambda: False)
        tuner = dt.ThoughtTuner(trials=2, candidates=1, demos=4, space=space)
        return tuner.compile(student, trainset=PUZZLES[:10], valset=PUZZLES[10:16], testset=PUZZLES[16:]).report


def test_each_ablation_undoes_one_part_and_is_paired_with_the_tuned_program(report):
    assert list(report.ablations) == ["no evaluator", "generator", "evaluator", "settings"]
    programs = {name: report.program(name) for name in report.ablations}
    facts = {n: (len(p.generator.demos), len(p.evaluator.demos), p.settings.beam_width) for n, p in programs.items()}
    assert facts == {"no evaluator": (2, 4, 2), "generator": (0, 4, 2), "evaluator": (2, 0, 2), "settings": (2, 4, 1)}
    for name, ablation in report.ablations.items():
        assert ablation.evaluation.scores == dt.evaluate(programs[name], PUZZLES[16:]).scores
        assert ablation.gain.mean == pytest.approx(report.test["tuned"].score.mean - ablation.score.mean)
    assert not any(
        "evaluator" in result.calls_by_role for result in report.ablations["no evaluator"].evaluation.results
    )
    assert report.ablations["generator"].is_clear


def test_the_report_opens_with_its_conclusion_and_has_no_empty_column(report):
    text, details = str(report), report.details()
    assert text.startswith(f"Use {report.recommended}") and "Tuning helped" in text
    assert f"generator {report.ablations['generator'].gain.mean:+.2f} (clear)" in text
    assert details.startswith(text) and "random values for the evaluator" in details
    assert not re.search(r" (instructions|dollars|by code) ", details)
    assert "tuned chain of thought (" in details and report.teleprompters["paths at equal cost"] == "LabeledFewShot"


def test_a_task_with_a_checker_has_paths_with_the_tuned_generator_as_its_rival(report):
    rival = report.program("paths at equal cost")
    assert rival.settings.strategy == "paths" and rival.generator.demos == report.program("tuned").generator.demos
    assert all(result.calls_by_role.keys() == {"generator"} for result in report.test["paths at equal cost"].results)
    assert not report.rival_handicap()


def test_a_tree_that_only_votes_longer_has_not_helped_and_the_cheaper_vote_is_recommended():
    student = build(dt.TreeOfThoughts, SUM, guesses, samples=24, lead=None)
    rows = sums(70)
    tuner = dt.ThoughtTuner(space={"samples": [24], "lead": [None]}, orders=1, ablations=False, **QUICK)
    report = tuner.compile(student, trainset=rows[:2], valset=rows[2:22], testset=rows[22:34]).report
    assert report.test["vote at equal cost"].tokens == pytest.approx(report.test["tuned"].tokens, rel=0.05)
    assert "Search made no clear difference" in str(report)
    assert report.recommended == "tuned self-consistency" and 5 < report.samples[report.recommended] < 24
    assert report.program(report.recommended).settings.samples == report.samples[report.recommended]


def test_no_claim_is_made_against_a_rival_that_overflows_or_was_cut_short():
    def short_context(call):
        if len(numbers(call.field("Numbers"))) > 4:
            raise ContextLengthError("The prompt is too long.")
        return sorts()(call)

    student = build(dt.GraphOfThoughts, Sorting(), short_context, samples=1, rounds=0)
    lists = dt.invent_examples(Sorting(), 14)
    tuner = dt.ThoughtTuner(ablations=False, **QUICK)
    report = tuner.compile(student, trainset=lists[:2], valset=lists[2:4], testset=lists[4:]).report
    assert report.finding(report.rival()) == 1 and "Search helped" not in str(report)
    assert "did not fit the model's context" in report.rival_handicap()
    assert "cut its tuning short" in report.model_copy(update={"baselines_cut_short": True}).rival_handicap()


def test_the_gain_that_could_be_missed_agrees_with_its_own_interval():
    student = build(dt.SelfConsistency, SUM, guesses, samples=3)
    rows = sums(60)
    tuner = dt.ThoughtTuner(space={"samples": [3]}, ablations=False, **QUICK)
    report = tuner.compile(student, trainset=rows[:2], valset=rows[2:12], testset=rows[12:]).report
    text = " ".join(str(report).split())
    lines = re.findall(r"may miss a gain under (\d\.\d+)", text)
    gain = report.gain(report.rival())
    assert report.kept_untuned and len(lines) == 1
    assert float(lines[0]) >= (gain.high - gain.low) / 2


def test_failed_reflections_are_in_the_report_and_not_in_the_log(caplog):
    def writer(call):
        if "instruction" in (call.system + call.text).lower():
            raise ContextLengthError("The reflection is too long.")
        return sorts(0.5)(call)

    student = build(dt.GraphOfThoughts, Sorting(), sorts(0.7))
    tuner = dt.ThoughtTuner(
        trials=2, baselines=False, ablations=False, teleprompter={"generator": "gepa"}, teacher=scripted(writer)
    )
    logging.getLogger("dspy").addHandler(caplog.handler)
    try:
        report = tuner.compile(student, trainset=dt.invent_examples(Sorting(), 16)).report
    finally:
        logging.getLogger("dspy").removeHandler(caplog.handler)
    [note] = [note for note in report.notes if "GEPA" in note and "generator" in note]
    assert re.search(r"(\d+) of GEPA's \1 reflections failed.*too long", note) and "Traceback" not in caplog.text


def test_partial_credit_is_not_counted_as_answers_never_proposed():
    student = build(dt.GraphOfThoughts, Sorting(), sorts(0.9))
    report = (
        dt.ThoughtTuner(baselines=False, **QUICK).compile(student, trainset=dt.invent_examples(Sorting(), 20)).report
    )
    assert 0 < report.test["tuned"].score.mean < 1 and not report.losses and "never proposed" not in str(report)


def test_a_cap_is_used_or_the_report_says_what_held_the_rest():
    student = build(dt.TreeOfThoughts, SUM, adds_up(0.4, 0.1), branching=2)
    tuner = dt.ThoughtTuner(trials=40, candidates=1, demos=2, budget=dt.Budget(calls=700))
    report = tuner.compile(student, trainset=sums(30)).report
    assert "The cap ended the study" in " ".join(report.notes) and report.sent_calls <= 700
    assert report.sent_calls > 630 or f"{700 - report.sent_calls:,} calls are unspent" in " ".join(report.notes)


class Unscored(Game24):
    metric, oracle = dt.TreeTask.metric, dt.TreeTask.oracle


@pytest.mark.parametrize("use_moves", [False, True])
def test_solved_is_the_metric_of_a_task_with_no_gold(use_moves):
    settings = {"branching": 3, "beam_width": 1, "use_moves": use_moves}
    student = build(dt.TreeOfThoughts, Unscored(), plays_24(0.3, 0), **settings)
    report = (
        dt.ThoughtTuner(trials=2, candidates=1, demos=2, ablations=False).compile(student, trainset=PUZZLES[:16]).report
    )
    results = report.test["tuned"].results
    assert [result.score for result in results] == [result.stop_reason == "solved" for result in results]
    assert list(report.test) == ["paths at equal cost", "untuned", "tuned"] and report.test["tuned"].score.mean
    assert report.roles["evaluator"].sources.keys() == {"rollouts"}


def test_traces_that_hold_problems_and_answers_are_the_data(tmp_path, monkeypatch):
    rows = [
        {"input": row["question"], "steps": ["Add."], "answer": -1, "target": row["answer"], "mistake_index": n % 2 - 1}
        for n, row in enumerate(sums(30))
    ]
    (traces := tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setattr(resolve, "make_lm", lambda *_: scripted(adds_up(0)))
    options = ["--model=scripted", "--trials=2", "--candidates=0", "--no-baselines", "--set=adapter=compact", "--json"]
    files = ["--states", str(traces), "--out", str(tmp_path / "t.json"), "--storage", f"sqlite:///{tmp_path}/s.db"]
    with dspy.context(lm=None):
        found = json.loads(CliRunner().invoke(app, ["optimize", SUM, *options, *files]).stdout)
    assert sum(found["problems"].values()) == 30 and found["test"]["tuned"]["score"]["mean"] == 1
