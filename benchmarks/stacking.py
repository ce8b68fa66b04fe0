"""Blocksworld, from `examples/`: an evaluator that is trained on rollouts alone. Code lists the moves.

This runs one `thoughts optimize` command, on a REAL model, and keeps its programs. `results.py` then scores them.

    python benchmarks/stacking.py
"""

import runpy
from pathlib import Path

import dspy_thoughts as dt
from programs import keep_programs, load_program, run_command, scratch_folder
from recording import SMOL_360M, recording
from tables import methods_table

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/blocksworld.py"
COMMAND = (
    f"thoughts optimize {EXAMPLE}:Blocksworld --model {SMOL_360M} --set concurrency=64 --set strategy=beam "
    "--space beam_width=2 --space threshold=none --space band=0 --space near_cut=0 "
    "--candidates 1 --demos 4 --trials 2 --train 300 --val 24 --test 12 --no-baselines --no-ablations"
)
METHODS = {
    "tuned": "The trained evaluator",
    "untuned": "The untuned prompt",
}
PROBLEMS = 100


def scores(data: Path) -> str:
    """The task keeps a fifth of its goals for testing, and a state names its goal."""
    task = runpy.run_path(str(EXAMPLE))["Blocksworld"]()
    problems = [own for own in dt.invent_examples(task, 10 * PROBLEMS, seed=1) if own.get("split") == "test"]
    programs = {title: load_program("stacking", method, task=task) for method, title in METHODS.items()}
    programs["Random values"] = programs[METHODS["untuned"]].replace(scoring="random")
    found = {title: dt.evaluate(program, problems[:PROBLEMS]) for title, program in programs.items()}
    return methods_table(found, against=METHODS["tuned"], score="Solved")


def main() -> None:
    with scratch_folder(), recording("stacking", record=True):
        keep_programs("stacking", run_command(COMMAND).report)


if __name__ == "__main__":
    main()
