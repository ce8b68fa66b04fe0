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

import psutil
import typer

from fakes.players import numbers
from fakes.server import Server
from tables import table

# For the calls in flight at a kill, and those that were written down ahead of it.
SPARE_CALLS = 200


def run_until(command: list[str], folder: Path, should_kill: Callable[[], bool]) -> tuple[float, float]:
    """Return the process's peak memory in MB: its own, and with the files that it has mapped, such as DSPy's cache."""
    environment = os.environ | {"DSPY_CACHEDIR": str(folder / "cache")}
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    own = resident = 0
    while process.poll() is None:
        memory = process.memory_info()
        own, resident = max(own, memory.rss - memory.shared), max(resident, memory.rss)
        if should_kill():
            process.kill()
        time.sleep(0.02)
    return own / 1e6, resident / 1e6


def measure(rows: int) -> list[Any]:
    with tempfile.TemporaryDirectory() as name, Server(lambda call: str(sum(numbers(call.text)))) as server:
        folder, cap = Path(name), rows + SPARE_CALLS
        (folder / "in.csv").write_text("id,question\n" + "".join(f"{n},{n} + 1\n" for n in range(rows)))
        options = f"--data in.csv --out out.jsonl --method direct --set adapter=compact --budget calls={cap}"
        command = [sys.executable, "-m", "dspy_thoughts.cli", "run", "question -> answer: int", *options.split()]
        command += ["--model", "hosted_vllm/adder", "--api-base", server.url]
        limits = rows // 3, 2 * rows // 3, float("inf")
        peaks = [run_until(command, folder, lambda limit=limit: len(server.requests) >= limit) for limit in limits]
        memory = [f"{max(sizes):.0f}" for sizes in zip(*peaks, strict=True)]
        answers = [json.loads(line)["answer"] for line in (folder / "out.jsonl").read_text().splitlines()]
        calls = len(server.requests)
        return [f"{rows:,}", answers == list(range(1, rows + 1)), calls - rows, calls <= cap, *memory]


def main(rows: Annotated[list[int], typer.Option()]) -> None:
    columns = ["Rows", "Each once, in order", "Calls repeated", "Within the cap", "Peak MB", "With mapped files"]
    print(table(columns, map(measure, rows)))


if __name__ == "__main__":
    typer.run(main)
