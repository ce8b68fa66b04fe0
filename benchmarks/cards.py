"""Merge 20 hosted models' records of library cards, under five-fold cross-validation. The replies are replayed.

    python benchmarks/cards.py $DATA

Each fold's tuning sees only the other four, and chooses the models, their order, the weights and the thresholds. The
programs that `pick` returns then answer the fold. A card's id stands in for its image, and no prompt is tuned. Every
reply ends at MAX_TOKENS, as it would by default: one that was recorded longer is paid for up to there, and is lost.
"""

import gzip
import json
import logging
import os
import re
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any
from unittest.mock import patch

import dspy
import typer
from dspy.lm15 import Message, Request, Response, Usage
from matplotlib.figure import Figure
from pydantic import BaseModel
from rapidfuzz import fuzz

import dspy_thoughts as dt
from dspy_thoughts.eval.intervals import mean_score, paired_gain
from dspy_thoughts.eval.review import lowest_safe_confidence
from dspy_thoughts.records.fields import filled, to_plain
from dspy_thoughts.records.review import field_threshold
from tables import table

FOLDS, MAX_TOKENS, MAX_ERROR = 5, 16_000, 0.05
PRICES = {"$2": 0.002, "$8": 0.008, "any": float("inf")}
SIZES = (25, 50, 100)
PLOT = Path(__file__).resolve().parents[1] / "docs/cards.png"

Point = tuple[float, float]
"""Dollars for 1,000 cards, and F1 in points."""


class Kind(BaseModel):
    type: str | None = None


class Author(BaseModel):
    last_name: str | None = None
    first_name: str | None = None


class Shelf(BaseModel):
    shelfmark: str | None = None
    subjects: str | None = None


class Publication(BaseModel):
    title: str | None = None
    year: str | None = None
    place: str | None = None
    pages: str | None = None
    publisher: str | None = None
    format: str | None = None
    editor: str | None = None


class Card(BaseModel):
    type: Kind
    author: Author
    library_reference: Shelf
    publication: Publication


class ReadCard(dspy.Signature):
    """Transcribe the library card."""

    card: str = dspy.InputField()
    record: Card = dspy.OutputField()


class RecordedModel:
    """Gives one model's recorded reply to the card that is named last in the prompt."""

    def __init__(self, replies: dict[str, Any]) -> None:
        self._replies = replies

    def __deepcopy__(self, memo: Any) -> "RecordedModel":
        return self

    def complete(self, request: Request) -> Response:
        reply = self._replies[re.findall(r"card-(\d+)", request.messages[-1].parts[-1].text)[-1]]
        is_cut = reply["output_tokens"] > request.config.max_tokens
        text = "" if is_cut or not reply["record"] else f"[[ ## record ## ]]\n{json.dumps(reply['record'])}"
        usage = Usage(reply["input_tokens"], min(reply["output_tokens"], request.config.max_tokens))
        return Response(None, request.model, Message.assistant(text), "length" if is_cut else "stop", usage)


class AsyncRecordedModel(RecordedModel):
    async def complete(self, request: Request) -> Response:
        return super().complete(request)


def values(record: Any) -> dict[str, str]:
    return {path.name: str(value) for path, value in filled(to_plain(record or {}))}


def is_right(gold: str | None, value: str | None) -> bool:
    """The source's rule."""
    return gold == value or bool(gold and value and fuzz.ratio(gold, value) >= 92)


def f1(example: dspy.Example, pred: dspy.Prediction) -> float:
    gold, found = values(example.record), values(pred.record)
    right = sum(is_right(gold.get(path), value) for path, value in found.items())
    return 2 * right / (len(gold) + len(found))


@cache
def load(data: Path) -> tuple[list[dspy.Example], dt.GraphOfThoughts]:
    with gzip.open(data / "cards/cards.jsonl.gz") as file:
        cards = list(map(json.loads, file))
    models = []
    for name, price in json.loads((data / "cards/prices.json").read_text()).items():
        replies = {card["card"]: card["replies"][name] for card in cards}
        engines = {"engine": RecordedModel(replies), "async_engine": AsyncRecordedModel(replies)}
        models.append(dspy.LM(f"recorded/{name}", **engines, cache=False, max_tokens=MAX_TOKENS))
        dt.set_price(models[-1].model, **price)
    examples = [dspy.Example(card=f"card-{own['card']}", record=Card(**own["record"])) for own in cards]
    student = dt.GraphOfThoughts(ReadCard, models=models, reasoning=False, adapter="chat")
    return [example.with_inputs("card") for example in Random(0).sample(examples, len(examples))], student


def run_fold(data: Path, fold: int, size: int | None) -> dict[Any, list[Any]]:
    """Tune on `size` cards of the other folds, and return each method's score and cost on each card of this one."""
    logging.disable(logging.WARNING)
    examples, student = load(data)
    test = examples[fold::FOLDS]
    train = [example for n, example in enumerate(examples) if n % FOLDS != fold][:size]
    tuner = dt.ThoughtTuner(f1, pareto=True, candidates=0, baselines=size is None, ablations=False)
    with patch("dspy_thoughts.tracking.runs.Tracker.attempt", return_value=None):  # No MLflow runs are wanted.
        report = tuner.compile(student, trainset=train, testset=test).report
    found: dict[Any, list[Any]] = {}

    def keep(key: Any, evaluation: Any) -> None:
        found[key] = [(result.score, 1000 * result.cost) for result in evaluation.results]

    for label, price in PRICES.items():
        program = report.pick(dollars=price)
        keep((label, size), dt.evaluate(program, test, metric=f1))
        if size is None:
            affordable = [trial for trial in report.baselines if trial.evaluation.cost <= price]
            keep((label, "single"), report.models[max(affordable, key=lambda own: own.evaluation.score.mean).name])
            voting = dt.GraphOfThoughts(ReadCard, models=program.models, reasoning=False, adapter="chat")
            keep((label, "vote"), dt.evaluate(voting, test, metric=f1))
    if size is None:
        keep("all", report.test["untuned"])
        for name, evaluation in report.models.items():
            keep(("model", name), evaluation)
        found |= unmarked(report.pick(dollars=PRICES["$8"]), test)
    return found


