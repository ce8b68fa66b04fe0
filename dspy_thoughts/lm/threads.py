"""The one thread that runs torch, which keeps torch's threads to the cores that other processes leave free.

They wait for each other after each of a step's thousands of operations. When one has lost its core to another
process, each wait lasts until the scheduler gives it back, so two threads can be many times slower than one.
"""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

T = TypeVar("T")

# In seconds. The system counts CPU time in hundredths, so a shorter interval would be mostly noise.
INTERVAL = 0.25
# The share of a core that other processes may take before it counts as theirs.
SPARE = 0.35


class Reading(NamedTuple):
    """The clock, how many cores this process may use, and the CPU seconds that other processes have had on them."""

    clock: float
    cores: int
    others: float


def read_load() -> Reading:
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        cores = [core for n, core in enumerate(cores) if n in allowed] or cores
    busy = sum(core.user + core.system for core in cores)
    # Processes of a low priority give way, unless this is one of them.
    if psutil.Process().nice() > 0:
        busy += sum(getattr(core, "nice", 0) for core in cores)
    return Reading(time.monotonic(), len(cores), busy - time.process_time())


class ThreadLimiter:
    """Sets how many threads torch uses for the thread that calls it. That is never more than it had at first."""

    def __init__(self) -> None:
        self._last = read_load()
        self._max_threads: int | None = None

    def adjust(self) -> None:
        """Follow the load since the last adjustment. Call it often: it does nothing until `INTERVAL` has passed."""
        if time.monotonic() - self._last.clock < INTERVAL:
            return
        before, now = self._last, read_load()
        self._last = now
        self._max_threads = self._max_threads or torch.get_num_threads()
        taken = (now.others - before.others) / (now.clock - before.clock)
        free = math.floor(now.cores - taken + SPARE)
        threads = max(1, min(free, self._max_threads))
        if threads != torch.get_num_threads():
            _set_own_threads(threads)


def _set_own_threads(count: int) -> None:
    """torch also makes the number the default for every new thread, so another thread puts that default back."""
    with ThreadPoolExecutor(1) as other:
        default = other.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        other.submit(torch.set_num_threads, default).result()


# All models load and compute on this one thread. Each thread that runs torch gets OpenMP threads of its own, and once
# those outnumber the cores they sleep between operations, and every step is slower.
worker = ThreadPoolExecutor(1, thread_name_prefix="thoughts-engine")
limiter = ThreadLimiter()


def on_worker(work: Callable[..., T], *arguments: Any) -> T:
    """Do a short piece of work on the worker, between two of the engine's steps."""

    def run() -> T:
        limiter.adjust()
        return work(*arguments)

    return worker.submit(run).result()
