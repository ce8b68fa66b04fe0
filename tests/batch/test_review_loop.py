"""Tune, mark, correct and tune again, on scripted models."""

import csv
import json
from random import Random

import dspy
import pytest
from pydantic import BaseModel

import dspy_thoughts as dt
from fakes.players import numbers
from fakes.scripted import scripted


class Card(BaseModel):
    shelf: int
    year: int
    pages: int


class ReadCard(dspy.Signature):
    text: str = dspy.InputField()
    card: Card = dspy.OutputField()


def truth(number):
    return {"shelf": number, "year": number + 1, "pages": number + 2}


def misreader(name, rate):
    """It gets some years wrong, and makes the same mistake as the others."""

    def script(call):
        rng, card = Random(name + call.text), truth(numbers(call.text)[0])
        return json.dumps(card | {"year": card["year"] + 500 * (rng.random() < rate)})

    return scripted(script)


@pytest.mark.slow
def test_marks_bound_the_error_and_unchecked_cells_never_reach_a_score_or_a_tuning(tmp_path):
    models = [misreader("a", 0.25), misreader("b", 0.7), misreader("c", 0.7)]
    student = dt.GraphOfThoughts(ReadCard, models=models, adapter="compact", reasoning=False)
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, ablations=False)
    rows = [{"text": f"card {number}", "card": truth(number)} for number in range(90)]
    tuned = tuner.compile(student, trainset=rows[:50], testset=rows[50:55])
    (data := tmp_path / "new.txt").write_text("\n".join(row["text"] for row in rows[55:]))
    summary = dt.run_batch(tuned, data, out := tmp_path / "out.csv", max_error=0.1)

    sheet = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    unmarked = [
        row[f"card.{name}"] == str(value)
        for row in sheet
        for name, value in truth(numbers(row["text"])[0]).items()
        if name not in row["review"]
    ]
    assert {row["review"] for row in sheet} - {""} == {"card.year"}
    assert len(unmarked) == 3 * 35 - summary.cells_to_review and unmarked.count(False) <= 0.1 * len(unmarked)

    with pytest.warns(UserWarning, match="no one checked"):
        examples = dt.read_examples(out, ReadCard)
    partial = [example for example in examples if "card" not in example]
    perfect = scripted(lambda call: json.dumps(truth(numbers(call.text)[0])))
    for metric in (None, lambda example, pred: example.card.year == pred.card.year):
        assert dt.evaluate(dt.Direct(ReadCard, lm=perfect, adapter="compact"), partial, metric=metric).score.mean == 1
    again = tuner.compile(student, trainset=partial[:-5], testset=partial[-5:])
    assert again.report.test["tuned"].score.mean == 1
