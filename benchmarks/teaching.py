"""A tuned graph teaches one call of the same REAL model, SmolLM2-360M, to list a passage's countries.

The teacher is the graph of `merging.py`, which joins its chunks' lists in code. It labels passages that code invents
from 16 sentence patterns. The student is validated on the first 18 of the Graph of Thoughts paper's passages, which
are longer and in free prose, and `results.py` scores it on the other 32.

    python benchmarks/teaching.py $DATA
"""

from pathlib import Path
from random import Random
from typing import Any

import typer

import dspy_thoughts as dt
from dspy_thoughts.cli.output import working
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.tasks import Keywords
from merging import SIGNATURE, TUNING, f1, passages
from programs import keep_program, load_program, scratch_folder
from recording import SMOL_360M, recording
from tables import methods_table

UNLABELLED, WITH_GOLD, TUNERS_TEST = 160, 2, 2
MOST_PARAGRAPHS = 4
SETTINGS = {"max_tokens": 128, "concurrency": 32}
STUDENT = "One call, fine-tuned on its answers"


def invented(count: int) -> list[dict[str, Any]]:
    rng, rows = Random(0), []
    for _ in range(count):
        paragraphs = [Keywords().invent(rng) for _ in range(rng.randint(1, MOST_PARAGRAPHS))]
        countries = dict.fromkeys(name for paragraph in paragraphs for name in paragraph["countries"])
        rows.append({"text": " ".join(paragraph["text"] for paragraph in paragraphs), "countries": list(countries)})
    return rows


def teacher(rows: list[dict[str, Any]]) -> dt.GraphOfThoughts:
    graph = load_program("merging", "tuned", [row["text"] for row in rows])
    return graph.replace(use_merge=True, merge={"countries": "unique"})


def one_call() -> dt.Direct:
    return dt.Direct(SIGNATURE, lm=make_lm(SMOL_360M).copy(train_kwargs={"epochs": 2}), **SETTINGS)


def scores(data: Path) -> str:
    rows = passages(data)
    programs = {
        "The teacher, a tuned graph": teacher(rows),
        "One call, untuned": one_call(),
        "One call, tuned with its answers as demos": load_program("teaching", "demos"),
        STUDENT: load_program("teaching"),
    }
    found = {title: dt.evaluate(program, rows[TUNING:], f1) for title, program in programs.items()}
    return methods_table(found, against=STUDENT, score="F1")


def main(data: Path) -> None:
    rows, made_up = passages(data), invented(WITH_GOLD + UNLABELLED)
    train = made_up[:WITH_GOLD] + [{"text": row["text"]} for row in made_up[WITH_GOLD:]]
    sets = {"trainset": train, "valset": rows[TUNERS_TEST:TUNING], "testset": rows[:TUNERS_TEST]}
    with scratch_folder(), recording("teaching", record=True), working() as progress:
        options = {"teacher": teacher(rows), "trials": 3, "baselines": False, "ablations": False, "progress": progress}
        for method, own in {"demos": {"candidates": 2}, "tuned": {"candidates": 0}}.items():
            teleprompter = {"generator": "finetune"} if method == "tuned" else None
            tuned = dt.ThoughtTuner(f1, teleprompter=teleprompter, **options, **own).compile(one_call(), **sets)
            print(tuned.report)
            keep_program("teaching", method, tuned)


if __name__ == "__main__":
    typer.run(main)
