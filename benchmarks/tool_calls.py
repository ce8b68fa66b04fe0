"""A beam over tools that take 0.2 s each: 40 calls in 3 levels, 6 of them distinct, on a SCRIPTED, instant model.

python benchmarks/tool_calls.py
"""

import time
from statistics import median

import typer

from dspy_thoughts import TreeOfThoughts, read_only
from fakes.scripted import build

SECONDS, LEVELS, RUNS = 0.2, 3, 9


def measure():
    made, asked = [], []

    def look_up(key: str) -> str:
        made.append(key)
        time.sleep(SECONDS)
        return key.upper()

    def script(call):
        if call.role != "generator":
            return 0.5 if call.role == "evaluator" else "done"
        asked.append(call)
        return f'look_up(key="{call.text.count("Observation:")}{"ab"[call.rng.random() < 0.5]}")'

    settings = {"strategy": "beam", "branching": 8, "beam_width": 2, "max_depth": LEVELS}
    tree = build(TreeOfThoughts, "question -> answer", script, tools=[read_only(look_up)], **settings)
    return tree(question="Go.").search.seconds, len(asked), len(made)


def main():
    seconds, asked, made = map(median, zip(*(measure() for _ in range(RUNS)), strict=True))
    ratio = seconds / (LEVELS * SECONDS)
    print(f"{asked} calls asked for, {made} made, in {seconds:.3f} s: {ratio:.2f} times the critical path.")


if __name__ == "__main__":
    typer.run(main)
