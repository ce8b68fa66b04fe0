"""What a trained evaluator is worth. Every model is REAL, but for GPT-4, which is REPLAYED.

python benchmarks/trained.py DATA_FOLDER [--methods head,finetune] [--parts game,replay,...] [--json]
"""

import contextlib
import json
import resource
import sys
import tempfile
import time
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from random import Random

import dspy
import typer
from rich.console import Console

import dspy_thoughts as dt
import replay
from dspy_thoughts.data.files import read_rows
from dspy_thoughts.data.given_states import read_states
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.states import raw_values
from dspy_thoughts.eval.tables import table
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.rollouts import Policy
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.optimize.prompts.compiler import Recipe, RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.optimize.training.screening import CascadeReport, train_in_rounds
from dspy_thoughts.scoring.calibration import fingerprint
from dspy_thoughts.scoring.cascade import CheapEvaluator
from dspy_thoughts.scoring.values import Valuation
from dspy_thoughts.tasks import Game24
from dspy_thoughts.tasks.game24 import Numbers, solvable
from floor import RandomEvaluator

GAME = Game24()
SMOL = "HuggingFaceTB/SmolLM2-{}-Instruct"
VALIDATION_PUZZLES = 100
BANDS = (0.5, 0.8, 0.95)
REPLAY_SPACE = replay.SPACE | {
    "strategy": ["dfs", "best_first", "widening"],
    "order": ["value"],
    "try_last": [False],
    "sure": [None],
    "band": [0.0, *BANDS],
}


@dataclass(frozen=True)
class Recording(Labeller):
    """Keeps the labels that it hands out, and hands out none for the `barred` states."""

    barred: frozenset = frozenset()
    seen: dict = field(default_factory=dict)

    def label(self, target, role, examples):
        labels = super().label(target, role, examples)
        states = [state for state in labels.states if state.inputs["candidate"] not in self.barred]
        self.seen.update({state.inputs["candidate"]: state.label for state in states})
        return labels._replace(states=states)


class LookUp(CheapEvaluator):
    """A state that it has no label for gets a random value between those of a loser and a winner."""

    labels: dict

    def values(self, client, evaluator, questions):
        texts = [question["candidate"] for question in questions]
        return [Valuation(self.labels.get(text, Random(text).uniform(0.1, 0.9)), [], None) for text in texts]


class ByState(CheapEvaluator):
    """The replay's prompts name their puzzle. The network is asked as it was trained, about the state alone."""

    def values(self, client, evaluator, questions):
        states = [
            GAME.step(Numbers(left=q["state"].split(), made=q["state"].split()), q["candidate"]) for q in questions
        ]
        return super().values(client, evaluator, [{"candidate": GAME.question(state)} for state in states])


def beam(screen=None, lm=None):
    tree = dt.TreeOfThoughts(GAME, use_moves=True, beam_width=5, lm=lm)
    tree.tuning.screen = screen
    return tree


def train(method, others, barred=frozenset()):
    """The tuner's own rounds, without its comparison with the prompted evaluator."""
    labeller = Recording(Scorer(GAME.metric), Policy(1, None), True, barred)
    data = Splits(others[VALIDATION_PUZZLES:], others[:VALIDATION_PUZZLES], [])
    compiler = RoleCompiler(Recipe({}, 8, 0, 0), labeller, TuningBudget(dt.Budget(), Store(None, "")), data)
    start, report = time.perf_counter(), CascadeReport()
    screen, _ = train_in_rounds(dt.EvaluatorTrainer(method), SearchPath(beam(), ""), compiler, report)
    curve = " ".join(f"{point['val_auroc']:.2f}" for point in report.curve)
    print(f"{method}, on {report.train_states:,} states. Validation AUROC: {curve}", file=sys.stderr)
    return screen, labeller.seen, {"training minutes": (time.perf_counter() - start) / 60}


def solve(tree, puzzles, seen=None):
    met, start = [], time.perf_counter()
    with dt.watch(met.append):
        solved = round(sum(dt.evaluate(tree, puzzles).scores))
    found = {"solved": solved, "seconds a puzzle": (time.perf_counter() - start) / len(puzzles)}
    valued = [GAME.question(t.state) for t in met if t.score is not None and t.depth < 3]
    return found | (
        {} if seen is None else {"share of states trained on": sum(q in seen for q in valued) / len(valued)}
    )


def reachable(puzzles):
    level, found = {GAME.start(puzzle.numbers) for puzzle in puzzles}, set()
    for _ in range(2):
        level = {GAME.step(state, move) for state in level for move in GAME.moves(state)}
        found |= set(map(GAME.question, level))
    return frozenset(found)


