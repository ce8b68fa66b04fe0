"""What a search costs beyond its model, on a SIMULATED engine that answers at once.

python benchmarks/overhead.py [--json]
"""

import gc
import json
import math
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
import zlib
from functools import partial
from pathlib import Path

import dspy
import psutil
import typer
from dspy.lm15 import Message, Response, TokenLogprob, TopLogprob, Usage
from rich.console import Console

from dspy_thoughts import Budget, CompactAdapter, TreeOfThoughts, read_examples
from dspy_thoughts.eval.tables import table

BRANCHING, WIDTH, ROUNDS = 5, 5, 5


class Instant:
    def complete(self, request):
        mark = zlib.crc32(f"{request.config.seed} {request.messages[-1].parts[0].text}".encode())
        text, logprobs = f"{mark:x}", None
        if request.config.logprobs is not None:
            yes = (mark % 998 + 1) / 1000
            top = (TopLogprob("Yes", math.log(yes)), TopLogprob("No", math.log(1 - yes)))
            text, logprobs = "Yes", (TokenLogprob("Yes", top[0].logprob, top=top),)
        return Response(None, request.model, Message.assistant(text), "stop", Usage(10, 1), logprobs)


class AsyncInstant:
    async def complete(self, request):
        return Instant().complete(request)


# Hosted models and the embedded engine have both forms. An engine with only the first is run in worker threads.
LM = dspy.LM("simulated/instant", engine=Instant(), async_engine=AsyncInstant(), cache=False, seed=0)
SYNC_LM = dspy.LM("simulated/sync", engine=Instant(), cache=False, seed=0)


def tree(thoughts, depth=9, lm=LM):
    """It grows by width, since a deeper tree would also have longer prompts."""
    width = max(1, thoughts // (BRANCHING * (depth - 3)))
    settings = {"branching": BRANCHING, "beam_width": width, "max_depth": depth, "scoring": "logprob"}
    return TreeOfThoughts("question -> answer", lm=lm, budget=Budget(), **settings)


def cpu(work):
    gc.collect()
    start = time.process_time()
    count = work()
    return (time.process_time() - start) / count


def bare(calls=500):
    """The same two kinds of call as the search makes, with the same signatures."""
    roles = tree(100)
    for n in range(calls // 2):
        roles.generator(question="Why?", state=f"{n:x}")
        roles.evaluator(question="Why?", state="a", candidate=f"{n:x}", config={"logprobs": True, "top_logprobs": 5})
    return calls


def calls(program):
    return program(question="Why?").search.calls


def memory(thoughts):
    """Bytes a thought at the run's peak, beyond the text of its step and its state."""
    program = tree(thoughts)
    with dspy.context(disable_history=True):  # DSPy's log of the last 10,000 calls is its own, and is bounded.
        tracemalloc.start()
        graph = program(question="Why?").search.graph
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return (peak - sum(len(thought.text) + len(str(thought.state)) for thought in graph.thoughts)) / len(graph)


def kept(runs):
    """Megabytes by which the process grows over many runs, once each role's log of its last 10,000 calls is full."""
    program = TreeOfThoughts("question -> answer", lm=LM, branching=2, beam_width=1, max_depth=2)

    def resident_after(count):
        for n in range(count):
            program(question=f"Why {count} {n}?")
        gc.collect()
        return psutil.Process().memory_info().rss / 1e6

    before = resident_after(10_001)
    return resident_after(runs) - before


def reading(rows):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rows.csv")).write_text(
            "question,answer\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(rows))
        )
        return rows * cpu(lambda: len(read_examples(path, "question -> answer: int")))


def help_seconds():
    command = [Path(sys.executable).with_name("thoughts"), "--help"]
    return min(timeit.repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1))


def main(as_json: bool = typer.Option(False, "--json")):
    with dspy.context(lm=LM, adapter=CompactAdapter()):
        usual, small, large = tree(WIDTH * BRANCHING * 6), tree(1_000), tree(10_000)
        usual(question="Why?")
        # In turn, and the least of each, since a shared machine's speed drifts.
        searches = [partial(calls, program) for program in (usual, tree(WIDTH * BRANCHING * 6, lm=SYNC_LM))]
        rounds = [[cpu(work) for work in (bare, *searches)] for _ in range(ROUNDS)]
        predict, search, threaded = map(min, zip(*rounds, strict=True))
        each = [
            cpu(lambda program=program: len(program(question="Why?").search.graph)) for program in (small, large, small)
        ]
        found = {
            "predict_ms": 1000 * predict,
            "search_ms": 1000 * search,
            "over_predict": search / predict,
            "over_predict_with_a_sync_engine": threaded / predict,
            "growth": 10 * each[1] / min(each[0], each[2]),
            "kb_a_thought_at_1000": memory(1_000) / 1000,
            "kb_a_thought": memory(10_000) / 1000,
            "mb_kept_by_10000_runs": kept(10_000),
        }
    few, many = min(reading(10_000) for _ in range(3)), reading(100_000)
    found |= {"seconds_to_read_100000_rows": many, "reading_growth": many / few, "help_seconds": help_seconds()}
    if as_json:
        print(json.dumps({"model": "simulated", **found}))
    else:
        Console().print(table("Simulated instant engine", ["figure", "value"], found.items()))


if __name__ == "__main__":
    typer.run(main)
