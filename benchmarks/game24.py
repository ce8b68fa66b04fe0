"""Game of 24 with a REAL small model's own proposals, on the paper's puzzles: ranks 901 to 1000.

`tune` runs one `thoughts optimize` command and keeps its programs. `unseen` trains the evaluator again with no state
that a test puzzle can reach. `results.py` then scores them all.

    python benchmarks/game24.py tune $DATA
    python benchmarks/game24.py unseen $DATA
"""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations_with_replacement, permutations
from pathlib import Path
from typing import Any, Literal

import dspy
import typer

import dspy_thoughts as dt
from dspy_thoughts.cli.output import working
from dspy_thoughts.data.splits import split
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.progress import Listener, Reporter
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Labels, Policy
from dspy_thoughts.optimize.prompts.compiler import Recipe, RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.optimize.training.rounds import train_in_rounds
from dspy_thoughts.optimize.training.trainer import with_cheap_evaluator
from dspy_thoughts.optimize.training_report import CascadeReport
from dspy_thoughts.tasks import Game24
from dspy_thoughts.tasks.game24 import OPERATIONS, Numbers, solvable
from programs import keep_programs, load_program, path_of, run_command, scratch_folder
from recording import SMOL_360M, recording
from tables import methods_table

GAME = Game24()
COMMAND = (
    f"thoughts optimize game24 --data puzzles.csv --model {SMOL_360M} --set max_tokens=64 --set concurrency=64 "
    "--set strategy=beam --demos 4 --candidates 3 --trials 6 --val 32 --test 25"
)
TUNED = "The tuned tree"
METHODS = {"tuned": TUNED, "untuned": "The untuned tree"}
ABLATIONS = {
    "tuned": TUNED,
    "no evaluator": "With random values",
    "evaluator": "With the untuned evaluator",
    "generator": "With the untuned generator",
    "settings": "With the untuned settings",
    "paths at equal cost": "Independent paths from the tuned generator, at equal cost",
}
# The command's `--test`.
ABLATED_PUZZLES = 25
CHAIN_TOKENS = 256


def scores(data: Path) -> str:
    """The tuning's limit on a reply suits a list of moves, so the chain of thought gets a longer one."""
    programs = {title: load_program("game24", method) for method, title in METHODS.items()}
    programs["One chain"] = load_program("game24", "chain of thought").replace(max_tokens=CHAIN_TOKENS)
    if path_of("game24", "unseen").exists():
        programs["The tuned tree, trained on no state of these puzzles"] = load_program("game24", "unseen")
    found = {title: dt.evaluate(program, held_out(data)) for title, program in programs.items()}
    return methods_table(found, against=TUNED, score="Solved")


def ablations(data: Path) -> str:
    write_puzzles(data)
    puzzles = split(dt.read_examples("puzzles.csv", GAME)).test[:ABLATED_PUZZLES]
    found = {title: dt.evaluate(load_program("game24", method), puzzles) for method, title in ABLATIONS.items()}
    return methods_table(found, against=TUNED, score="Solved")


def held_out(data: Path) -> list[dspy.Example]:
    return [example for example in dt.read_examples(data / "tot/24.csv", GAME) if example.get("split") == "test"]


def write_puzzles(data: Path) -> None:
    """List every solvable puzzle by code, so that no demo is a row of the public file. That only names the test."""
    tested = {GAME.start(example.numbers).left for example in held_out(data)}
    with Path("puzzles.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["numbers", "split"])
        for numbers in combinations_with_replacement(map(Fraction, range(1, 14)), 4):
            if solvable(numbers):
                writer.writerow([" ".join(map(str, numbers)), "test" if numbers in tested else ""])


@dataclass(frozen=True)
class LabellerWithout(Labeller):
    barred: frozenset[str]

    def label(self, target: SearchPath, role: str, examples: Sequence[dspy.Example], *rest: Any) -> Labels:
        labels = super().label(target, role, examples, *rest)
        return labels._replace(states=[own for own in labels.states if own.inputs["candidate"] not in self.barred])


def children(states: Iterable[Numbers]) -> list[Numbers]:
    """By every legal move, whatever its result."""
    found = {}
    for state in states:
        for a, b in permutations(state.left, 2):
            for symbol in OPERATIONS.keys() - ({"/"} if b == 0 else set()):
                child = GAME.step(state, f"{a} {symbol} {b}")
                found[child.left] = child
    return list(found.values())


def train_unseen(data: Path, progress: Listener) -> None:
    """The tuner's own rounds of training, on listed moves."""
    first = children(GAME.start(example.numbers) for example in held_out(data))
    barred = frozenset(map(GAME.question, first + children(first)))
    labeller = LabellerWithout(Scorer(GAME.metric, None, Reporter(progress)), Policy(1, None), True, barred)
    problems = split(dt.read_examples("puzzles.csv", GAME))
    compiler = RoleCompiler(
        Recipe({}, demos=4, candidates=0, seed=0), labeller, TuningBudget(dt.Budget(), Store(None, "")), problems
    )
    tree = load_program("game24")
    target = SearchPath(tree.replace(use_moves=True), "")
    found = train_in_rounds(dt.EvaluatorTrainer("finetune"), target, compiler, [], CascadeReport())
    if not found.evaluator:
        raise RuntimeError("No evaluator was trained.")
    print(f"Trained on {len(found.train):,} states, with {len(barred):,} kept out.")
    with_cheap_evaluator(tree, found.evaluator).save(path_of("game24", "unseen"))


def main(step: Literal["tune", "unseen"], data: Path) -> None:
    data = data.resolve()
    with scratch_folder(), recording("game24", record=True):
        write_puzzles(data)
        if step == "tune":
            keep_programs("game24", run_command(COMMAND).report)
        else:
            with working() as progress:
                train_unseen(data, progress)


if __name__ == "__main__":
    typer.run(main)
