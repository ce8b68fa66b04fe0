"""Kleister NDA's contracts as a task: the signature, the rows, the F1 score, and the graph that reads them.

The first 170 contracts are tuned on, and the last 84 tested. F1 is over the (field, value) pairs of all contracts,
ignoring case, commas and full stops.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import dspy
import numpy as np
from scipy import stats

import dspy_thoughts as dt
from dspy_thoughts.eval.evaluation import Evaluation
from finder import read_nda

# A tuner needs test problems of its own. It gets the last two of the 170.
TRAIN, VAL, TUNERS_TEST, TEST = slice(150), slice(150, 168), slice(168, 170), slice(170, None)
CHUNK_SIZE = 1200
SETTINGS = {"max_tokens": 72, "concurrency": 64}

Row = dict[str, Any]


class Terms(dspy.Signature):
    """Extract the terms of the contract."""

    contract: str = dspy.InputField()
    effective_date: date | None = dspy.OutputField(desc="the day on which it takes effect")
    jurisdiction: str | None = dspy.OutputField(desc="the state or country whose law governs it")
    parties: list[str] = dspy.OutputField(desc="the names of its parties")
    term: str | None = dspy.OutputField(desc="how long it lasts, as a number and a unit")


def graph(lm: dspy.LM, **settings: Any) -> dt.GraphOfThoughts:
    return dt.GraphOfThoughts(Terms, split="contract", chunk_size=CHUNK_SIZE, lm=lm, **SETTINGS, **settings)


def contracts(data: Path) -> list[Row]:
    rows = []
    for _, text, pairs in read_nda(data / "nda"):
        row = {"contract": text, **dict.fromkeys(Terms.output_fields), "parties": []}
        for field, value in pairs:
            if field == "party":
                row["parties"].append(value)
            else:
                row[field] = date.fromisoformat(value) if field == "effective_date" else value
        rows.append(row)
    return rows


def texts(rows: Sequence[Row]) -> list[str]:
    """Return each row as the text that a kept program's demos point into."""
    return ["\n".join([row["contract"], *(str(row[field]) for field in Terms.output_fields)]) for row in rows]


def pairs_of(record: Any) -> Counter[tuple[str, str]]:
    values = ((name, record.get(name)) for name in Terms.output_fields)
    pairs = ((name, item) for name, value in values for item in (value if isinstance(value, list) else [value]) if item)
    return Counter((name, " ".join(re.sub("[,.]", "", str(item)).casefold().split())) for name, item in pairs)


def counts(gold: Any, found: Any) -> tuple[int, int]:
    """Return the numerator and the denominator of F1."""
    wanted, given = pairs_of(gold), pairs_of(found)
    return 2 * (wanted & given).total(), wanted.total() + given.total()


def pair_f1(example: dspy.Example, pred: dspy.Prediction) -> float:
    right, total = counts(example, pred)
    return right / total if total else 1.0


def f1_cells(found: Mapping[str, Evaluation], tested: Sequence[Row], against: str) -> dict[str, list[str]]:
    """Return each method's F1 and its difference from `against`. The intervals are a bootstrap's, over contracts."""
    counted = {
        title: np.array([counts(row, result.outputs) for row, result in zip(tested, own.results, strict=True)]).T
        for title, own in found.items()
    }

    def f1(right: Any, total: Any) -> float:
        return 100 * right.sum() / total.sum()

    def gap(*sides: Any) -> float:
        return f1(*sides[:2]) - f1(*sides[2:])

    def cell(statistic: Any, sides: Sequence[Any], form: str) -> str:
        low, high = stats.bootstrap(sides, statistic, paired=True, method="percentile", rng=0).confidence_interval
        return f"{statistic(*sides):{form}} [{low:{form}}, {high:{form}}]"

    return {
        title: [cell(f1, [*own], ".1f"), "" if title == against else cell(gap, [*own, *counted[against]], "+.1f")]
        for title, own in counted.items()
    }
