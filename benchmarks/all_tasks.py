"""Each of the eight tasks on its public file, with a SCRIPTED model that knows the answers and errs at a set rate.

It shows that the searches are right, and says nothing about any real model.

    python benchmarks/all_tasks.py DATA_FOLDER
"""

from pathlib import Path

import typer
from rich.console import Console

from dspy_thoughts import GraphOfThoughts, TreeOfThoughts, evaluate, read_examples
from dspy_thoughts.eval.tables import table
from dspy_thoughts.tasks import TASKS
from fakes import players
from fakes.scripted import build

NO_SEARCH = {
    TreeOfThoughts: {"branching": 1, "threshold": None},
    GraphOfThoughts: {"samples": 1, "keep": 1, "rounds": 0},
}
WIDE = {"samples": 3, "keep": 1, "rounds": 1}
CAREFUL = {"scoring": "verdict", "value_samples": 5}
# By task: its file, its module, the settings that differ from its defaults, and its player.
SUITE = {
    "game24": ("tot/24.csv", TreeOfThoughts, {}, lambda _, error: players.plays_24(error)),
    "crosswords": ("tot/mini0505.json", TreeOfThoughts, {}, players.fills_crosswords),
    "writing": ("tot/data_100_random_text.txt", TreeOfThoughts, {}, players.writes),
    "math": ("gsm8k/test.jsonl", TreeOfThoughts, {}, players.solves_word_problems),
    "sorting": ("got/sorting_032.csv", GraphOfThoughts, WIDE, lambda _, error: players.sorts(error)),
    "intersection": ("got/set_intersection_032.csv", GraphOfThoughts, WIDE, lambda _, error: players.intersects(error)),
    "keywords": ("got/countries.csv", GraphOfThoughts, WIDE, players.finds_countries),
    "merge": ("got/documents.csv", GraphOfThoughts, CAREFUL, lambda _, error: players.merges_documents(error)),
}


def measure(name, examples, error, search=True):
    _, module, settings, player = SUITE[name]
    settings = settings if search else NO_SEARCH[module]
    return evaluate(build(module, TASKS[name](), player(examples, error), **settings), examples)


def main(data: Path, error: float = 0.2, limit: int = 20):
    rows = []
    for name, (file, *_) in SUITE.items():
        examples = read_examples(data / file, TASKS[name]())
        examples = ([example for example in examples if example.get("split") == "test"] or examples)[:limit]
        perfect, single, searched = (measure(name, examples, *how) for how in ((0,), (error, False), (error,)))
        rows.append([name, perfect.score.mean, single.score, single.calls, searched.score, searched.calls])
    columns = ["task", "no errors", "one path", "calls", "search", "calls"]
    Console(width=120).print(table(f"Scripted model, error rate {error}, {limit} problems a task", columns, rows))


if __name__ == "__main__":
    typer.run(main)
