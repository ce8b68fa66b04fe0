"""Every tree strategy and baseline on Game of 24, each held to the same number of tokens a puzzle.

python benchmarks/strategies.py                      # a SCRIPTED model that errs at a set rate
python benchmarks/strategies.py --model local/HuggingFaceTB/SmolLM2-1.7B-Instruct --use-moves --limit 10
"""

import json
import logging
from pathlib import Path

import typer
from rich.console import Console

import dspy_thoughts as dt
from dspy_thoughts.eval.tables import methods_table
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.tasks import Game24
from players import plays_24
from scripted import scripted

TREES = {
    "dfs": {"strategy": "dfs"},
    "dfs, sure=0.8": {"strategy": "dfs", "sure": 0.8},
    "best_first": {"strategy": "best_first"},
    "mcts": {"strategy": "mcts", "iterations": 200},
    "mcts, rollouts": {"strategy": "mcts", "iterations": 200, "simulation": "rollout"},
}
# These spend their budget in one piece, so each gets the largest size that fits it, by its cost on other puzzles.
SIZED = {
    "beam": (dt.TreeOfThoughts, "beam_width", (1, 2, 3, 5, 8, 12)),
    "self-consistency": (dt.SelfConsistency, "samples", (2, 3, 5, 8, 12, 20, 32, 50)),
    "best of N": (dt.BestOfN, "samples", (2, 3, 5, 8, 12, 20, 32, 50)),
}


def sized(program, setting, sizes, pilot):
    fitting = sizes[0]
    for size in sizes[1:]:
        trial = dt.evaluate(program.replace(**{setting: size}), pilot)
        if any(result.stop_reason == "max_tokens" for result in trial.results):
            break
        fitting = size
    return program.replace(**{setting: fitting}), fitting


def compare(lm, puzzles, pilot, tokens, use_moves):
    shared = {"lm": lm, "adapter": "compact", "budget": dt.Budget(tokens=tokens)}
    tree = {"use_moves": use_moves, **shared}
    programs = {"direct": dt.Direct(Game24(), **shared), "chain of thought": dt.ChainOfThought(Game24(), **shared)}
    programs["iterative refinement"] = dt.IterativeRefinement(Game24(), rounds=50, **shared)
    for name, (module, setting, sizes) in SIZED.items():
        program, size = sized(module(Game24(), **(tree if name == "beam" else shared)), setting, sizes, pilot)
        programs[f"{name}, {setting}={size}"] = program
    programs |= {name: dt.TreeOfThoughts(Game24(), **tree, **settings) for name, settings in TREES.items()}
    return {name: dt.evaluate(program, puzzles) for name, program in programs.items()}


def main(
    data: Path | None = None,
    model: str | None = None,
    error: float = 0.4,
    tokens: int = 3000,
    limit: int = 100,
    pilot: int = 2,
    use_moves: bool = False,
    as_json: bool = typer.Option(False, "--json"),
):
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)
    examples = dt.read_examples(data, Game24()) if data else dt.invent_examples(Game24(), limit + pilot)
    puzzles = ([example for example in examples if example.get("split") == "test"] or examples)[:limit]
    others = [example for example in examples if example not in puzzles and example.get("split") != "test"]
    lm = make_lm(model) if model else scripted(plays_24(error))
    name = f"real model {model}" if model else f"scripted model, error rate {error}"
    found = compare(lm, puzzles, others[-pilot:], tokens, use_moves)
    if as_json:
        figures = {method: result.model_dump(exclude={"results"}) for method, result in found.items()}
        print(json.dumps({"model": name, "tokens": tokens, "methods": figures}))
    else:
        Console(width=120).print(methods_table(found, f"{name}; {tokens} tokens a puzzle; n={len(puzzles)}"))


if __name__ == "__main__":
    typer.run(main)
