"""How many threads the embedded engine takes, given readings of the machine's load."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from dspy_thoughts import local_lm
from dspy_thoughts.lm import threads


def on_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.fixture
def machine(monkeypatch):
    """Eight cores, of which this process may use the last four."""
    cores = [SimpleNamespace(user=0.0, system=0.0, nice=0.0) for _ in range(8)]
    state = SimpleNamespace(cores=cores, clock=0.0, own=0.0)
    process = SimpleNamespace(nice=lambda: 0)
    monkeypatch.setattr(threads, "psutil", SimpleNamespace(cpu_times=lambda percpu: cores, Process=lambda: process))
    monkeypatch.setattr(threads, "os", SimpleNamespace(sched_getaffinity=lambda _: {4, 5, 6, 7}))
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: state.clock, process_time=lambda: state.own))
    return state


def threads_after(machine, seconds, at_first=4):
    """Return the engine's threads after each of some seconds. Those of other threads must not change."""

    def run():
        torch.get_num_threads()  # torch sets a thread up on its first use.
        threads._set_own_threads(at_first)
        limiter, counts = threads.ThreadLimiter(), []
        for second in seconds:
            machine.clock += 1
            machine.own += second.get("own", 0)
            machine.cores[0].user += second.get("elsewhere", 0)
            machine.cores[4].user += second.get("own", 0) + second.get("others", 0)
            machine.cores[5].nice += second.get("nice", 0)
            limiter.adjust()
            counts.append(torch.get_num_threads())
        return counts

    default = on_new_thread(torch.get_num_threads)
    counts = on_new_thread(run)
    assert on_new_thread(torch.get_num_threads) == default
    return counts


def test_it_leaves_busy_cores_to_others_and_takes_them_back(machine):
    loads = [0.2, 1, 4, 0, 1.6]
    assert threads_after(machine, [{"others": load, "own": 4 - load} for load in loads]) == [4, 3, 1, 4, 2]


def test_its_own_work_and_work_that_is_not_in_its_way_take_no_thread(machine):
    assert threads_after(machine, [{"own": 4}, {"elsewhere": 4}, {"nice": 4}]) == [4, 4, 4]


def test_it_takes_no_more_threads_than_torch_was_given(machine):
    assert threads_after(machine, [{}, {"others": 3}, {}], at_first=2) == [2, 1, 2]


def test_the_worker_follows_the_load_while_it_loads_and_at_each_step(make_model, monkeypatch):
    calls = []
    monkeypatch.setattr(threads.limiter, "adjust", lambda: calls.append(None))
    lm = local_lm(make_model("llama"), precision="float32", max_tokens=3, cache=False)
    on_loading = len(calls)
    lm("Hi")
    assert on_loading and len(calls) - on_loading >= lm.engine.load().batcher.steps > 0
