"""Does compiling each role on labelled states beat DSPy's teleprompters on the whole program, at equal spend?

A REAL model does the task, and a larger one writes the instructions for MIPROv2 and GEPA. Spend is in the smaller one's
tokens, and the writer's are priced by its size. Each seed has its own problems, and each method pays once for each
distinct request. `ThoughtTuner` stays within the cap, and the others end near it. Replies stay in DSPy's cache, so a
run resumes.

    python benchmarks/tuning.py keywords|words [--cap TOKENS] [--json]
"""

import contextlib
import json
import logging
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import fmean
from typing import Annotated

import dspy
import typer
from dspy.teleprompt.gepa import InstructionProposer
from rich.console import Console

import dspy_thoughts as dt
import word_problems
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.intervals import estimate
from dspy_thoughts.eval.metrics import choose_metric
from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm.dspy_internals import LMCall
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.tasks import Keywords

TRAIN, VAL, SAMPLES = 20, 10, 4
# The tuner's shares of a cap were chosen on the problems of seed 1, so those are not used here.
FIRST_SEED = 101
MIPRO_CANDIDATES, MIPRO_TRIALS = 4, 20
# A teleprompter cannot be stopped within a trial, so it begins none after this share of the cap.
LAST_TRIAL = 5 / 6
ROLES = "roles on labelled states"

_in_flight = {}


class Metered:
    """Counts one method's tokens. It lies above DSPy's cache, so a reply that another method had first is not free."""

    def __init__(self, lm):
        self.lm, self.tokens, self.supported_params = lm, {}, lm.supported_params

    def complete(self, request):
        key = LMCall(self.lm, request, {}).key()
        # Rounding depends on the batch, so two methods that both sent this request could get different replies.
        with _in_flight.setdefault(key, threading.Lock()), dspy.context(usage_tracker=None, callbacks=[]):
            response = self.lm(request)
        self.tokens[key] = response.usage.input_tokens + response.usage.output_tokens
        return response


def metered(lm, **options):
    return dspy.LM(lm.model, engine=Metered(lm), cache=False, seed=0, **options)


class Whole(dspy.Module):
    """A search that shows a teleprompter only its generator, so that nothing is spent on roles that it never calls."""

    def __init__(self, search):
        super().__init__()
        self.search = search.deepcopy()
        self.generator, self.search._compiled = self.search.generator, True

    def forward(self, **inputs):
        return self.search(**inputs)


@dataclass
class Tuning:
    """One method's student, problems and account, for one seed."""

    student: dspy.Module
    train: list
    val: list
    writer: dspy.LM
    writer_price: float
    cap: int
    seed: int

    def spent(self):
        own, writers = (sum(lm.engine.tokens.values()) for lm in (self.student.lm, self.writer))
        return own + self.writer_price * writers

    def is_over(self):
        return self.spent() >= LAST_TRIAL * self.cap

    def metric(self, example, pred, trace=None):
        return choose_metric(self.student, None, [])(example, pred)

    def feedback(self, example, pred, *_):
        [right] = example.labels().values()
        return dspy.Prediction(score=self.metric(example, pred), feedback=f"The right answer to the whole is {right}.")

    def roles(self):
        budget = dt.Budget(tokens=self.cap)
        tuner = dt.ThoughtTuner(budget=budget, labels="rollouts", baselines=False, seed=self.seed)
        # The tuner insists on a test of its own, and pays for it from the same cap.
        return tuner.compile(self.student, trainset=self.train[2:], valset=self.val, testset=self.train[:2])

    def mipro(self):
        """It has no way to stop, so it is run again with a trial more each time. Only that trial is new."""
        sizes = {"auto": None, "num_candidates": MIPRO_CANDIDATES, "num_threads": VAL, "metric_threshold": 0.5}
        mipro = dspy.MIPROv2(self.metric, self.writer, self.student.lm, seed=self.seed, **sizes)
        # To read the search's source and to sum up the data would take the writer more than the cap.
        options = {"minibatch": False, "program_aware_proposer": False, "data_aware_proposer": False}
        for trials in range(1, MIPRO_TRIALS + 1):
            best = mipro.compile(
                Whole(self.student), trainset=self.train, valset=self.val, num_trials=trials, **options
            )
            if self.is_over():
                break
        return best.search

    def gepa(self, student=None):
        gepa = dspy.GEPA(
            self.feedback,
            auto="light",
            reflection_lm=self.writer,
            instruction_proposer=InstructionProposer(
                additional_instructions="Write at most 80 words.", adapter=dt.CompactAdapter()
            ),
            num_threads=VAL,
            seed=self.seed,
            gepa_kwargs={"stop_callbacks": lambda state: self.is_over()},
        )
        return gepa.compile(Whole(student or self.student), trainset=self.train, valset=self.val).search

    def gepa_chain(self):
        own = {name: getattr(self.student.settings, name) for name in ("adapter", "max_tokens", "concurrency")}
        vote = dt.SelfConsistency(self.student.task, samples=SAMPLES, lm=self.student.lm, **own)
        vote.generator = self.gepa(dt.ChainOfThought(self.student.task, lm=self.student.lm, **own)).generator
        return vote


