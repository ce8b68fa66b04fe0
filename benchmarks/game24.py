"""Game of 24 with a REAL small model's own proposals, on the paper's puzzles: ranks 901 to 1000.

`tune` runs one `thoughts optimize` command and keeps its programs. `unseen` trains the evaluator again with no state
that a test puzzle can reach. `results.py` then scores them all.

    python benchmarks/game24.py tune $DATA
    python benchmarks/game24.py unseen $DATA
"""

import csv
from fractions import Fraction
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Literal

import dspy
import typer

import dspy_thoughts as dt
from dspy_thoughts.tasks import Game24
from dspy_thoughts.tasks.game24 import solvable
from programs import keep_programs, run_command, scratch_folder
from recording import SMOL_360M, recording

COMMAND = (
    f"thoughts optimize game24 --data puzzles.csv --model {SMOL_360M} --set max_tokens=64 --set concurrency=64 "
    "--set strategy=beam --demos 4 --candidates 3 --trials 6 --val 32 --test 25"
)


def held_out(data: Path) -> list[dspy.Example]:
    return [example for example in dt.read_examples(data / "tot/24.csv", Game24) if example.get("split") == "test"]


def write_puzzles(data: Path) -> None:
    """List every solvable puzzle by code, so that no demo is a row of the public file. That only names the test."""
    tested = {Game24().start(example.numbers).left for example in held_out(data)}
    with Path("puzzles.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["numbers", "split"])
        for numbers in combinations_with_replacement(map(Fraction, range(1, 14)), 4):
            if solvable(numbers):
                writer.writerow([" ".join(map(str, numbers)), "test" if numbers in tested else ""])


def main(step: Literal["tune", "unseen"], data: Path) -> None:
    data = data.resolve()
    with scratch_folder(), recording("game24", record=True):
        write_puzzles(data)
        keep_programs("game24", run_command(COMMAND).report)


if __name__ == "__main__":
    typer.run(main)
