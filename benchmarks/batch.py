"""`thoughts run` on a SCRIPTED model on loopback, killed twice: its rows, repeated calls, cap and peak memory.

python benchmarks/batch.py --rows 10000 --rows 100000
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fakes.players import numbers
from fakes.server import Server
from tables import table

# For the calls in flight at a kill, and those that were written down ahead of it.
SPARE_CALLS = 200


def run_until(command: list[str], folder: Path, should_kill: Callable[[], bool]) -> float:
    """Return the process's peak memory, in MB."""
    environment = os.environ | {"DSPY_CACHEDIR": str(folder / "cache")}
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while True:
        ended, _, usage = os.wait4(process.pid, os.WNOHANG)
        if ended:
            process.returncode = 0
            return usage.ru_maxrss / 1000
        if should_kill():
            os.kill(process.pid, 9)
        time.sleep(0.02)


def measure(rows: int) -> list[Any]:
    with tempfile.TemporaryDirectory() as name, Server(lambda call: str(sum(numbers(call.text)))) as server:
        folder, cap = Path(name), rows + SPARE_CALLS
        (folder / "in.csv").write_text("id,question\n" + "".join(f"{n},{n} + 1\n" for n in range(rows)))
        options = f"--data in.csv --out out.jsonl --method direct --set adapter=compact --budget calls={cap}"
        command = [sys.executable, "-m", "dspy_thoughts.cli", "run", "question -> answer: int", *options.split()]
        command += ["--model", "hosted_vllm/adder", "--api-base", server.url]
        limits = rows // 3, 2 * rows // 3, float("inf")
        peak = max(run_until(command, folder, lambda limit=limit: len(server.requests) >= limit) for limit in limits)
        answers = [json.loads(line)["answer"] for line in (folder / "out.jsonl").read_text().splitlines()]
        calls = len(server.requests)
        return [f"{rows:,}", answers == list(range(1, rows + 1)), calls - rows, calls <= cap, f"{peak:.0f}"]


def main(rows: Annotated[list[int], typer.Option()]) -> None:
    print(table(["Rows", "Each once, in order", "Calls repeated", "Within the cap", "Peak MB"], map(measure, rows)))


if __name__ == "__main__":
    typer.run(main)
