"""The default tree on a plain signature beside one chain of thought, and forks beside fresh chains, on REAL models."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import dspy_thoughts as dt
import word_problems
from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.eval.intervals import paired_gain
from dspy_thoughts.lm.models import make_lm
from recording import SMOL_3B, SMOL_360M
from tables import methods_table, table

BBH = "date_understanding", "logical_deduction_five_objects"
PROBLEMS_OF_EACH = 60
WORD_PROBLEMS = 200
WORDS = "question -> answer: int"
WORD_SETTINGS = {"concurrency": 64, "max_tokens": 320}


def reasoning_problems(data: Path) -> dict[str, list[dict[str, Any]]]:
    """The last problems of GSM8K's test file, and of two of BIG-Bench Hard's."""
    lines = (data / "gsm8k/test.jsonl").read_text().splitlines()
    files = [json.loads((data / f"bbh/{name}.json").read_text())["examples"] for name in BBH]
    choices = [row for rows in files for row in rows[-PROBLEMS_OF_EACH // 2 :]]
    return {
        "GSM8K": list(map(json.loads, lines[-PROBLEMS_OF_EACH:])),
        "BIG-Bench Hard": [{"question": row["input"], "answer": row["target"]} for row in choices],
    }


def tree_against_chain(data: Path) -> str:
    options = {"lm": make_lm(SMOL_3B), "concurrency": 64}
    programs = dt.ChainOfThought("question -> answer", **options), dt.TreeOfThoughts("question -> answer", **options)
    problems = reasoning_problems(data)
    found = {name: [dt.evaluate(one, rows) for one in programs] for name, rows in problems.items()}
    both = [list(chain.from_iterable(own.results for own in side)) for side in zip(*found.values(), strict=True)]
    found["Both"] = list(map(Evaluation.of, both))
    rows = []
    for name, (one, tree) in found.items():
        gain = paired_gain(tree.scores, one.scores)
        tokens = f"{one.tokens:,.0f} to {tree.tokens:,.0f}"
        rows.append([f"{name} (n={gain.n})", one.score, tree.score, f"{gain:+.2f}", tokens])
    return table(["Problems", "One chain", "The tree", "Gain", "Tokens"], rows)


def held_out_word_problems() -> list[dict[str, Any]]:
    """The others of the first 400 are for tuning."""
    return word_problems.problems(2 * WORD_PROBLEMS)[WORD_PROBLEMS:]


def word_tree() -> dt.TreeOfThoughts:
    return dt.TreeOfThoughts(WORDS, strategy="chains", lm=make_lm(SMOL_360M), **WORD_SETTINGS)


def forks_against_fresh(data: Path) -> str:
    tree, problems = word_tree(), held_out_word_problems()
    forks = dt.evaluate(tree.replace(forks=True, branching=2, beam_width=2), problems)
    fresh = {samples: dt.evaluate(tree.replace(samples=samples), problems) for samples in range(4, 11)}
    equal = min(fresh, key=lambda samples: abs(fresh[samples].tokens - forks.tokens))
    methods = {
        "One chain": dt.evaluate(dt.ChainOfThought(WORDS, lm=tree.lm, **WORD_SETTINGS), problems),
        (name := f"Fresh chains, at most {equal}"): fresh[equal],
        "With forks, at most 8": forks,
    }
    return methods_table(methods, against=name)
