"""The calls that `--dry-run` estimates, over those that a default tuning then sends, on SCRIPTED models.

python benchmarks/forecasts.py [--rows 60] [--error 0.3]
"""

import contextlib
import tempfile

import typer

import dspy_thoughts as dt
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, plays_24, sorts, sums
from fakes.scripted import build

SUM = "question -> answer: int"


def cases(rows, error):
    adds = adds_up(error, error / 2)
    yield "whole chains", build(dt.TreeOfThoughts, SUM, adds), sums(rows)
    yield "beam", build(dt.TreeOfThoughts, SUM, adds, strategy="beam"), sums(rows)
    for method in dt.SelfConsistency, dt.BestOfN, dt.IterativeRefinement:
        yield method.__name__, build(method, SUM, adds), sums(rows)
    yield "game24", build(dt.TreeOfThoughts, Game24(), plays_24(error, error / 2)), dt.invent_examples(Game24(), rows)
    yield "sorting", build(dt.GraphOfThoughts, Sorting(), sorts(error, error / 2)), dt.invent_examples(Sorting(), rows)


def main(rows: int = 60, error: float = 0.3):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for the tunings' MLflow runs
        for name, student, problems in cases(rows, error):
            estimated = dt.ThoughtTuner().estimate(student, trainset=problems).total.calls
            sent = dt.ThoughtTuner().compile(student, trainset=problems).report.sent_calls
            print(f"{name}: estimated {estimated:,}, sent {sent:,}, ratio {estimated / sent:.2f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
