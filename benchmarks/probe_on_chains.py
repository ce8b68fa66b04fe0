"""A probe that weighs whole chains, beside a vote, on made-up word problems with a REAL small model.

No prompt is compiled, so the methods share their chains with the table of forks, and differ by the probe alone.

    python benchmarks/probe_on_chains.py
"""

from pathlib import Path

import dspy_thoughts as dt
import word_problems
from dspy_thoughts.cli.output import working
from programs import keep_program, load_program, scratch_folder
from reasoning import WORD_PROBLEMS, held_out_word_problems, word_tree
from recording import recording
from tables import methods_table

NAME = "forks.probe"
TRAIN, VAL = 140, 50
# The plain vote is not in this space, so the tuner returns the probe whatever it gains.
FIXED = {"strategy": "chains", "use_evaluator": True, "samples": 8, "lead": 2, "band": 0, "near_cut": 0}
SPACE = {name: [value] for name, value in FIXED.items()}
PROBED = "A vote of at most 8, weighed by the probe"


def scores(data: Path) -> str:
    problems = held_out_word_problems()
    probed = dt.evaluate(load_program(NAME), problems)
    votes = {samples: dt.evaluate(word_tree().replace(samples=samples), problems) for samples in range(2, 11)}
    equal = min(votes, key=lambda samples: abs(votes[samples].tokens - probed.tokens))
    vote = f"A plain vote of at most {equal}"
    return methods_table({vote: votes[equal], PROBED: probed}, against=vote)


def main() -> None:
    rows = word_problems.problems(WORD_PROBLEMS)
    with scratch_folder(), recording("forks", record=True), working() as progress:
        options = {"candidates": 0, "trials": 2, "orders": 1, "baselines": False, "ablations": False}
        tuner = dt.ThoughtTuner(teleprompter={"evaluator": "probe"}, space=SPACE, progress=progress, **options)
        val, test = rows[TRAIN : TRAIN + VAL], rows[TRAIN + VAL :]
        tuned = tuner.compile(word_tree(), trainset=rows[:TRAIN], valset=val, testset=test)
        print(tuned.report)
        keep_program(NAME, "tuned", tuned)


if __name__ == "__main__":
    main()
