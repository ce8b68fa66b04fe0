"""On a simulated clock, so that nothing here is timed."""

import asyncio
from random import Random
from types import SimpleNamespace

import pytest

from dspy_thoughts.lm import rate_limit

# Requests a second that the callers would send if nothing held them back.
DEMAND = 1000


@pytest.fixture
def send(monkeypatch):
    """Sends as fast as the limiter allows, and gives each request's time and whether the server admitted it."""
    clock = SimpleNamespace(now=1.0)

    async def sleep(seconds):
        clock.now += max(0, seconds)

    monkeypatch.setattr(rate_limit, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(rate_limit, "asyncio", SimpleNamespace(sleep=sleep, Lock=asyncio.Lock))
    limiter = rate_limit.RateLimiter()

    async def requests(admits, count):
        log = []
        for _ in range(count):
            start = clock.now
            await limiter.wait_to_send()
            clock.now = max(clock.now, start + 1 / DEMAND)
            number, admitted = limiter.sent(), admits(clock.now)
            limiter.admitted() if admitted else limiter.refused(number)
            log.append((clock.now, admitted))
        return log

    return lambda admits, count: asyncio.run(requests(admits, count))


def bucket(rate, burst):
    state = {"tokens": burst, "at": 0}

    def admits(now):
        tokens = min(burst, state["tokens"] + (now - state["at"]) * rate)
        state.update(tokens=tokens - (tokens >= 1), at=now)
        return tokens >= 1

    return admits


def admitted_a_second(log):
    return sum(admitted for _, admitted in log) / (log[-1][0] - log[0][0])


@pytest.mark.parametrize(("rate", "burst"), [(5, 2), (5, 60), (50, 2), (50, 10), (200, 200)])
def test_it_settles_near_the_servers_rate_with_few_refusals(send, rate, burst):
    settled = send(bucket(rate, burst), 6000)[3000:]
    assert admitted_a_second(settled) > 0.8 * rate
    assert sum(not admitted for _, admitted in settled) < 0.05 * len(settled)


def test_it_climbs_back_when_the_refusals_end_and_follows_a_lower_limit(send):
    send(bucket(20, 5), 2000)
    assert admitted_a_second(send(lambda now: True, 600)[-100:]) > 0.9 * DEMAND
    settled = send(bucket(5, 5), 2000)[1000:]
    assert sum(not admitted for _, admitted in settled) < 0.05 * len(settled)


def test_refusals_that_come_at_any_rate_do_not_wear_it_down(send):
    rng = Random(0)
    log = send(lambda now: rng.random() > 0.07, 20_000)
    assert admitted_a_second(log[-5000:]) > 0.8 * admitted_a_second(log[5000:10_000]) > 0.05 * DEMAND
