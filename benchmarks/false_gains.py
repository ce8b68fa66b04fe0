"""How often the report claims a gain on a SCRIPTED model for which no prompt and no setting matters.

Each of its answers is right by the toss of a coin, which is tossed anew for each prompt, so trials differ by luck.

    python benchmarks/false_gains.py
"""

import contextlib
import tempfile
from random import Random

import typer

from dspy_thoughts import ThoughtTuner, TreeOfThoughts
from fakes.players import numbers, sums
from fakes.scripted import build


def tosses(seed):
    def script(call):
        rng = Random(repr((seed, call.rng.random())))
        if call.role == "evaluator":
            return rng.random()
        if "next step only" in call.system:
            return f"{'Answer:' if rng.random() < 0.5 else 'Consider'} case {rng.randint(1, 999)}."
        # Its wrong answers agree, so that not even a vote helps.
        answer = sum(numbers(call.field("Question"))) + (rng.random() < 0.5)
        return (
            f"Reasoning: Case {rng.randint(1, 999)}.\nAnswer: {answer}" if "Reasoning:" in call.system else str(answer)
        )

    return script


def claims(seed, problems=60, **options):
    """Whether the report says that tuning helped, and whether it says that search did."""
    student = build(TreeOfThoughts, "question -> answer: int", tosses(seed), branching=2, beam_width=1, max_depth=2)
    tuner = ThoughtTuner(**{"trials": 6, "candidates": 2, "demos": 4, "seed": seed, **options})
    text = str(tuner.compile(student, trainset=sums(problems)).report.details())
    return "Tuning helped" in text, "Search helped" in text


def main(seeds: int = 20):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for the tunings' MLflow runs
        found = [claims(seed) for seed in range(seeds)]
    tuning, search = map(sum, zip(*found, strict=True))
    print(f"A gain was claimed in {sum(map(any, found))} of {seeds} seeds: {tuning} for tuning, {search} for search.")


if __name__ == "__main__":
    typer.run(main)