METHODS = {
    "untuned": lambda tuning: tuning.student,
    ROLES: Tuning.roles,
    "MIPROv2 on the whole": Tuning.mipro,
    "GEPA on the whole": Tuning.gepa,
    "GEPA's chain, and a vote": Tuning.gepa_chain,
}
TASKS = {
    "keywords": (partial(dt.GraphOfThoughts, Keywords(), max_tokens=160), partial(dt.invent_examples, Keywords())),
    "words": (
        partial(dt.TreeOfThoughts, "question -> answer: int", samples=SAMPLES, max_tokens=256),
        word_problems.problems,
    ),
}


def measure(task, lm, writer, writer_price, cap, tested, method, seed):
    make, invent = TASKS[task]
    student = make(lm=metered(lm), adapter="compact", concurrency=32)
    problems = examples_for(student, invent(TRAIN + VAL + tested, FIRST_SEED + seed))
    train, val, test = problems[:TRAIN], problems[TRAIN : TRAIN + VAL], problems[TRAIN + VAL :]
    tuning = Tuning(student, train, val, metered(writer, max_tokens=200), writer_price, cap, seed)
    with dspy.context(adapter=dt.CompactAdapter()):
        program, spent = METHODS[method](tuning), tuning.spent()
    found, role = dt.evaluate(program, test), program.generator
    prompt = f"{len(role.demos)} demos and {role.signature.instructions!r}"
    print(f"\n{method}, seed {seed}: {found.score}, having spent {spent:,.0f}, with {prompt}", file=sys.stderr)
    return {"score": found.score.mean, "tokens": found.tokens, "spent": spent}


def compare(one, seeds):
    """All at once, so that a local model batches their requests. Intervals are across seeds."""
    runs = list(product(METHODS, range(seeds)))
    with ThreadPoolExecutor(len(runs)) as pool:
        found = dict(zip(runs, pool.map(lambda run: one(*run), runs), strict=True))

    def of(method, name="score"):
        return [found[method, seed][name] for seed in range(seeds)]

    return {
        method: {
            "score": estimate(of(method), (0, 1)),
            "by_seed": " ".join(f"{score:.2f}" for score in of(method)),
            "roles_over_this": estimate([a - b for a, b in zip(of(ROLES), of(method), strict=True)], (-1, 1)),
            "spent": round(fmean(of(method, "spent"))),
            "tokens_a_problem": round(fmean(of(method, "tokens"))),
        }
        for method in METHODS
    }


def main(
    task: str,
    model: str = "local/HuggingFaceTB/SmolLM2-360M-Instruct",
    writer: str = "local/HuggingFaceTB/SmolLM3-3B",
    writer_price: Annotated[float, typer.Option(help="What one of its tokens costs, in the model's.")] = 8.5,
    cap: int = 48_000,
    seeds: int = 3,
    test: int = 24,
    as_json: Annotated[bool, typer.Option("--json")] = False,
):
    logging.getLogger("dspy").setLevel(logging.CRITICAL)
    one = partial(measure, task, make_lm(model), make_lm(writer), writer_price, cap, test)
    # The folder is for the tunings' MLflow runs.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
        found = compare(one, seeds)
    if as_json:
        print(json.dumps({"model": model, "writer": writer, **found}, default=lambda own: own.model_dump()))
    else:
        title = f"{task}: {model}, instructions by {writer}, a cap of {cap:,}, {seeds} seeds of {test} test problems"
        lines = [[method, *row.values()] for method, row in found.items()]
        Console(width=170).print(table(title, ["method", *found[ROLES]], lines))


if __name__ == "__main__":
    typer.run(main)
