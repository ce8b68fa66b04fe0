"""Tuning a graph on a long input, and evaluators that read the generator's own calls."""

import re
from random import Random

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.optimize.labels.by_rollouts.chunks import ChunkLabeller
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Policy
from dspy_thoughts.optimize.search_path import SearchPath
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


class Ledger(dspy.Signature):
    log: list[str] = dspy.InputField()
    late: int = dspy.OutputField()
    payers: list[str] = dspy.OutputField()
    law: str | None = dspy.OutputField()


def ledgers(count):
    rows = []
    for n in range(count):
        log = [f"Ann{n} paid late.", f"Cy{n} only watched.", f"Ann{n} paid late again.", f"Bob{n} paid, by Ohio law."]
        gold = {"late": 2 + n % 2, "payers": [f"Ann{n}", f"Bob{n}"], "law": "Ohio"}
        rows.append({"log": log + [f"Bob{n} paid late."] * (n % 2), **gold})
    return rows


def lists_everyone(call):
    """It lists the watcher too, judges well, and cannot merge."""
    if call.role == "evaluator":
        return 0.1 if "watched" in call.text else 0.9
    late, law = int(" late" in call.text), "Ohio" if "Ohio" in call.text else None
    return f"Late: {late}\nPayers: {call.text.split()[0]}\nLaw: {law}" if call.role == "generator" else "Late: 1"


def test_gold_records_choose_the_rules_and_label_every_value(tmp_path):
    student, rows = build(dt.GraphOfThoughts, Ledger, lists_everyone, split="log"), ledgers(20)
    tuner = dt.ThoughtTuner(trials=3, **QUICK | {"ablations": True})
    tuned = tuner.compile(student, trainset=rows[:8], valset=rows[8:16], testset=rows[16:])
    report = tuned.report
    assert report.test["tuned"].score.mean == 1 > report.test["untuned"].score.mean
    assert report.roles["aggregator"].rules == {"late": "sum", "payers": "unique"}
    assert report.roles["generator"].sources.keys() <= {"gold records"} and "rollouts" not in report.details()
    assert "merges late by sum, payers by unique" in report.details() and report.ablations["aggregator"].gain.mean > 0
    assert report.roles["evaluator"].train_states > 30 and report.roles["evaluator"].after == 1
    tuned.save(tmp_path / "ledger.json")
    pred = dt.load(tmp_path / "ledger.json", lm=tuned.lm)(log=ledgers(22)[-1]["log"])
    assert (pred.late, pred.payers) == (3, ["Ann21", "Bob21"]) and tuned.aggregator.unquoted == ("late",)


def test_a_gold_record_labels_each_piece_with_the_values_that_it_holds():
    signature = "log: list[str] -> payers: list[str], law: str | None"
    student = build(dt.GraphOfThoughts, signature, lambda call: "Payers: none\nLaw: None", split="log")
    example = dspy.Example(log=["Ann paid.", "Cy watched.", "Bob paid."], payers=["Bob", "Ann"], law=None)
    labeller = Labeller(Scorer(dt.exact_match), Policy(1, None), use_oracle=False)
    states = labeller.label(SearchPath(student, ""), "generator", [example.with_inputs("log")]).states
    assert {state.inputs["log"][0]: state.outputs for state in states} == {
        "Ann paid.": {"payers": ["Ann"], "law": None},
        "Bob paid.": {"payers": ["Bob"], "law": None},
        "Cy watched.": {"payers": [], "law": None},
    }
    assert [states[0].grade({"payers": names, "law": "None"}).score for names in (["ann"], ["Cy"])] == [1, 0]


def test_signals_judge_the_values_of_a_record():
    def script(call):
        reply = call.rng.random() if call.role == "evaluator" else call.text.split()[0]
        return Unsure(reply) if call.role == "generator" and "watched" in call.text else reply

    student, rows = (
        build(dt.GraphOfThoughts, "log: list[str] -> payers: set[str]", script, split="log", scoring="logprob"),
        ledgers(20),
    )
    tuner = dt.ThoughtTuner(teleprompter={"evaluator": "signals"}, trials=3, **QUICK | {"candidates": 0})
    report = tuner.compile(student, trainset=rows[:8], valset=rows[8:16], testset=rows[16:]).report
    assert report.cascades[""].cheap_ranking == report.test["tuned"].score.mean == 1 > report.test["untuned"].score.mean


def test_the_generator_is_asked_for_labels_only_where_the_gold_values_are_no_quotations():
    student = build(dt.GraphOfThoughts, "log: list[str] -> summary", lambda call: "All is well", split="log")
    unread = SearchPath(student.for_labelling("generator", by_oracle=True), "")
    for summary, calls in ("Ann paid", 0), ("All is well", 1):
        example = dspy.Example(log=["Ann paid."], summary=summary).with_inputs("log")
        [case] = unread.cases(Scorer(dt.exact_match), [example])
        [state] = ChunkLabeller(student, case).label("generator").states
        assert state.outputs == {"summary": summary} and len(student.lm.engine.calls) == calls