def larger_puzzles(count=100):
    """Of numbers from 14 to 30, where the public file stops at 13. Listed moves can solve each."""
    rng, found, every = Random(0), {}, beam().replace(beam_width=None)
    while len(found) < count:
        numbers = sorted(rng.randint(14, 30) for _ in range(4))
        text = " ".join(map(str, numbers))
        if solvable(tuple(map(Fraction, numbers))) and every(numbers=text).answer:
            found[text] = {"numbers": text}
    return list(found.values())


def replayed(screen, file, trials=12):
    puzzles, student = replay.recorded(file)
    student.tuning.screen = ByState(**dict(screen))
    return replay.cross_validated(student, puzzles, trials, REPLAY_SPACE)


def mistakes(file, methods, tested=60, validated=40):
    rows = Random(0).sample(rows := read_rows(file), len(rows))
    test, val, others = rows[:tested], rows[tested : tested + validated], rows[tested + validated :]
    tree = dt.TreeOfThoughts("question -> answer", lm=dt.local_lm(SMOL.format("360M")))
    with client_for(tree).open() as client:
        valued = raw_values(client, tree.evaluator, [state for state in read_states(val, tree) if state.is_value])
    tree.tuning.calibration = calibrate(valued, fingerprint(tree.evaluator, tree.settings, tree.lm))
    programs = {"prompted 360M": tree}
    for method in methods:
        programs[method] = trained = dt.EvaluatorTrainer(method, epochs=4).compile(tree, trainset=others, valset=val)
        band = max(BANDS, key=lambda band: dt.evaluate_states(trained.replace(band=band), val).auroc.mean)
        programs[f"{method}, then 360M within {band}"] = trained.replace(band=band)
    reports = {name: dt.evaluate_states(program, test) for name, program in programs.items()}
    found = {
        name: {"AUROC": report.auroc, "states": report.states, "calls": report.calls}
        for name, report in reports.items()
    }
    return found | {"the step's position": {"AUROC": reports["prompted 360M"].auroc_by_position}}


def parts_of(data, methods, parts):
    examples = dt.read_examples(data / "tot/24.csv", GAME)
    test = [example for example in examples if example.get("split") == "test"]
    others = Random(0).sample(others := [e for e in examples if e.get("split") != "test"], len(others))
    trained = {method: train(method, others) for method in methods if {"game", "replay"} & parts}
    if "game" in parts:
        seen = trained[methods[0]][1]
        plain = {"look-up table": beam(LookUp(labels=seen)), "no model": beam()}
        plain["no model"].evaluator = RandomEvaluator(0)
        for title, puzzles in {"Ranks 901 to 1000": test, "Numbers from 14 to 30": larger_puzzles()}.items():
            rows = {method: solve(beam(screen), puzzles, own) | cost for method, (screen, own, cost) in trained.items()}
            yield title, rows | {name: solve(tree, puzzles, seen) for name, tree in plain.items()}
    if "unseen" in parts:
        rows = {}
        for method in methods:
            screen, seen, cost = train(method, others, reachable(test))
            rows[method] = solve(beam(screen), test, seen) | cost
        yield (
            "Ranks 901 to 1000, with no state of theirs in training",
            rows | {"look-up table": solve(beam(LookUp(labels=seen)), test, seen)},
        )
    if "replay" in parts:
        file = data / "tot/game24_gpt4_beam5.json"
        yield "Before GPT-4, replayed", {method: replayed(screen, file) for method, (screen, *_) in trained.items()}
    if "mistakes" in parts:
        yield "Multi-step arithmetic", mistakes(data / "mistakes/multistep_arithmetic.jsonl", methods)
    yield "Memory so far", {"peak": {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}}
    if "prompted" in parts:
        yield "Ranks 901 to 1000, prompted", {"1.7B": solve(beam(lm=dt.local_lm(SMOL.format("1.7B"))), test)}


def main(
    data: Path,
    methods: str = "head,finetune",
    parts: str = "game,unseen,replay,mistakes,prompted",
    as_json: bool = typer.Option(False, "--json"),
):
    dspy.configure_cache(enable_disk_cache=False)
    found, data = {}, data.resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for the tunings' MLflow runs
        for title, rows in parts_of(data, methods.split(","), set(parts.split(","))):
            found[title], columns = rows, list({name: None for row in rows.values() for name in row})
            if not as_json:
                Console(width=150).print(
                    table(title, ["", *columns], [[n, *map(r.get, columns)] for n, r in rows.items()])
                )
    if as_json:
        print(json.dumps(found, default=lambda estimate: estimate.model_dump()))


if __name__ == "__main__":
    typer.run(main)
