"""List every answer to an ambiguous question from RAMDocs, with a REAL small model that merges the documents' answers.

The documents hold one to three right answers, beside misinformation and noise. The score is F1, in which an item is
right if it contains a gold answer. The rows are shuffled; this prints the report of a tuning on the first 134.

    python benchmarks/ramdocs.py $DATA
"""

import json
from pathlib import Path
from random import Random
from typing import Any

import dspy
import typer

import dspy_thoughts as dt
from dspy_thoughts.cli.output import working
from dspy_thoughts.lm.models import make_lm
from programs import scratch_folder
from recording import SMOL_360M, recording

SIGNATURE = "question, documents: list[str] -> answers: list[str]"
TRAIN, VAL, TUNING = 84, 40, 134
# The model merges, and does so in one round. The student joins the lists in code, so it is no candidate.
SPACE = {"use_merge": [False], "chunk_size": [None], "parts": [16]}

Row = dict[str, Any]


def problems(data: Path) -> list[Row]:
    """A document's `type` and `answer` are labels, and are left out."""
    rows = map(json.loads, (data / "ramdocs/RAMDocs_test.jsonl").read_text().splitlines())
    found = [
        {
            "question": row["question"],
            "documents": [document["text"] for document in row["documents"]],
            "answers": row["gold_answers"],
        }
        for row in rows
    ]
    return Random(0).sample(found, len(found))


def f1(example: dspy.Example, pred: dspy.Prediction) -> float:
    """Each gold answer counts once, so repeats lower the precision."""
    items = [item.casefold() for item in pred.answers or []]
    found = sum(any(gold.casefold() in item for item in items) for gold in example.answers)
    return 2 * min(found, len(items)) / (len(items) + len(example.answers))


def main(data: Path) -> None:
    rows = problems(data)
    with scratch_folder(), recording("ramdocs", record=True), working() as progress:
        options = {"lm": make_lm(SMOL_360M), "max_tokens": 48, "concurrency": 64, "parts": 16}
        student = dt.GraphOfThoughts(SIGNATURE, split="documents", **options)
        tuner = dt.ThoughtTuner(f1, trials=3, candidates=3, space=SPACE, baselines=False, progress=progress)
        val, test = rows[TRAIN : TRAIN + VAL], rows[TRAIN + VAL : TUNING]
        tuned = tuner.compile(student, trainset=rows[:TRAIN], valset=val, testset=test)
        print(tuned.report)


if __name__ == "__main__":
    typer.run(main)
