"""Labels from rollouts against the exact oracle, on Game of 24.

python benchmarks/labels.py 24.csv                # code lists the moves, and a SCRIPTED model proposes its own
python benchmarks/labels.py 24.csv --model MODEL  # a real model proposes its own
"""

import logging
import re
from fractions import Fraction
from pathlib import Path

import typer
from rich.console import Console

from dspy_thoughts import TreeOfThoughts, read_examples
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Policy
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.tasks import Game24
from dspy_thoughts.tasks.game24 import solvable
from fakes.players import plays_24
from fakes.scripted import scripted
from floor import RandomEvaluator


def truth(state):
    return solvable(tuple(sorted(map(Fraction, re.findall(r"-?\d+(?:/\d+)?", state.inputs["candidate"])[1:]))))


def agreement(tree, puzzles, rollouts):
    """A random evaluator steers the search, so the states are no easier than chance would have them."""
    tree.evaluator = RandomEvaluator(0)
    labeller = Labeller(Scorer(Game24().metric), Policy(rollouts, None), use_oracle=False)
    with client_for(tree).open() as client:
        states = labeller.label(SearchPath(tree, ""), "evaluator", puzzles).states
    said, true = [state for state in states if state.wins], [state for state in states if truth(state)]
    right = sum(map(truth, said))
    return {
        "puzzles labelled": len({state.problem_id for state in states}),
        "states": len(states),
        "winners": len(true),
        "agreement": sum(state.wins == truth(state) for state in states) / len(states) if states else None,
        "recall": right / len(true) if true else None,
        "calls a puzzle": client.ledger.counted.calls / len(puzzles),
    }


def main(data: Path, model: str | None = None, limit: int = 40, error: float = 0.4):
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)
    puzzles = [example for example in read_examples(data, Game24()) if example.get("split") == "test"][:limit]
    lm = make_lm(model) if model else scripted(plays_24(error))
    own = {"lm": lm, "adapter": "compact", "generation": "sample", "branching": 4, "beam_width": 2, "max_tokens": 24}
    ways = {} if model else {"listed moves, by code": {"lm": lm, "use_moves": True}}
    ways[f"real model {model}" if model else f"scripted model, error rate {error}"] = own
    rows = {
        (name, rollouts): agreement(TreeOfThoughts(Game24(), **settings), puzzles, rollouts)
        for name, settings in ways.items()
        for rollouts in ((4,) if model else (1, 4, 16))
    }
    columns = ["rollouts by", "rollouts", *next(iter(rows.values()))]
    Console(width=150).print(
        table(f"{len(puzzles)} puzzles", columns, [[*key, *row.values()] for key, row in rows.items()])
    )


if __name__ == "__main__":
    typer.run(main)
