"""Merge simulated sources' lists of records, shuffled, with items missing and made up, and time it by size.

    python benchmarks/record_lists.py

Each of five scripted models misses 10% of an invoice's items, makes up 5% more, and gets 5% of the fields wrong. The
graph is untuned, so each field is a vote. Times are CPU seconds of the whole search, parsing included.
"""

import json
import time
from random import Random

import dspy
import typer
from pydantic import BaseModel

import dspy_thoughts as dt
from dspy_thoughts.records.f1 import field_f1
from fakes.scripted import scripted
from tables import table

SOURCES, MISSED, MADE_UP, WRONG = 5, 0.1, 0.05, 0.05


class Item(BaseModel):
    code: str
    quantity: int
    cents: int


class ReadInvoice(dspy.Signature):
    invoice: str = dspy.InputField()
    lines: list[Item] = dspy.OutputField()


def random_item(rng: Random) -> dict:
    return {"code": f"{rng.getrandbits(40):x}", "quantity": rng.randint(1, 20), "cents": rng.randint(100, 99_999)}


def misread(gold: list[dict], rng: Random) -> list[dict]:
    kept = [item for item in gold if rng.random() > MISSED]
    items = [{name: (random_item(rng) if rng.random() < WRONG else item)[name] for name in item} for item in kept]
    items += [random_item(rng) for _ in range(round(MADE_UP * len(gold)))]
    return rng.sample(items, len(items))


def measure(size: int) -> list:
    rng = Random(size)
    gold = [random_item(rng) for _ in range(size)]
    copies = [misread(gold, rng) for _ in range(SOURCES)]
    models = [scripted(lambda call, own=own: json.dumps(own)) for own in copies]
    graph = dt.GraphOfThoughts(ReadInvoice, models=models, reasoning=False, adapter="compact")
    start = time.process_time()
    pred = graph(invoice="the invoice")
    seconds = time.process_time() - start
    best = max(field_f1({"lines": gold}, {"lines": own}) for own in copies)
    return [f"{size:,}", f"{field_f1({'lines': gold}, {'lines': pred.lines}):.3f}", f"{best:.3f}", f"{seconds:.2f}"]


def main() -> None:
    measure(10)  # Imports are not timed.
    print(table(["Items", "Merged F1", "Best source's F1", "Seconds"], map(measure, (100, 1000, 10_000))))


if __name__ == "__main__":
    typer.run(main)
