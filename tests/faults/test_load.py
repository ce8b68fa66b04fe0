import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dspy

from dspy_thoughts import Direct, Search, TreeOfThoughts
from dspy_thoughts.runtime.client import ModelClient
from fakes.players import adds_up
from fakes.scripted import build
from fakes.server import Fault, Server

SUM = "question -> answer: int"


def small_tree(server):
    return TreeOfThoughts(SUM, lm=server.lm(), adapter="compact", branching=1, max_depth=2)


def check(preds, server):
    assert [pred.answer for pred in preds] == [n + 2 for n in range(len(preds))]
    assert {pred.search.calls for pred in preds} == {3} and len(server.requests) == 3 * len(preds)
    assert sum(pred.search.tokens for pred in preds) == server.prompt_tokens + server.reply_tokens


def test_one_instance_serves_64_threads():
    together = threading.Barrier(64, timeout=60)
    with Server(adds_up(0), before=lambda *_: together.wait()) as server, ThreadPoolExecutor(64) as pool:
        tree = small_tree(server)
        check(list(pool.map(lambda n: tree(question=f"{n} + 2"), range(64))), server)


def test_200_acalls_run_at_once_and_leave_the_loop_free():
    opened = threading.Event()

    async def main(tree):
        calls = asyncio.gather(*(tree.acall(question=f"{n} + 2") for n in range(200)))
        while len(server.requests) < 100:  # DSPy's pool of connections
            await asyncio.sleep(0.01)
        opened.set()
        return await calls

    with Server(adds_up(0), before=lambda *_: opened.wait(60)) as server:
        check(asyncio.run(asyncio.wait_for(main(small_tree(server)), 60)), server)


def test_a_plain_call_works_inside_a_running_loop():
    async def cell():
        return build(TreeOfThoughts, SUM, adds_up(0))(question="1 + 2").answer

    assert asyncio.run(cell()) == 3


def test_cancelling_acall_stops_its_retries():
    def before(body, headers):
        raise Fault(429, "Slow down", Retry_After=0.3)

    async def cancel(tree):
        task = asyncio.create_task(tree.acall(question="1 + 2"))
        while not server.requests:
            await asyncio.sleep(0.001)
        task.cancel()

    with Server(adds_up(), before=before) as server:
        asyncio.run(cancel(small_tree(server)))
        sent = len(server.requests)
        time.sleep(0.7)
    assert len(server.requests) == sent


def test_nothing_of_a_run_is_kept():
    def held():
        gc.collect()
        return sum(type(thing) in (ModelClient, Search) for thing in gc.get_objects())

    program = build(Direct, SUM, adds_up(0))
    before = held()
    with dspy.context(trace=None):
        for n in range(50):
            program(question=f"{n} + 2")
    assert held() <= before
