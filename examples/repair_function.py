"""A graph of another shape: write a function, and repair it against its tests' complaints.

THIS RUNS CODE THAT A MODEL WROTE, with your rights. The subprocess and its time limit stop an endless loop, and are no
sandbox: the code can read and change your files and use the network. Run it in a container.

    python examples/repair_function.py local/HuggingFaceTB/SmolLM2-360M-Instruct
"""

import re
import subprocess
import sys
import tempfile
from functools import lru_cache
from pathlib import Path

import dspy

from dspy_thoughts import GraphOfThoughts, GraphRun, GraphTask, Thought, local_lm


class WriteFunction(GraphTask):
    """Write the Python function that the specification asks for, so that it passes the tests."""

    signature = "specification, tests -> code"
    settings = {"samples": 2, "rounds": 3, "max_tokens": 300}
    seconds = 5

    def check(self, inputs: dict, outputs: dict) -> str | None:
        return failure(unfenced(outputs["code"]), inputs["tests"], self.seconds)

    def score(self, inputs: dict, outputs: dict) -> float:
        return float(not self.check(inputs, outputs))


@lru_cache
def failure(code: str, tests: str, seconds: float) -> str | None:
    """The last lines of the first failure, for the refiner."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "attempt.py").write_text(f"{code}\n\n{tests}\nprint('passed')", "utf-8")
        command = [sys.executable, "-I", "attempt.py"]
        try:
            ran = subprocess.run(
                command, cwd=folder, env={}, input="", capture_output=True, errors="replace", timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return f"It did not finish in {seconds} seconds."
    if ran.stdout.endswith("passed\n"):
        return None
    return "\n".join(ran.stderr.replace(folder, "").splitlines()[-4:]) or "It exited before the tests ran."


class Repair(GraphOfThoughts):
    role_names = ("generator", "refiner")

    def plan(self, run: GraphRun) -> list[Thought]:
        attempts = run.generate([run.root])
        for _ in range(self.settings.rounds):
            if any(not attempt.complaint for attempt in attempts):
                break
            repaired = run.refine(attempts)
            # Where the refiner had nothing new to offer, go back to the problem and start afresh.
            attempts = repaired if repaired != attempts else run.generate([run.root])
        return run.keep_best(run.score(attempts), 1)


def unfenced(text: str) -> str:
    return block[1] if (block := re.search(r"```(?:python)?\n(.*?)```", text, re.DOTALL)) else text


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("This runs code that the model writes, with your rights.", file=sys.stderr)
    model = sys.argv[1]
    dspy.configure(lm=local_lm(model.removeprefix("local/")) if model.startswith("local/") else dspy.LM(model))
    pred = Repair(WriteFunction())(
        specification="median(numbers) returns the median of a list of numbers, which may be unsorted.",
        tests="assert median([3, 1, 2]) == 2\nassert median([4, 1, 3, 2]) == 2.5",
    )
    print(unfenced(pred.code or ""), pred.search.complaint or "", f"({pred.search.summary()})", sep="\n")
