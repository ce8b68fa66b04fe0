"""List the countries in the Graph of Thoughts paper's passages, with a REAL small model that merges the parts' lists.

The tuning sees only the short passages that the task makes up. `results.py` then scores the public ones.

    python benchmarks/merging.py
"""

from pathlib import Path

import dspy_thoughts as dt
from dspy_thoughts.tasks import Keywords
from programs import keep_programs, load_program, run_command, scratch_folder
from recording import SMOL_360M, recording
from tables import methods_table

COMMAND = (
    f"thoughts optimize keywords --model {SMOL_360M} --set concurrency=64 --set max_tokens=128 "
    "--set parts=4 --set use_merge=false --space samples=1 --space keep=1 --space rounds=0 "
    "--candidates 3 --demos 4 --trials 2 --train 24 --val 24 --test 8 --no-baselines"
)
TUNED = "The tuned aggregator"


def scores(data: Path) -> str:
    """All three merge the lists of the same tuned generator."""
    tuned = load_program("merging")
    programs = {
        TUNED: tuned,
        "The untuned aggregator": load_program("merging", "aggregator"),
        "Joining the lists in code": tuned.replace(use_merge=True),
    }
    passages = dt.read_examples(data / "got/countries.csv", Keywords())
    found = {title: dt.evaluate(program, passages) for title, program in programs.items()}
    return methods_table(found, against=TUNED, score="F1")


def main() -> None:
    with scratch_folder(), recording("merging", record=True):
        keep_programs("merging", run_command(COMMAND).report)


if __name__ == "__main__":
    main()
