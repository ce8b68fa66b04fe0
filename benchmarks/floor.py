"""Game of 24 with no model at all: code lists the moves, and the values are random.

python benchmarks/floor.py 24.csv
"""

from pathlib import Path
from random import Random
from statistics import fmean

import dspy
import typer

from dspy_thoughts import TreeOfThoughts, evaluate, read_examples
from dspy_thoughts.tasks import Game24


class RandomEvaluator(dspy.Module):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def forward(self, candidate):
        return dspy.Prediction(value=Random(f"{self.seed} {candidate}").random())


def main(data: Path, beam_width: int = 5, seeds: int = 10):
    puzzles = [example for example in read_examples(data, Game24()) if example.get("split") == "test"]
    tot = TreeOfThoughts(Game24(), use_moves=True, beam_width=beam_width)
    solved = []
    for seed in range(seeds):
        tot.evaluator = RandomEvaluator(seed)
        solved.append(round(sum(evaluate(tot, puzzles).scores)))
    print(f"Solved of {len(puzzles)}, over {seeds} seeds: mean {fmean(solved):.1f}, {min(solved)} to {max(solved)}.")


if __name__ == "__main__":
    typer.run(main)