def unmarked(program: dt.GraphOfThoughts, test: list[dspy.Example]) -> dict[str, list[tuple[bool, bool]]]:
    """Return whether each field is left unmarked and whether it is right, when fields are marked and when rows are."""
    held_out = program.tuning.test
    by_field = field_threshold(held_out.fields, MAX_ERROR) or float("inf")
    by_row = lowest_safe_confidence(held_out.results, MAX_ERROR) or float("inf")
    found = defaultdict(list)
    for example in test:
        search, gold = program(card=example.card).search, values({"record": example.record})
        for path, field in search.fields.items():
            right = is_right(gold.get(path), field.value or None)
            found["fields"].append((field.confidence >= by_field, right))
            found["rows"].append((search.confidence >= by_row, right))
    return found


@cache
def measure(data: Path) -> dict[Any, list[Any]]:
    os.environ["OMP_NUM_THREADS"] = "1"
    jobs = [(fold, size) for size in (None, *reversed(SIZES)) for fold in range(FOLDS)]
    found = defaultdict(list)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for own in pool.map(partial(run_fold, data), *zip(*jobs, strict=True)):
            for key, rows in own.items():
                found[key] += rows
    return found


def points(rows: list[tuple[float, float]]) -> list[float]:
    return [100 * score for score, _ in rows]


def mean_point(rows: list[tuple[float, float]]) -> Point:
    return fmean(cost for _, cost in rows), fmean(points(rows))


def priced(rows: list[tuple[float, float]]) -> str:
    dollars, score = mean_point(rows)
    return f"{score:.1f} for ${dollars:.2f}"


def gain(ours: list[tuple[float, float]], theirs: list[tuple[float, float]]) -> str:
    found = paired_gain(points(ours), points(theirs))
    return f"{found.mean:+.1f} [{found.low:+.1f}, {found.high:+.1f}]"


def draw(merges: list[Point], models: dict[str, Point], vote: Point) -> None:
    """Plot score against cost. A model is named if no cheaper one scores as well."""
    figure = Figure(figsize=(8, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*merges, strict=True), "o", color="#2f6db5", markersize=9, label="Tuned merge of several models")
    axes.plot(*zip(*models.values(), strict=True), "o", color="#9aa2ad", label=f"One of {len(models)} models alone")
    axes.plot(*vote, "s", color="#d9822b", label="Vote of all the models")
    for dollars, score in merges:
        label = f"{score:.1f} for \\${dollars:.2f}"
        axes.annotate(label, (dollars, score), (0, 9), textcoords="offset points", ha="center", color="#2f6db5")
    for name, (dollars, score) in models.items():
        if not any(cost < dollars and other >= score for cost, other in models.values()):
            axes.annotate(name.removeprefix("recorded/"), (dollars, score), (6, -3), textcoords="offset points", size=8)
    axes.set(xscale="log", xlabel="Dollars for 1,000 cards", ylabel="F1 on held-out cards", ymargin=0.1)
    axes.xaxis.set_major_formatter("\\${x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right")
    figure.savefig(PLOT)


def scores(data: Path) -> str:
    """Return the main table, and draw the README's plot from the same results."""
    found, rows = measure(data), []
    models = {key[1]: mean_point(own) for key, own in found.items() if key[:1] == ("model",)}
    draw([mean_point(found[label, None]) for label in PRICES], models, mean_point(found["all"]))
    for label in PRICES:
        ours, single, vote = (found[label, kind] for kind in (None, "single", "vote"))
        interval = mean_score([score for score, _ in ours])
        learnt = f"**{priced(ours)}** [{100 * interval.low:.1f}, {100 * interval.high:.1f}]"
        costs = [cost for _, cost in ours]
        dearest = f"{max(costs) / sum(costs):.0%}"
        rows.append([label, learnt, dearest, priced(single), gain(ours, single), priced(vote), gain(ours, vote)])
    rows.append(["any, all 20 voting", "", "", "", "", priced(found["all"]), gain(found["any", None], found["all"])])
    columns = [
        "Learnt merge",
        "Costliest card's share",
        "Best single model",
        "Gain",
        "Vote on the same models' fields",
        "Gain",
    ]
    return table([f"At most, for 1,000 cards (n={len(found['all'])})", *columns], rows)


def sizes(data: Path) -> str:
    found = measure(data)
    rows = [[size or "all, about 140", *(priced(found[label, size]) for label in PRICES)] for size in (*SIZES, None)]
    return table(["Cards tuned on", *PRICES], rows)


def review(data: Path) -> str:
    rows = []
    for kind in ("fields", "rows"):
        left = [right for is_unmarked, right in measure(data)[kind] if is_unmarked]
        rows.append([kind, f"{len(left) / len(measure(data)[kind]):.0%}", f"{1 - fmean(left):.3f}" if left else ""])
    return table(["Marking", "Fields left unmarked", "Their true error"], rows)


def main(data: Path) -> None:
    for make in scores, sizes, review:
        print(make(data.resolve()), end="\n\n")


if __name__ == "__main__":
    typer.run(main)
