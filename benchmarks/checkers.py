"""Searches that the world answers, each beside one run with the same help, on a REAL model.

`code` is the first problems of HumanEval, judged by their hidden tests. IT RUNS CODE THAT THE MODEL WROTE. `sql` is
made-up questions on the sample shop, and `hops` made-up questions that take two or three look-ups. Replies stay in
DSPy's cache, so a run resumes, and the rows share all requests that they have in common.

    make rivals && python benchmarks/checkers.py code --data $DATA [--problems N] [--row ab_mcts] [--json]
"""

import json
import sys
import threading
from collections import Counter
from pathlib import Path
from typing import Annotated

import dspy
import numpy as np
import typer
from rich.console import Console

import directory
import dspy_thoughts as dt
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.intervals import paired_gain
from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.modules.runs.chains import ChainRun
from dspy_thoughts.runtime.asks import content_key
from dspy_thoughts.tasks import Code, SqlShop

CALLS = 4
_numpy = threading.Lock()


class TreeQuestRun(ChainRun):
    """TreeQuest's AB-MCTS-A, with its defaults, chooses what to extend. The prompts and the checker are ours."""

    def _ab_mcts(self):
        sys.path[:0] = {".rivals"} - set(sys.path)
        import treequest

        algorithm, turns = treequest.ABMCTSA(), Counter()
        tree = algorithm.init_tree()
        while self._left():
            with _numpy:  # It draws from NumPy's global generator.
                np.random.seed([*content_key(self._inputs), turns.total()])
                tree, trial = algorithm.ask(tree, ["model"])
            turns["model"] += 1
            leaves = self._refine(trial.parent_state) if trial.parent_state else self._sample(1)
            tree = algorithm.tell(tree, trial.trial_id, (leaves, leaves[0].score if leaves else 0.0))


class TreeQuest(dt.TreeOfThoughts):
    def search(self, inputs, client, graph):
        return TreeQuestRun(self, self.rules, inputs, client, graph).search()


def code(data, **options):
    task = Code(run_code=True)
    return dt.read_examples(data / "humaneval/HumanEval.jsonl", task), {
        "one run": dt.ChainOfThought(task, **options),
        "fresh": dt.TreeOfThoughts(task, strategy="chains", samples=CALLS, rounds=0, **options),
        "refine": dt.TreeOfThoughts(task, strategy="chains", samples=CALLS, rounds=CALLS, **options),
        "ab_mcts": dt.TreeOfThoughts(task, strategy="ab_mcts", samples=CALLS, **options),
        "treequest": TreeQuest(task, strategy="ab_mcts", samples=CALLS, **options),
    }


def sql(data, **options):
    return dt.invent_examples(SqlShop, 100), {
        "one run": dt.ChainOfThought(SqlShop, **options),
        "one run, repaired": dt.TreeOfThoughts(SqlShop, lead=1, samples=2, **options),
        "tree": dt.TreeOfThoughts(SqlShop, **options),
    }


def hops(data, **options):
    signature, tools = "question -> answer", directory.TOOLS
    return directory.problems(110), {
        "one run": dt.TreeOfThoughts(signature, tools=map(dt.read_only, tools), max_depth=5, samples=1, **options),
        "tree": dt.TreeOfThoughts(signature, tools=map(dt.read_only, tools), max_depth=5, **options),
        "react": dt.ChainOfThought(dspy.ReAct(signature, tools, max_iters=5), **options),
    }


def main(
    work: str,
    data: Path = Path(),
    model: str = "local/HuggingFaceTB/SmolLM3-3B",
    problems: int = 60,
    skip: int = 0,
    rows: Annotated[list[str] | None, typer.Option("--row")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
):
    examples, programs = {"code": code, "sql": sql, "hops": hops}[work](
        data, lm=make_lm(model), concurrency=64, max_tokens=400
    )
    examples, found, shown = examples_for(programs["one run"], examples)[skip : skip + problems], {}, {}
    for row in dict.fromkeys(["one run", *(rows or programs)]):
        found[row] = own = dt.evaluate(programs[row], examples)
        gain = paired_gain(own.scores, found["one run"].scores)
        shown[row] = {"score": f"{own.score}", "gain": f"{gain:+.2f}", "calls": round(own.calls, 2)}
        shown[row]["tokens"] = round(own.tokens)
        print(row, shown[row], file=sys.stderr, flush=True)
    if as_json:
        print(json.dumps({"model": model, "problems": len(examples), **shown}))
    else:
        lines = [[row, *map(str, own.values())] for row, own in shown.items()]
        Console(width=120).print(table(f"{model}, {len(examples)} problems", ["method", *shown["one run"]], lines))


if __name__ == "__main__":
    typer.run(main)
