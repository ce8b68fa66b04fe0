"""How often the tuner returns a program that is truly worse than the untuned one, on a SCRIPTED model.

Problems differ in difficulty, and the model's wrong answers often agree. The truth about any vote is worked out from
those rules. In `worse`, demos cost 3 points and shorter votes lose too, so there is only luck to tempt the tuner. In
`better`, demos gain 15 points.

    python benchmarks/choices.py worse --rows 30 --rows 60 --rows 200 [--seeds 100]
"""

import logging
import os
from functools import cache
from random import Random
from typing import Annotated

import numpy as np
import typer
from scipy import optimize, special

from dspy_thoughts import SelfConsistency, ThoughtTuner
from fakes.players import numbers
from fakes.scripted import build

GAINS = {"worse": -0.03, "better": 0.15}
SETTINGS = {"samples": 8, "lead": 2}
EASE, SPREAD, WRONG_ANSWERS = -0.2, 1.2, 2


@cache
def truth(shift, samples, lead):
    """The vote's accuracy over all problems, where `shift` is added to the log-odds of a right chain."""
    rng, size = np.random.default_rng(0), 100_000
    rates = special.expit(rng.normal(EASE, SPREAD, size) + shift)
    counts, going = np.zeros((size, 1 + WRONG_ANSWERS)), np.ones(size, bool)
    for _ in range(samples):
        said = np.where(rng.random(size) < rates, 0, rng.integers(1, 1 + WRONG_ANSWERS, size))
        counts[np.arange(size), said] += going
        going &= np.diff(np.sort(counts)[:, -2:])[:, 0] < (lead or np.inf)
    leaders = counts == counts.max(axis=1, keepdims=True)
    return float(np.mean(leaders[:, 0] / leaders.sum(axis=1)))


def true_gain(seed, rows, shift):
    def script(call):
        question, rng = call.field("Question"), call.rng
        rate = special.expit(Random(question).gauss(EASE, SPREAD) + shift * bool(call.demos))
        slip = 0 if rng.random() < rate else rng.randint(1, WRONG_ANSWERS)
        return f"Reasoning: Case {rng.randint(1, 999)}.\nAnswer: {sum(numbers(question)) + slip}"

    problems = [{"question": f"{n} + {seed}", "answer": n + seed} for n in range(rows)]
    # The split is the tuner's own, 5 : 2 : 3. The test decides nothing, so two of its problems are enough.
    train, val = problems[: rows // 2], problems[rows // 2 : rows * 7 // 10]
    student = build(SelfConsistency, "question -> answer: int", script, concurrency=1, **SETTINGS)
    tuned = ThoughtTuner(baselines=False, seed=seed).compile(student, trainset=train, valset=val, testset=problems[-2:])
    found = truth(shift * bool(tuned.generator.demos), tuned.settings.samples, tuned.settings.lead)
    return found - truth(0.0, *SETTINGS.values()), bool(tuned.generator.demos)


def shift_for(gain):
    return optimize.brentq(
        lambda x: truth(x, *SETTINGS.values()) - truth(0.0, *SETTINGS.values()) - gain, -3, 3, xtol=1e-3
    )


def main(case: str, rows: Annotated[list[int], typer.Option()], seeds: int = 100):
    logging.disable(logging.WARNING)
    os.environ["MLFLOW_TRACKING_URI"] = "none://"  # No store takes this, so the tunings go on without their records.
    shift = shift_for(GAINS[case])
    for size in rows:
        gains, has_demos = np.array([true_gain(seed, size, shift) for seed in range(seeds)]).T
        print(
            f"{case}, {size} rows, {seeds} seeds: worse by over 2 points in {sum(gains < -0.02)}, "
            f"with the demos in {has_demos.sum():.0f}, better by over 10 in {sum(gains > 0.1)}, "
            f"and {gains.mean():+.3f} on average.",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
