import importlib
import runpy
from pathlib import Path

import pytest

import strategies
from dspy_thoughts import TreeOfThoughts, invent_examples
from dspy_thoughts.cli import resolve
from dspy_thoughts.tasks import Game24
from players import plays_24
from scripted import build, scripted

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_word_ladder_keeps_to_its_rules():
    ladder = runpy.run_path(EXAMPLES / "word_ladder.py")["WordLadder"]
    tot = build(
        TreeOfThoughts, ladder, lambda call: 0.5 if call.role == "evaluator" else "warm\nward\ncard\ncord\ncolt"
    )
    assert tot(first="cold", goal="warm").ladder == ["cold", "cord", "card", "ward", "warm"]


def test_a_strategy_is_named_by_its_file_and_this_one_is_cheap_when_greed_works():
    strategy = f"strategy={EXAMPLES}/limited_discrepancy.py:limited_discrepancy"
    tot = resolve.program_for("game24", None, [strategy, "adapter=compact"])
    tot.lm = scripted(plays_24())
    own, beam = (program(numbers="4 5 6 10").search for program in (tot, tot.replace(strategy="beam")))
    assert own.stop_reason == beam.stop_reason == "solved"
    assert own.calls < beam.calls


def test_the_strategies_benchmark_holds_every_method_to_its_tokens():
    puzzles = invent_examples(Game24(), 3)
    found = strategies.compare(scripted(plays_24(0.4)), puzzles[:2], puzzles[2:], 1200, use_moves=False)
    assert len(found) == 11
    assert all(0 < result.tokens <= 1200 for method in found.values() for result in method.results)


@pytest.mark.parametrize("name", sorted(file.stem for file in EXAMPLES.with_name("benchmarks").glob("*.py")))
def test_each_benchmark_imports_and_says_what_it_is(name):
    assert name == "papers" or importlib.import_module(name).__doc__  # That one has an environment of its own.
