"""Deadlines and cancellation close requests, and a user's own code is kept off the event loop."""

import asyncio
import multiprocessing
import threading
import time

import dspy
import pytest
from dspy.lm15 import AuthError

from dspy_thoughts import Budget, Direct, GraphOfThoughts, SelfConsistency, ThoughtTuner, TreeOfThoughts, watch
from dspy_thoughts.runtime.loop import is_on_loop
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, plays_24, sorts, sums
from fakes.scripted import build
from fakes.server import Fault, Hang, Server

SUM = "question -> answer: int"


def until(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.005)


def hang(*_):
    raise Hang


class Wrapped(dspy.Module):
    """A role of a user's, which goes on whatever happens."""

    def __init__(self, role):
        super().__init__()
        self.role = role

    def forward(self, **inputs):
        assert not is_on_loop()
        for _ in range(3):
            try:
                return self.role(**inputs)
            except Exception:
                continue
        return dspy.Prediction()


class OwnSorting(Sorting):
    def split(self, inputs, parts):
        assert not is_on_loop()
        return super().split(inputs, parts)


def with_own_role(**options):
    program = Direct(SUM, **options)
    program.generator = Wrapped(program.generator)
    return program


PROGRAMS = {
    "built in": (lambda **options: TreeOfThoughts(SUM, **options), {"question": "1 + 2"}),
    "own role": (with_own_role, {"question": "1 + 2"}),
    "branches": (lambda **options: GraphOfThoughts(Sorting(), **options), {"numbers": list(range(64))}),
    "own task": (lambda **options: GraphOfThoughts(OwnSorting(), **options), {"numbers": list(range(64))}),
}
each_program = pytest.mark.parametrize(("make", "inputs"), PROGRAMS.values(), ids=PROGRAMS)


@each_program
def test_a_deadline_closes_the_requests_that_hang(make, inputs):
    with Server(adds_up(), before=hang) as server:
        search = make(lm=server.lm(), budget=Budget(seconds=1))(**inputs).search
        until(lambda: not server.hanging)
    assert search.stop_reason == "max_seconds" and search.calls == len(server.requests) > 0


@each_program
def test_cancelling_closes_them_too(make, inputs):
    async def main():
        task = asyncio.create_task(make(lm=server.lm()).acall(**inputs))
        await asyncio.to_thread(until, lambda: server.hanging)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    with Server(adds_up(), before=hang) as server:
        asyncio.run(main())
        time.sleep(0.2)  # for any request that should not come
        until(lambda: not server.hanging)


def test_after_a_hundred_hung_requests_the_same_question_and_new_ones_are_sent():
    async def main(program):
        await asyncio.gather(*(program.replace(seconds=2).acall(question=f"{n} + 2") for n in range(110)))
        server.before = None
        return [await program.acall(question=f"{n} + 2") for n in (0, 500)]

    with Server(adds_up(0), before=hang) as server:
        preds = asyncio.run(main(Direct(SUM, lm=server.lm(cache=True), adapter="compact")))
    assert [(pred.answer, pred.search.sent_calls) for pred in preds] == [(2, 1), (502, 1)]


def test_of_200_cancelled_calls_with_100_at_the_server_no_more_are_sent():
    async def main(program):
        threads = threading.active_count()
        calls = asyncio.gather(*(program.acall(question=f"{n} + 2") for n in range(200)))
        await asyncio.to_thread(until, lambda: len(server.hanging) == 100)
        assert threading.active_count() - len(server.hanging) - threads < 5
        calls.cancel()
        await asyncio.gather(calls, return_exceptions=True)

    with Server(adds_up(), before=hang) as server:
        asyncio.run(main(Direct(SUM, lm=server.lm())))
        until(lambda: not server.hanging)
    assert len(server.requests) == 100


def test_a_tuning_ends_at_its_deadline_though_requests_hang(workdir):
    def before(body, headers):
        if len(server.requests) > 40:
            raise Hang

    with Server(adds_up(), before=before) as server:
        student = TreeOfThoughts(SUM, lm=server.lm(), adapter="compact")
        tuned = ThoughtTuner(budget=Budget(seconds=5), trials=2).compile(student, trainset=sums(24))
        until(lambda: not server.hanging)
    assert any("cap" in note for note in tuned.report.notes)


def test_a_429_at_the_cap_is_no_call():
    def before(body, headers):
        if len(server.requests) < 4:
            raise Fault(429, "Slow down", Retry_After=0.01)

    with Server(adds_up(0), before=before) as server:
        pred = Direct(SUM, lm=server.lm(), adapter="compact", budget=Budget(calls=1))(question="1 + 2")
    assert (pred.answer, pred.search.sent_calls, pred.search.retries) == (3, 1, 3)


def test_a_plain_call_runs_the_task_in_the_callers_thread():
    threads = set()

    class Noting(Sorting):
        def score(self, inputs, outputs):
            threads.add(threading.current_thread())
            return super().score(inputs, outputs)

    build(GraphOfThoughts, Noting(), sorts(0.3), samples=2)(numbers=list(range(64))[::-1])
    assert threads == {threading.current_thread()}


def test_a_watcher_and_a_users_steps_stay_off_the_loop():
    places = []

    class Noting(Game24):
        def step(self, state, thought):
            places.append(is_on_loop())
            return super().step(state, thought)

    asyncio.run(build(TreeOfThoughts, Noting(), plays_24(), eager=True).acall(numbers="4 5 6 10"))
    with watch(lambda thought: places.append(is_on_loop())):
        asyncio.run(build(TreeOfThoughts, SUM, adds_up()).acall(question="1 + 2"))
    assert set(places) == {False}


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, AuthError])
def test_whatever_an_engine_raises_reaches_the_caller_and_the_loop_lives_on(error):
    def script(call):
        raise error("stop")

    with pytest.raises((error, dspy.LMAuthError), match="stop"):
        build(SelfConsistency, SUM, script)(question="1 + 2")
    assert build(Direct, SUM, adds_up(0))(question="1 + 2").answer == 3


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_has_a_loop_of_its_own():
    def child():
        assert program(question="1 + 2").answer == 3

    program = build(Direct, SUM, adds_up(0))
    child()
    (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
    process.join(30)
    assert process.exitcode == 0


def test_a_model_with_its_own_call_is_called_that_way():
    class Noting(dspy.LM):
        def __call__(self, *arguments, **options):
            calls.append(arguments)
            return super().__call__(*arguments, **options)

    with Server(adds_up(0)) as server:
        calls, lm = [], Noting("hosted_vllm/noting", api_base=server.url, cache=False)
        assert SelfConsistency(SUM, lm=lm, adapter="compact")(question="1 + 2").answer == 3
    assert len(calls) == len(server.requests) == 5


def test_a_request_for_several_samples_is_cached_and_in_the_history():
    with Server(adds_up(0)) as server:
        program = SelfConsistency(SUM, lm=(lm := server.lm(cache=True)), adapter="compact", samples=4)
        assert [program(question="1 + 2").search.sent_calls for _ in range(2)] == [2, 0]
    assert sorted(len(entry["outputs"]) for entry in lm.history) == [1, 1, 3, 3]
