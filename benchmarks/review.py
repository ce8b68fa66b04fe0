"""How often the rows that `--max-error` leaves unmarked are wrong more often than it states.

The SIMULATED programs' true error is known at each confidence. The others are the default tree on AIME 2025's recorded
samples, REPLAYED, with half of the problems held out for the threshold.

    python benchmarks/review.py $DATA
"""

from collections.abc import Mapping
from pathlib import Path
from random import Random
from statistics import fmean

import typer

import dspy_thoughts as dt
from chains import Replay
from dspy_thoughts.eval.review import lowest_safe_confidence
from tables import table

MAX_ERROR, SEEDS = 0.05, 100
# By confidence, its share of the answers and its true error.
WORLDS = {
    "A clear gap": {0.9: (0.6, 0.01), 0.7: (0.2, 0.2), 0.5: (0.2, 0.5)},
    "A slope": {1 - n / 20: (0.1, 0.015 * n) for n in range(10)},
    "Just over the limit throughout": {0.9: (0.5, 0.055), 0.7: (0.5, 0.06)},
}


def simulated(world: Mapping[float, tuple[float, float]], problems: int) -> tuple[int, float]:
    """Return in how many seeds the true error is too high, and the mean share that is left unmarked."""
    failures, shares = 0, []
    for rng in map(Random, range(SEEDS)):
        confidences = rng.choices(list(world), [share for share, _ in world.values()], k=problems)
        results = [(own, float(rng.random() >= world[own][1])) for own in confidences]
        threshold = lowest_safe_confidence(results, MAX_ERROR)
        kept = [pair for own, pair in world.items() if threshold is not None and own >= threshold]
        shares.append(sum(share for share, _ in kept))
        failures += sum(share * error for share, error in kept) > MAX_ERROR * shares[-1]
    return failures, fmean(shares)


def replayed(data: Path, max_error: float) -> tuple[float, float | None]:
    """Return the share of the other problems' runs that is left unmarked, and its error."""
    replay = Replay(data, "aime2025")
    tree = dt.TreeOfThoughts("question -> answer", lm=replay.lm, adapter="compact", concurrency=1)
    halves = [[row for row in replay.problems if int(row["question"].split()[1]) % 2 == n] for n in (0, 1)]
    held_out, new = ([(own.confidence, own.score) for own in dt.evaluate(tree, rows).results] for rows in halves)
    threshold = lowest_safe_confidence(held_out, max_error)
    kept = [score for own, score in new if threshold is not None and own is not None and own >= threshold]
    return len(kept) / len(new), 1 - fmean(kept) if kept else None


def main(data: Path) -> None:
    rows = []
    for name, world in WORLDS.items():
        for problems in 100, 400:
            failures, share = simulated(world, problems)
            rows.append([name, problems, failures, f"{share:.2f}"])
    print(table(["Program", "Held-out problems", f"Seeds of {SEEDS} over the limit", "Share unmarked"], rows))
    for max_error in MAX_ERROR, 0.15:
        share, error = replayed(data, max_error)
        print(f"AIME 2025 at {max_error}: {share:.2f} unmarked, with an error of {error}")


if __name__ == "__main__":
    typer.run(main)
