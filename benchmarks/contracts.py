"""Extract four fields from Kleister NDA's contracts, with a REAL small model that is fine-tuned on their chunks.

The first 170 contracts are tuned on, and the last 84 tested. F1 is over the (field, value) pairs of all contracts,
ignoring case, commas and full stops. A command that is started again resumes, from its recording and from its study in
`mlruns/`. With fewer contracts, or other options, the recording and the programs get a name of their own.

    python benchmarks/contracts.py $DATA tuned [--dry-run]   # a fine-tuned generator, and a probe
    python benchmarks/contracts.py $DATA demos               # the same graph, with demos only
    python benchmarks/contracts.py $DATA one-call            # one fine-tuned call on as much as fits
    python benchmarks/contracts.py $DATA scores              # those that exist, and their rivals, on the last 84
    python benchmarks/contracts.py $DATA tuned --train 12 --val 4 --test 4 --max-characters 9000 --epochs 1
"""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import dspy
import numpy as np
import typer
from scipy import stats

import dspy_thoughts as dt
from dspy_thoughts.cli.output import working
from dspy_thoughts.lm.models import make_lm
from finder import read_nda
from programs import keep_program, load_program, path_of
from recording import SMOL_135M, recording
from tables import table

TUNING, TRAIN, VAL, TEST = 170, 140, 28, 84
# The tuner needs test problems of its own. They come from the first 170, and `scores` has the real test.
TUNERS_TEST = 2
TRIALS, CHUNK_SIZE = 8, 1200
SETTINGS = {"max_tokens": 96, "concurrency": 32}
TUNED = "The graph, tuned"

Row = dict[str, Any]
Method = Literal["tuned", "demos", "one-call"]
TELEPROMPTERS: dict[Method, Row] = {
    "tuned": {"generator": "finetune", "evaluator": "probe"},
    "demos": {"evaluator": "labeled"},
    "one-call": {"generator": "finetune"},
}


class Terms(dspy.Signature):
    """Extract the terms of the contract."""

    contract: str = dspy.InputField()
    effective_date: date | None = dspy.OutputField(desc="the day on which it takes effect")
    jurisdiction: str | None = dspy.OutputField(desc="the state or country whose law governs it")
    parties: list[str] = dspy.OutputField(desc="the names of its parties")
    term: str | None = dspy.OutputField(desc="how long it lasts, as a number and a unit")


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


def graph(lm: dspy.LM, **settings: Any) -> dt.GraphOfThoughts:
    return dt.GraphOfThoughts(Terms, split="contract", chunk_size=CHUNK_SIZE, lm=lm, **SETTINGS, **settings)


def tune(method: Method, sets: Mapping[str, list[Row]], lm: dspy.LM, trials: int, dry_run: bool) -> Any:
    """The tuner's own baselines reason first, which the limit on a reply has no room for. `scores` has the rivals."""
    options: Row = {"trials": trials, "candidates": 1, "rollouts": 1, "baselines": False, "ablations": False}
    if method == "one-call":
        student, options["candidates"] = dt.Direct(Terms, truncate="contract", lm=lm, **SETTINGS), 0
    else:
        student, options["space"] = graph(lm), {"chunk_size": [CHUNK_SIZE]}
    (folder := Path("mlruns", "contracts")).mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder), working() as progress:
        options |= {"teleprompter": TELEPROMPTERS[method], "storage": "sqlite:///studies.db", "progress": progress}
        tuner = dt.ThoughtTuner(pair_f1, **options)
        return tuner.estimate(student, **sets) if dry_run else tuner.compile(student, **sets)


def programs(name: str, lm: dspy.LM, texts: list[str]) -> dict[str, dspy.Module]:
    tuned = load_program(name, "tuned", texts)
    found = {TUNED: tuned, "The graph, untuned": graph(lm)}
    for title, rule in {"the first chunk's values": "first", "a vote": "vote"}.items():
        rival = found[f"Its generator, with {title}"] = graph(lm, merge=dict.fromkeys(Terms.output_fields, rule))
        rival.generator = tuned.generator
    others = {"The graph, with demos only": "demos", "One fine-tuned call, on as much as fits": "one-call"}
    return found | {
        title: load_program(name, own, texts) for title, own in others.items() if path_of(name, own).exists()
    }


def scores(methods: Mapping[str, dspy.Module], tested: list[Row]) -> str:
    """The interval of a difference is a bootstrap's, over contracts."""
    found = {title: dt.evaluate(program, tested, pair_f1) for title, program in methods.items()}
    counted = {
        title: np.array([counts(row, result.outputs) for row, result in zip(tested, own.results, strict=True)]).T
        for title, own in found.items()
    }

    def f1(right: Any, total: Any) -> float:
        return 100 * right.sum() / total.sum()

    def gap(*sides: Any) -> float:
        return f1(*sides[:2]) - f1(*sides[2:])

    rows = []
    for title, own in found.items():
        sides, difference = (*counted[title], *counted[TUNED]), ""
        if title != TUNED:
            low, high = stats.bootstrap(sides, gap, paired=True, method="percentile", rng=0).confidence_interval
            difference = f"{gap(*sides):+.1f} [{low:+.1f}, {high:+.1f}]"
        rows.append([title, f"{f1(*counted[title]):.1f}", difference, f"{own.calls:.1f}", f"{own.tokens:,.0f}"])
    return table([f"Method (n={len(tested)})", "F1", "Difference", "Calls", "Tokens"], rows)


def main(
    data: Path,
    method: Literal["tuned", "demos", "one-call", "scores"],
    train: Annotated[int, typer.Option(min=2, max=TRAIN)] = TRAIN,
    val: Annotated[int, typer.Option(min=2, max=VAL)] = VAL,
    test: Annotated[int, typer.Option(min=2, max=TEST)] = TEST,
    max_characters: Annotated[int | None, typer.Option(help="Leave out longer contracts.")] = None,
    epochs: int = 1,
    trials: int = TRIALS,
    dry_run: Annotated[bool, typer.Option("--dry-run")] = False,
) -> None:
    rows, size = contracts(data), (train, val, test, max_characters or 0, epochs, trials)
    name = "contracts" if size == (TRAIN, VAL, TEST, 0, 1, TRIALS) else "-".join(map(str, ["contracts", *size]))
    texts = ["\n".join([row["contract"], *(str(row[field]) for field in Terms.output_fields)]) for row in rows]
    tuning, tested = (
        [row for row in part if len(row["contract"]) <= (max_characters or np.inf)]
        for part in (rows[:TUNING], rows[TUNING:])
    )
    with recording(name, record=True):
        lm = make_lm(SMOL_135M).copy(train_kwargs={"epochs": epochs})
        if method == "scores":
            return print(scores(programs(name, lm, texts), tested[:test]))
        held_out = tuning[train:]
        sets = {"trainset": tuning[:train], "valset": held_out[:val], "testset": held_out[val : val + TUNERS_TEST]}
        tuned = tune(method, sets, lm, trials, dry_run)
        if not dry_run:
            keep_program(name, method, tuned, texts)
        return print(tuned if dry_run else tuned.report)


if __name__ == "__main__":
    typer.run(main)
