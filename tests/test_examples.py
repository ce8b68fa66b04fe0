import gzip
import importlib
import re
import runpy
from pathlib import Path

import pytest
import typer

import floor
import recording
import tool_calls
from dspy_thoughts import Direct, ThoughtTuner, TreeOfThoughts, invent_examples
from dspy_thoughts.cli import resolve
from dspy_thoughts.data.splits import split
from dspy_thoughts.lm.models import make_lm
from fakes.players import plays_24
from fakes.scripted import Engine, build, scripted

EXAMPLES = Path(__file__).parents[1] / "examples"
BENCHMARKS = EXAMPLES.with_name("benchmarks")


def test_the_word_ladder_keeps_to_its_rules():
    ladder = runpy.run_path(EXAMPLES / "word_ladder.py")["WordLadder"]
    tot = build(
        TreeOfThoughts, ladder, lambda call: 0.5 if call.role == "evaluator" else "warm\nward\ncard\ncord\ncolt"
    )
    assert tot(first="cold", goal="warm").ladder == ["cold", "cord", "card", "ward", "warm"]


def test_blocksworld_is_tuned_on_rollouts_alone_and_its_test_goals_are_its_own(workdir):
    task = runpy.run_path(EXAMPLES / "blocksworld.py")["Blocksworld"]
    problems = split(invent_examples(task, 40))
    assert not {example.goal for example in problems.test} & {example.goal for example in problems.train}
    wide = TreeOfThoughts(task, scoring="random", beam_width=None, lm=scripted(lambda call: 0.5))
    for example in problems.test[:3]:
        assert len(wide(**example.inputs()).plan) == example.limit
    tree = build(TreeOfThoughts, task, lambda call: call.rng.random())
    tuner = ThoughtTuner(trials=2, candidates=1, baselines=False, ablations=False)
    tuned = tuner.compile(tree, trainset=problems.train[:4], valset=problems.val[:2], testset=problems.test[:2])
    assert tuned.report.roles["evaluator"].sources.keys() == {"rollouts"}


def test_a_task_with_free_labels_is_tuned_even_if_the_student_solves_nothing(workdir):
    task = runpy.run_path(EXAMPLES / "blocksworld.py")["Blocksworld"]
    problems = [own.copy(plan=["unknown"]) for own in invent_examples(task, 8)]
    tree = build(TreeOfThoughts, task, lambda call: 0.5, max_depth=2)
    tuner = ThoughtTuner(lambda example, pred: bool(pred.plan), trials=2, baselines=False, ablations=False)
    tuned = tuner.compile(tree, trainset=problems[:4], valset=problems[4:6], testset=problems[6:])
    assert tuned.report.test["tuned"].score.mean == 0
    assert {loss.cause for loss in tuned.report.losses} == {"pruned"}


def test_a_recording_resumes_replays_with_no_model_and_holds_no_prompt(tmp_path, monkeypatch):
    engine = Engine(lambda call: "Answer: 3", True, 0)

    class Model:
        async def acomplete(self, request):
            return engine.complete(request)

    monkeypatch.setattr(recording, "FOLDER", tmp_path)
    monkeypatch.setattr("dspy_thoughts.lm.local._Weights.load", lambda _: Model())
    monkeypatch.setattr("dspy_thoughts.lm.local._require_extra", lambda: None)

    def ask(question, record):
        with recording.recording("sums", record):
            return Direct("question -> answer: int", lm=make_lm(recording.SMOL_135M))(question=question).answer

    assert [ask("a secret sum", True), ask("a secret sum", True), ask("a secret sum", False)] == [3, 3, 3]
    assert len(engine.calls) == 1 and b"secret" not in gzip.decompress((tmp_path / "sums.jsonl.gz").read_bytes())
    with pytest.raises(Exception, match="lacks a reply"):
        ask("another sum", False)


def test_the_recordings_stay_small():
    assert sum(file.stat().st_size for file in recording.FOLDER.iterdir()) < 40_000_000


def test_a_strategy_is_named_by_its_file_and_this_one_is_cheap_when_greed_works():
    strategy = f"strategy={EXAMPLES}/limited_discrepancy.py:limited_discrepancy"
    tot = resolve.program_for("game24", None, [strategy, "adapter=compact"])
    tot.lm = scripted(plays_24())
    own, beam = (program(numbers="4 5 6 10").search for program in (tot, tot.replace(strategy="beam")))
    assert own.stop_reason == beam.stop_reason == "solved"
    assert own.calls < beam.calls


def test_the_benchmark_of_tool_calls_makes_only_the_distinct_ones():
    _, asked, made = tool_calls.measure()
    assert (asked, made) == (40, 6)


def test_the_floor_is_measured_with_no_model(tmp_path, capsys):
    (file := tmp_path / "24.csv").write_text("Rank,Puzzles\n901,4 5 6 10\n902,1 2 4 7\n")
    floor.main(file, beam_width=500, seeds=1)
    assert re.findall(r": (\d+)", capsys.readouterr().out) == ["2", "2"]


# That of the papers' packages has an environment of its own.
@pytest.mark.parametrize("file", sorted({*BENCHMARKS.glob("*.py")} - {BENCHMARKS / "papers.py"}), ids=lambda f: f.stem)
def test_the_commands_that_a_benchmark_shows_are_ones_that_it_takes(file):
    module = importlib.import_module(file.stem)
    shown = re.findall(rf"python benchmarks/{file.name}([^>#\n]*)", module.__doc__)
    assert bool(shown) == hasattr(module, "main")
    for arguments in shown:
        (app := typer.Typer()).command()(module.main)
        required = re.sub(r"\[.*\]", "", arguments)
        assert typer.main.get_command(app).make_context(file.stem, required.split()).params is not None
