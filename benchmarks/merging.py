"""List the countries in the Graph of Thoughts paper's passages, with a REAL small model that merges the chunks' lists.

The score is F1 over distinct countries. The first 18 passages are tuned on, and `results.py` scores the other 32.

    python benchmarks/merging.py $DATA
"""

from pathlib import Path
from typing import Any

import dspy
import typer
from semantic_text_splitter import TextSplitter

import dspy_thoughts as dt
from dspy_thoughts.cli.output import working
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.tasks import Keywords
from dspy_thoughts.tasks.lists import overlap
from programs import keep_programs, load_program, scratch_folder
from recording import SMOL_360M, recording
from tables import methods_table

SIGNATURE = dspy.Signature("text -> countries: list[str]", "List the countries that the text mentions, each once.")
SETTINGS = {"chunk_size": 400, "parts": 16, "max_tokens": 128, "concurrency": 64}
# The model merges, and does so in one round. The student joins the lists in code, so it is no candidate.
SPACE = {"use_merge": [False], "chunk_size": [400], "parts": [16]}
TRAIN, VAL, TUNING = 6, 10, 18
TUNED = "The tuned aggregator"


def passages(data: Path) -> list[dict[str, Any]]:
    examples = dt.read_examples(data / "got/countries.csv", Keywords())
    return [{"text": own.text, "countries": list(dict.fromkeys(own.countries))} for own in examples]


def f1(example: dspy.Example, pred: dspy.Prediction) -> float:
    return overlap(example.countries, list(set(pred.countries or [])))


def on_chunks(program: dt.GraphOfThoughts) -> dt.GraphOfThoughts:
    """Return the program taking a list of chunks, so that the recording holds however the library cuts a text."""
    listed = dt.GraphOfThoughts(SIGNATURE.with_updated_fields("text", list[str]), split="text")
    listed.load_state(program.dump_state())
    return listed.replace(chunk_size=None)


def scores(data: Path) -> str:
    """All three merge the lists of the same tuned generator."""
    rows = passages(data)
    texts = [row["text"] for row in rows]
    tuned = load_program("merging", "tuned", texts)
    programs = {
        TUNED: tuned,
        "The untuned aggregator": load_program("merging", "aggregator", texts),
        "Joining the lists in code": tuned.replace(use_merge=True),
    }
    tested = [row | {"text": TextSplitter(SETTINGS["chunk_size"]).chunks(row["text"])} for row in rows[TUNING:]]
    found = {title: dt.evaluate(on_chunks(program), tested, f1) for title, program in programs.items()}
    return methods_table(found, against=TUNED, score="F1")


def main(data: Path) -> None:
    rows = passages(data)
    with scratch_folder(), recording("merging", record=True), working() as progress:
        student = dt.GraphOfThoughts(SIGNATURE, split="text", lm=make_lm(SMOL_360M), **SETTINGS)
        tuner = dt.ThoughtTuner(f1, trials=2, candidates=3, demos=4, space=SPACE, baselines=False, progress=progress)
        val, test = rows[TRAIN : TRAIN + VAL], rows[TRAIN + VAL : TUNING]
        tuned = tuner.compile(student, trainset=rows[:TRAIN], valset=val, testset=test)
        print(tuned.report)
        keep_programs("merging", tuned.report, [row["text"] for row in rows])


if __name__ == "__main__":
    typer.run(main)
