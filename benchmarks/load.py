"""Many searches at once, against a SIMULATED model on a loopback server: sound, failing, and limited to a fixed rate.

python benchmarks/load.py [--json]
"""

import asyncio
import json
import logging
import multiprocessing
import threading
import time
from collections import Counter
from contextlib import contextmanager
from random import Random

import dspy
import typer
from dspy.utils.callback import BaseCallback
from rich.console import Console

from dspy_thoughts import Budget, TreeOfThoughts
from dspy_thoughts.eval.tables import table
from fakes.players import adds_up
from fakes.server import Fault, Hang, RateLimit, Server

SEARCHES, DELAY, SECONDS, QUIET = 1000, 0.05, 10, 1.0
RATE, BURST, RATED_SECONDS, SETTLING = 50, 10, 40, 20


class Faults:
    def __init__(self):
        self._rng = Random(0)

    def __call__(self, body, headers):
        if (draw := self._rng.random()) < 0.1:
            raise Hang
        if draw < 0.3:
            raise self._rng.choice([Fault(429, "Slow down"), Fault(500), Fault(503), Fault(0)])


def serve(pipe, kind):
    before = {"sound": None, "failing": Faults(), "limited": RateLimit(RATE, BURST, Retry_After=1)}[kind]
    with Server(adds_up(), delay=DELAY, before=before) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(
                {"requests": len(server.requests), "hanging": len(server.hanging), "log": getattr(before, "log", 0)}
            )


@contextmanager
def tree_on(kind, **options):
    """A search, and a function that asks its server, which has a process of its own, what it has seen."""
    pipe, other_end = multiprocessing.Pipe()
    (process := multiprocessing.get_context("spawn").Process(target=serve, args=(other_end, kind))).start()
    lm = dspy.LM(f"hosted_vllm/{kind}", api_base=pipe.recv(), cache=False, seed=0)
    try:
        yield TreeOfThoughts("question -> answer: int", lm=lm, adapter="compact", **options), lambda: ask(pipe)
    finally:
        process.kill()


def ask(pipe):
    pipe.send(True)
    return pipe.recv()


def start(tree):
    return [asyncio.create_task(tree.acall(question=f"{n} + 2 + 3")) for n in range(SEARCHES)]


async def sound():
    with tree_on("sound") as (tree, seen):
        began, tasks, threads = time.monotonic(), start(tree), 0
        while not all(task.done() for task in tasks):
            threads = max(threads, threading.active_count())
            await asyncio.sleep(0.05)
        seconds, answered = time.monotonic() - began, sum(task.result().search.answered for task in tasks)
        return {"threads": threads, "answered": answered, "requests": seen()["requests"], "seconds": seconds}


async def failing():
    with tree_on("failing", budget=Budget(seconds=SECONDS)) as (tree, seen):
        threads, ends = threading.active_count(), await asyncio.gather(*start(tree), return_exceptions=True)
        searches = [end.search for end in ends if isinstance(end, dspy.Prediction)]
        await asyncio.sleep(QUIET)
        return {
            **Counter(end.search.stop_reason if isinstance(end, dspy.Prediction) else "raised" for end in ends),
            "deadline": SECONDS,
            "longest_seconds": max(search.seconds for search in searches),
            "threads_left": threading.active_count() - threads,
            "hung_connections_left": seen()["hanging"],
        }


class Attempts(BaseCallback):
    """Counts at the client, since a busy server reads requests long after they were sent."""

    count = 0

    def on_lm_start(self, call_id, instance, inputs):
        self.count += 1


async def cancelled():
    with tree_on("failing") as (tree, seen), dspy.context(callbacks=[attempts := Attempts()]):
        tasks = start(tree)
        while (before := seen())["hanging"] < 20:
            await asyncio.sleep(0.1)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        sent = attempts.count
        await asyncio.sleep(3 * QUIET)
        after = seen()
        return {
            "hung_connections_before": before["hanging"],
            "hung_connections_left": after["hanging"],
            "sent_after_the_cancel": attempts.count - sent,
            "sent_before": sent,
        }


async def limited():
    with tree_on("limited") as (tree, seen):
        _, pending = await asyncio.wait(start(tree), timeout=RATED_SECONDS)
        log = seen()["log"]
        for task in pending:
            task.cancel()
    settled = [admitted for at, admitted in log if at > log[0][0] + SETTLING]
    rate = sum(settled) / (log[-1][0] - log[0][0] - SETTLING)
    return {"share_of_rate": rate / RATE, "share_refused": 1 - sum(settled) / len(settled)}


def main(as_json: bool = typer.Option(False, "--json")):
    logging.getLogger("dspy_thoughts").setLevel(logging.ERROR)
    found = {case.__name__: asyncio.run(case()) for case in (sound, failing, cancelled, limited)}
    if as_json:
        print(json.dumps({"model": "simulated", **found}))
    else:
        rows = [[case, *figure] for case, figures in found.items() for figure in figures.items()]
        Console().print(table(f"Simulated model, {SEARCHES:,} searches at once", ["server", "figure", "value"], rows))


if __name__ == "__main__":
    typer.run(main)
