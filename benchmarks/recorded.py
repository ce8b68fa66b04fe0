"""The real search and tuner on other models' recorded samples, REPLAYED, and cross-validated by problem.

DIR holds `analysis_SET_MODEL.jsonl`, with each problem's `gold_answer` and `all_answers` as [answer, tokens]. In each
fold, `chain`, `vote` and `adaptive` use the model whose vote of 16 is best on the other folds, and `tuned` is what
`ThoughtTuner` makes of all the models there. Each is then run on the fold, in several orders of the samples.

    python benchmarks/recorded.py $DATA/boinf gpqa_diamond [--json]
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Annotated

import dspy
import typer
from dspy.lm15 import Message, Response, Usage
from rich.console import Console

import dspy_thoughts as dt
from chains import adaptive_consistency, by_rule
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import run_many
from dspy_thoughts.eval.tables import table
from dspy_thoughts.runtime.requests import request_options
from dspy_thoughts.search.settings import Settings

VOTE, FOLDS = 16, 5
# The choice of the best model sees many draws of each problem's samples. So does the tuner, up to this many rows.
TUNING_ROWS = 200
OPTIONS = {"adapter": "compact", "concurrency": 1}
# The recordings have one temperature, and the vote is to stop early.
SPACE = {"temperature": [0.8], "samples": range(4, VOTE + 1, 2), "lead": range(2, 7)}


class Recording:
    """One model. A question names a problem and an order, and the request's seed tells which sample is wanted."""

    def __init__(self, file, name):
        self.rows = {row["problem_num"]: row for row in map(json.loads, file.read_text().splitlines())}
        self.lm = dspy.LM(f"replay/{name}", engine=self, cache=False, seed=0)
        options = [request_options(self.lm, Settings(), (n,) * bool(n), False) for n in range(2 * VOTE)]
        self._places = {own.get("seed", 0): place for place, own in enumerate(options)}

    def samples(self, question):
        recorded = self.rows[int(question.split()[0])]["all_answers"]
        return Random(f"{self.lm.model} {question}").sample(recorded, min(len(recorded), 2 * VOTE))

    def complete(self, request):
        samples = self.samples(request.messages[-1].parts[0].text)
        answer, tokens = samples[self._places[request.config.seed] % len(samples)]
        text = f"Reasoning: Not recorded.\nAnswer: {answer or ''}"
        return Response(None, request.model, Message.assistant(text), "stop", Usage(0, tokens))

    def vote_score(self, problem, orders):
        """For the choice of the best model alone, by a plain count."""
        drawn = ([a for a, _ in self.samples(f"{problem} choice-{n}")[:VOTE] if a] for n in range(orders))
        return fmean(max(own, key=own.count, default=None) == self.rows[problem]["gold_answer"] for own in drawn)


def tuned_on(rows, recordings, trials):
    """No prompt can change a recording, so every problem validates. The other sets decide nothing."""
    student = dt.SelfConsistency("question -> answer", samples=VOTE, models=[one.lm for one in recordings], **OPTIONS)
    tuner = dt.ThoughtTuner(trials=trials, candidates=0, baselines=False, space=SPACE)
    spare = [row | {"question": f"{row['question']} again"} for row in rows[:4]]
    return tuner.compile(student, trainset=spare[:2], testset=spare[2:], valset=rows)


def measure(recordings, orders, trials):
    problems = sorted(set.intersection(*(set(one.rows) for one in recordings)))
    Random(0).shuffle(problems)
    votes = {one: {problem: one.vote_score(problem, orders) for problem in problems} for one in recordings}
    scorer, results, plans = Scorer(dt.exact_match), {name: [] for name in ("chain", "vote", "adaptive", "tuned")}, []

    def rows(some, order):
        return [{"question": f"{n} {order}", "answer": recordings[0].rows[n]["gold_answer"]} for n in some]

    for fold in range(FOLDS):
        held_out = problems[fold::FOLDS]
        others = [problem for problem in problems if problem not in held_out]
        best = max(recordings, key=lambda one: fmean(votes[one][problem] for problem in others))
        vote = dt.SelfConsistency("question -> answer", samples=VOTE, lm=best.lm, **OPTIONS)
        draws = [f"tuning-{n}" if n else "tuning" for n in range(max(1, TUNING_ROWS // len(others)))]
        tuned = tuned_on([row for draw in draws for row in rows(others, draw)], recordings, trials)
        plans.append(
            {"models": [lm.model for lm in tuned.models], **tuned.settings.model_dump(include={"lead", "samples"})}
        )
        print(f"fold {fold}: the vote of {best.lm.model}, and {plans[-1]}", file=sys.stderr, flush=True)
        examples = examples_for(vote, [row for order in range(orders) for row in rows(held_out, order)])
        programs = {"chain": vote.replace(samples=1), "vote": vote, "tuned": tuned}
        runs = {name: run_many(program, examples) for name, program in programs.items()}
        runs["adaptive"] = [by_rule(adaptive_consistency, *pair) for pair in zip(examples, runs["vote"], strict=True)]
        for name, own in runs.items():
            results[name] += scorer.score_all(vote, examples, own).results
    found = {
        name: {"score": round(fmean(r.score for r in own), 4), "tokens": round(fmean(r.tokens for r in own))}
        for name, own in results.items()
    }
    return found, {"problems": len(problems), "orders": orders, "plans": plans}


def main(
    folder: Path,
    name: str,
    orders: int = 10,
    trials: int = 60,
    as_json: Annotated[bool, typer.Option("--json")] = False,
):
    prefix = f"analysis_{name}_"
    recordings = [Recording(file, file.stem.removeprefix(prefix)) for file in sorted(folder.glob(f"{prefix}*.jsonl"))]
    if not recordings:
        raise typer.BadParameter(f"{folder} has no file {prefix}MODEL.jsonl.")
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):  # for the tunings' MLflow runs
        found, facts = measure(recordings, orders, trials)
    if as_json:
        print(json.dumps({"model": "recorded samples, replayed", **found, **facts}))
    else:
        lines = [[method, f"{own['score']:.3f}", f"{own['tokens']:,}"] for method, own in found.items()]
        Console().print(table(f"{name}, replayed", ["method", "score", "tokens"], lines))


if __name__ == "__main__":
    typer.run(main)
