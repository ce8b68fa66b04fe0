"""Tuning a graph on a long input, and evaluators that read the generator's own calls."""

import re
from random import Random

import pytest

import dspy_thoughts as dt
from fakes.players import adds_up, sums
from fakes.scripted import Unsure, build, scripted
from long_input import FACT, Reader, document

pytestmark = pytest.mark.usefixtures("workdir")

QA = "question, passages: list[str] -> answer"
QUICK = {"candidates": 1, "demos": 2, "baselines": False, "ablations": False}


def questions(count):
    rows = []
    for n in range(count):
        passages = [f"Box {n + other * 100} holds item{n}x{other}." for other in range(4)]
        Random(n).shuffle(passages)
        rows.append({"question": f"What is in box {n}?", "passages": passages, "answer": f"item{n}x0"})
    return rows


def guesses_from_any_passage(call):
    """It is sure only of the right passage, its verdicts are chance, and it merges by taking the last."""
    if call.role == "evaluator":
        return call.rng.random()
    items = re.findall(r"item\w+", call.text)
    reply = f"Reasoning: Read.\nAnswer: {items[-1]}" if "Reasoning:" in call.system else items[-1]
    return reply if items[-1].endswith("x0") else Unsure(reply)


@pytest.fixture(scope="module")
def tuned(_store):
    student, rows = build(dt.GraphOfThoughts, QA, guesses_from_any_passage, split="passages"), questions(64)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_store)
        patch.setattr("dspy_thoughts.tracking.runs.Tracker.attempt", lambda *_: None)
        tuner = dt.ThoughtTuner(trials=3, candidates=1, demos=2, teleprompter={"evaluator": "signals"})
        return tuner.compile(student, trainset=rows[:40], valset=rows[40:52], testset=rows[52:])


def test_the_tuner_fits_signals_from_final_answers_and_beats_the_simple_methods(tuned):
    report = tuned.report
    assert report.cascades[""].method == "signals" and report.cascades[""].cheap_ranking == 1
    assert report.test["tuned"].score.mean == 1 and report.test[report.rival()].score.mean < 0.6
    assert report.ablations["no evaluator"].gain.mean > 0.3 and report.roles["evaluator"].after == 1
    assert report.program("direct").settings.truncate == "passages"
    assert all({"chunk_size", "keep"} <= trial.point.keys() for trial in report.trials[1:])
    assert all(report.roles[role].train_states for role in ("generator", "aggregator", "evaluator"))


def test_signals_are_saved_with_the_program_and_tied_to_its_prompt_and_model(tuned, tmp_path):
    inputs = {name: questions(70)[-1][name] for name in ("question", "passages")}
    tuned.save(tmp_path / "qa.json")
    loaded = dt.load(tmp_path / "qa.json", lm=tuned.lm)
    before, after = ([thought.score for thought in one(**inputs).search.graph.thoughts] for one in (tuned, loaded))
    assert before == after and loaded(**inputs).answer == "item69x0"
    assert not any(thought.evidence for thought in loaded(**inputs).search.graph.thoughts)
    loaded.generator.signature = loaded.generator.signature.with_instructions("Be brief.")
    for changed in loaded, dt.load(tmp_path / "qa.json", lm=scripted(guesses_from_any_passage)):
        with pytest.warns(UserWarning) as caught:
            assert "trained evaluator" not in changed(**inputs).search.calls_by_model
        assert "signals evaluator was fitted on another prompt or model" in str(caught[-1].message)


def test_a_list_teaches_its_chunks_and_its_merges_by_the_gold_items():
    def careless(call):
        facts = FACT.findall(call.text)
        return ", ".join(facts if call.demos or call.role == "generator" else facts[:1]) or "none"

    text, _ = document(50_000, 150)
    pieces = [text[n * 1500 : n * 1500 + 3000].partition("\n\n")[2].rpartition("\n\n")[0] for n in range(24)]
    rows = [{"document": piece, "facts": FACT.findall(piece)} for piece in pieces]
    options = {"split": "document", "chunk_size": 700, "max_tokens": 500}
    student = build(dt.GraphOfThoughts, "document -> facts: list[str]", careless, use_merge=False, **options)
    tuner = dt.ThoughtTuner(trials=2, space={"use_merge": [False], "chunk_size": [700]}, **QUICK)
    tuned = tuner.compile(student, trainset=rows[:8], valset=rows[8:16], testset=rows[16:])
    assert tuned.aggregator.demos and all("document" not in demo for demo in tuned.aggregator.demos)
    assert tuned.report.test["tuned"].score.mean == 1 > tuned.report.test["untuned"].score.mean
    assert tuned.report.roles["generator"].train_states and not tuned.report.roles["evaluator"].train_states


@pytest.mark.parametrize(
    ("method", "settings"),
    [(dt.TreeOfThoughts, {}), (dt.BestOfN, {"samples": 3}), (dt.TreeOfThoughts, {"branching": 3, "beam_width": 1})],
    ids=["whole chains", "best of n", "steps"],
)
def test_signals_serve_wherever_an_evaluator_does(method, settings):
    writer = adds_up(0.3)

    def script(call):
        if call.role == "evaluator":
            return call.rng.random()
        reply = writer(call)
        is_right = all(int(a) + int(b) == int(c) for a, b, c in re.findall(r"(\d+) \+ (\d+) = (\d+)", reply))
        return reply if is_right else Unsure(reply)

    rows, space = sums(28), {"use_evaluator": [True]} if method is dt.TreeOfThoughts and not settings else {}
    options = QUICK | {"candidates": 0, "rollouts": 3, "orders": 1, "space": space}
    tuner = dt.ThoughtTuner(teleprompter={"evaluator": "signals"}, trials=2, **options)
    student = build(method, "question -> answer: int", script, scoring="logprob", **settings)
    report = tuner.compile(student, trainset=rows[:18], valset=rows[18:26], testset=rows[26:]).report
    assert report.cascades[""].cheap_ranking > max(0.75, report.cascades[""].prompted_ranking)
    assert "trained evaluator" in report.trials[1].evaluation.calls_by_model


def test_a_graph_that_answers_nothing_untuned_learns_from_the_gold_answers():
    def needs_demos(call):
        found = re.search(r"item\d+x0", call.text)
        return found[0] if found and call.demos else "None"

    student, rows = build(dt.GraphOfThoughts, QA, needs_demos, split="passages"), questions(16)
    report = (
        dt.ThoughtTuner(trials=2, **QUICK)
        .compile(student, trainset=rows[:4], valset=rows[4:12], testset=rows[12:])
        .report
    )
    assert (report.test["untuned"].score.mean, report.test["tuned"].score.mean) == (0, 1)


def test_a_probe_needs_a_local_model_and_a_tuner():
    student = build(dt.GraphOfThoughts, QA, Reader(), split="passages")
    with pytest.raises(ValueError, match="For any other, use signals"):
        dt.ThoughtTuner(teleprompter={"evaluator": "probe"}).compile(student, trainset=questions(40))
    with pytest.raises(ValueError, match="Use ThoughtTuner"):
        dt.EvaluatorTrainer("probe").compile(student, trainset=[])
