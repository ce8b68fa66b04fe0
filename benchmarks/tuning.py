"""Does compiling each role on its own states beat other ways to spend the same tokens on tuning?

Every way gets the same cap, an empty cache and the same problems. All are then tested on problems that none has seen.

    python benchmarks/tuning.py [--json]
"""

import contextlib
import io
import json
import logging
import sys
import tempfile
from functools import partial
from statistics import fmean

import dspy
import typer
from rich.console import Console

import dspy_thoughts as dt
from dspy_thoughts.eval.intervals import mean_score, paired_gain
from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm.dspy_internals import LMCall
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.tasks import TASKS

ROLLOUTS = "roles on rollout labels"
# Draws of demos for the stock teleprompter. The cap ends it before they run out.
DRAWS = 40
# The tuner's shares of a cap were chosen on the problems of seed 1, so those are not used here.
FIRST_SEED = 101


class Remembering:
    """Saves the CPU from answering a request twice. It lies beneath DSPy, so every request is still paid for."""

    def __init__(self, lm):
        self.lm, self.replies, self.supported_params = lm, {}, lm.supported_params

    def complete(self, request):
        if request.config.temperature and request.config.seed is None:
            return self.lm(request, cache=False)
        if (key := LMCall(self.lm, request, {}).key()) not in self.replies:
            with dspy.context(usage_tracker=None):
                self.replies[key] = self.lm(request, cache=False)
        return self.replies[key]


def stock(student, train, val, cap, seed):
    """Bootstrap with random search on the whole program, a candidate at a time, so that the cap leaves it its best."""
    best, top, budget = student, -1, TuningBudget(cap, Store(None, "stock"))

    def metric(example, pred, trace=None):
        return student.task.metric(example, pred)

    with budget.share("stock"), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        search = dspy.BootstrapFewShotWithRandomSearch(
            metric, max_labeled_demos=4, num_candidate_programs=DRAWS, metric_threshold=0.5, num_threads=8
        )
        for draw in range(-3, DRAWS):
            found = search.compile(student, trainset=train, valset=val, restrict=[draw])
            if (score := found.candidate_programs[0]["score"]) > top:
                del found.candidate_programs
                best, top = found, score
    return best, budget.spent()[1]


def ours(student, train, val, budget, seed, **options):
    tuner = dt.ThoughtTuner(budget=budget, seed=seed, baselines=False, demos=6, **{"trials": 6, **options})
    # The tuner insists on a test of its own, and pays for it from the same cap.
    tuned = tuner.compile(student, trainset=train[2:], valset=val, testset=train[:2])
    return tuned, tuned.report.sent_tokens


WAYS = {
    "untuned": lambda student, *_: (student, 0),
    "stock teleprompter": stock,
    "Optuna alone": partial(ours, candidates=0, trials=16),
    ROLLOUTS: partial(ours, labels="rollouts"),
    "roles on oracle labels": ours,
}


def compare(name, lm, seeds, tokens, test_size, max_tokens):
    """By way, a row for each seed. Each seed has its own problems."""
    rows = {way: [] for way in WAYS}
    for seed in range(seeds):
        problems = dt.invent_examples(TASKS[name](), 28 + test_size, FIRST_SEED + seed)
        train, val, test = problems[:20], problems[20:28], problems[28:]
        student = dt.GraphOfThoughts(TASKS[name](), lm=lm, adapter="compact", max_tokens=max_tokens)
        for way, tune in WAYS.items():
            program, spent = tune(student, train, val, dt.Budget(tokens=tokens), seed)
            found = dt.evaluate(program, test)
            rows[way].append({"scores": found.scores, "tuning_tokens": spent, "tokens": found.tokens})
            print(f"{name}, seed {seed}, {way}: {found.score} for {spent:,.0f} tokens", file=sys.stderr)
    return rows


def summary(rows):
    pooled = {way: [score for row in found for score in row["scores"]] for way, found in rows.items()}
    return {
        way: {
            "score": mean_score(pooled[way]),
            "by_seed": " ".join(f"{fmean(row['scores']):.2f}" for row in found),
            "over_untuned": paired_gain(pooled[way], pooled["untuned"]),
            "rollouts_over_this": paired_gain(pooled[ROLLOUTS], pooled[way]),
            "tuning_tokens": round(fmean(row["tuning_tokens"] for row in found)),
            "tokens_a_problem": round(fmean(row["tokens"] for row in found)),
        }
        for way, found in rows.items()
    }


def main(
    model: str = "local/HuggingFaceTB/SmolLM2-360M-Instruct",
    tasks: str = "keywords,sorting",
    seeds: int = 3,
    tokens: int = 40_000,
    test: int = 16,
    max_tokens: int = 24,
    as_json: bool = typer.Option(False, "--json"),
):
    logging.getLogger("dspy").setLevel(logging.CRITICAL)
    real = make_lm(model)
    lm = dspy.LM(real.model, engine=Remembering(real), cache=False, seed=0)
    results = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for the tunings' MLflow runs
        for name in tasks.split(","):
            results[name] = found = summary(compare(name, lm, seeds, tokens, test, max_tokens))
            if not as_json:
                columns = ["way", *(key.replace("_", " ") for key in found["untuned"])]
                title = f"{name}: real model {model}, a cap of {tokens:,} tokens, {seeds} seeds of {test} test problems"
                Console(width=170).print(table(title, columns, [[way, *row.values()] for way, row in found.items()]))
    if as_json:
        print(json.dumps({"model": model, "tasks": results}, default=lambda estimate: estimate.model_dump()))


if __name__ == "__main__":
    typer.run(main)
