"""The embedded engine on a REAL model beside busy processes, with its thread limiter and without.

The work is a few sampled replies, from an empty cache. The two settings take turns, and each time is a median.
"A fair share" is how much slower the engine would be if the cores were divided evenly between it and those processes.

    python benchmarks/busy.py [--busy 0 --busy 4] [--model HuggingFaceTB/SmolLM2-360M-Instruct]
"""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Annotated
from unittest.mock import patch

import torch
import typer
from dspy.lm15 import Config, Message, Request
from rich.console import Console

import dspy_thoughts as dt
from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm import threads
from dspy_thoughts.lm.embedded.prefixes import PrefixTree

REPLIES, MAX_TOKENS = 4, 12
# The engine learns of a load from the time before a step, so each run starts this many seconds after the last.
PAUSE = 0.3


@contextmanager
def busy_processes(count):
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def timed(chat):
    """Return the seconds that the work takes, and the replies' log-probabilities."""
    chat.batcher._tree = PrefixTree(chat.batcher.capacity)
    sequences = []
    for n in range(REPLIES):
        config = Config(max_tokens=MAX_TOKENS, temperature=0.8, seed=n, logprobs=0)
        sequences.append(chat._start(Request("local", (Message.user(f"Tell story {n}."),), config=config)))
    time.sleep(PAUSE)
    start = time.perf_counter()
    # From the worker, so that every run has the same batches.
    for finished in threads.worker.submit(lambda: list(map(chat.batcher.submit, sequences))).result():
        finished.result()
    return time.perf_counter() - start, tuple(token.logprob for sequence in sequences for token in sequence.logprobs)


def timed_without_limiter(chat):
    threads.worker.submit(torch.set_num_threads, torch.get_num_threads()).result()
    with patch.object(threads.limiter, "adjust", lambda: None):
        return timed(chat)


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    busy: Annotated[list[int] | None, typer.Option(help="How many busy processes. By default 0, 1, 3 and 4.")] = None,
    repeats: int = 3,
):
    cores = torch.get_num_threads()
    chat = dt.local_lm(model).engine.load()
    _, expected = timed(chat)
    rows, idle = [], None
    for count in sorted({0, *(busy or [1, 3, 4])}):
        with busy_processes(count):
            runs = [(timed_without_limiter(chat), timed(chat)) for _ in range(repeats)]
        without, limited = (median(seconds for seconds, _ in own) for own in zip(*runs, strict=True))
        idle = idle or without
        is_same = all(logprobs == expected for pair in runs for _, logprobs in pair)
        share = max(cores / (count + 1), cores - count)
        rows.append([count, without, limited, without / idle, limited / idle, cores / share, is_same])
    columns = ["busy", "s, no limiter", "s", "slower, no limiter", "slower", "a fair share", "same numbers"]
    Console().print(table(f"Real model {model} on {cores} cores", columns, rows))


if __name__ == "__main__":
    typer.run(main)
