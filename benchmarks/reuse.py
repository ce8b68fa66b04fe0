"""How much of a 200-trial study is really sent, from an empty cache, on SCRIPTED models.

`spent_share` is for the study's trials. `whole_share` adds the labels, the races and the test. Game of 24 gets 30
trials. `from_share` is the calls of a tuning that goes on from one on 60 rows with 50 more, over those of a cold one.

python benchmarks/reuse.py [--json]
"""

import contextlib
import json
import tempfile
from random import Random

import typer
from rich.console import Console

from dspy_thoughts import ThoughtTuner, TreeOfThoughts, invent_examples
from dspy_thoughts.eval.tables import table
from dspy_thoughts.tasks import Game24
from fakes.players import adds_up, plays_24, sums
from fakes.scripted import build


def measure(student, problems, trials):
    calls, sent_by = student.lm.engine.calls, {}

    def progress(status):
        sent_by.setdefault(status.stage.split()[0], len(calls))

    tuner = ThoughtTuner(trials=trials, candidates=2, baselines=False, progress=progress)
    report = tuner.compile(student, trainset=problems).report
    counted = round(sum(result.calls for trial in report.trials for result in trial.evaluation.results))
    sent = sent_by.get("Checking", sent_by["Testing"]) - sent_by["Trial"]
    shares = {"spent_share": sent / counted, "whole_share": len(calls) / report.calls}
    return {"trials": len(report.trials), "counted": counted, "sent": sent, **shares}


def from_share(seed):
    student = build(TreeOfThoughts, "question -> answer: int", adds_up(0.4, 0.2))
    rows, tuner = Random(seed).sample(sums(1000), 110), ThoughtTuner(seed=seed)
    first = tuner.compile(student, trainset=rows[:60]).report
    warm, cold = (tuner.compile(student, trainset=rows, start=run).report for run in (first.run_id, None))
    return round(warm.sent_calls / cold.sent_calls, 2)


def main(trials: int = 200, as_json: bool = typer.Option(False, "--json")):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for the tunings' MLflow runs
        game = measure(build(TreeOfThoughts, Game24(), plays_24(0.4, 0.2)), invent_examples(Game24(), 60), 30)
        plain = measure(build(TreeOfThoughts, "question -> answer: int", adds_up(0.4, 0.2)), sums(60), trials)
        shares = [from_share(seed) for seed in range(3)]
    if as_json:
        print(json.dumps({"model": "scripted", **game, "plain_signature": plain, "from_share": shares}))
    else:
        rows = [["game24", *game.values()], ["a plain signature", *plain.values()]]
        Console().print(table("Scripted models, the default space", ["task", *game], rows))
        print("from_share, in three seeds:", shares)


if __name__ == "__main__":
    typer.run(main)
