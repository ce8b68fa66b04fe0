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
from dspy_thoughts.tasks.game24 import solvable


class RandomEvaluator(dspy.Module):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def forward(self, candidate):
        return dspy.Prediction(value=Random(f"{self.seed} {candidate}").random())


class PairsByCode(Game24):
    """Code tries the six operations on each state of two numbers, so chance only picks the first move."""

    def score(self, state):
        return float(solvable(state.left)) if len(state.left) == 2 else None


def main(data: Path, beam_width: int = 5, seeds: int = 5):
    puzzles = [example for example in read_examples(data, Game24()) if example.get("split") == "test"]
    for name, task in {"Random at every depth": Game24(), "Pairs judged by code": PairsByCode()}.items():
        tot, solved = TreeOfThoughts(task, use_moves=True, beam_width=beam_width), []
        for seed in range(seeds):
            tot.evaluator = RandomEvaluator(seed)
            solved.append(round(sum(evaluate(tot, puzzles).scores)))
        print(f"{name}: {fmean(solved):.1f} of {len(puzzles)} solved; {min(solved)} to {max(solved)} by seed.")


if __name__ == "__main__":
    typer.run(main)
