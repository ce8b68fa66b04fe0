import asyncio
import threading
import time

import dspy
import pytest
from dspy.lm15 import ContextLengthError

from dspy_thoughts import Budget, Direct, SelfConsistency, TreeOfThoughts
from dspy_thoughts.lm.models import set_price
from fakes.players import reasons
from fakes.scripted import build, scripted

SUM = "question -> answer: int"


def test_samples_differ_and_a_cached_run_counts_the_same_but_sends_nothing():
    program = SelfConsistency(SUM, lm=scripted(reasons, cache=True), adapter="compact", samples=4)
    first, again, wider = (p(question="1 + 2").search for p in (program, program, program.replace(samples=6)))
    assert (first.calls, first.sent_calls, first.sent_tokens) == (4, 4, first.tokens)
    assert (again.calls, again.tokens, again.sent_calls, again.sent_tokens) == (4, first.tokens, 0, 0)
    assert (wider.calls, wider.sent_calls) == (6, 2)


def test_calls_run_concurrently_up_to_the_limit():
    four = threading.Barrier(4, timeout=20)
    program = build(SelfConsistency, SUM, lambda call: (four.wait(), reasons(call))[1], samples=12, concurrency=4)
    program(question="1 + 2")
    assert program.lm.engine.peak == 4


def test_a_nested_search_charges_its_parents_budget_and_shares_its_permits():
    outer = build(SelfConsistency, SUM, reasons, samples=3, concurrency=2, delay=0.002)
    outer.generator = SelfConsistency(SUM, samples=4, adapter="compact")
    engine = outer.lm.engine
    assert outer(question="1 + 2").search.calls == len({call.config.seed for call in engine.calls}) == 12
    engine.calls.clear()
    search = outer.replace(calls=5)(question="1 + 2").search
    assert search.calls == len(engine.calls) == 5
    assert search.stop_reason == "max_calls"
    assert engine.peak <= 2


def test_a_hung_request_does_not_hold_the_answer_back():
    release = threading.Event()

    def script(call):
        if call.config.seed:
            release.wait(60)
        return "Answer: 3"

    try:
        pred = build(SelfConsistency, SUM, script, budget=Budget(seconds=1))(question="1 + 2")
        assert (pred.answer, pred.search.stop_reason, release.is_set()) == (3, "max_seconds", False)
        assert pred.search.calls == 5
    finally:
        release.set()


def test_cancelling_acall_stops_new_requests():
    started, release = threading.Event(), threading.Event()
    program = build(TreeOfThoughts, SUM, lambda call: (started.set(), release.wait(20), "step")[2], concurrency=1)

    async def cancel():
        task = asyncio.create_task(program.acall(question="1 + 2"))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        release.set()

    asyncio.run(cancel())
    time.sleep(0.2)  # for any request that should not come
    assert len(program.lm.engine.calls) == 1


def test_a_cap_in_dollars_holds_and_needs_a_price():
    program = build(SelfConsistency, SUM, reasons, samples=50)
    assert program(question="1 + 2").search.cost is None
    with pytest.raises(ValueError, match="no known price"):
        program.replace(dollars=1)(question="1 + 2")
    set_price(program.lm.model, prompt=1000, reply=1000)
    search = program.replace(dollars=1)(question="1 + 2").search
    assert search.cost == pytest.approx(search.tokens * 0.001)
    assert 0.5 < search.cost <= 1 and search.stop_reason == "max_dollars"


def test_a_prompt_that_outgrows_the_context_costs_one_thought():
    def script(call):
        if call.config.seed:
            raise ContextLengthError("too long")
        return "Answer: 3"

    pred = build(SelfConsistency, SUM, script, samples=2)(question="1 + 2")
    assert (pred.answer, pred.search.bad_replies) == (3, {"too_long": 1})


@pytest.mark.parametrize(("reply", "answer"), [("<answer>3</answer>", 3), ("three", None)])
@pytest.mark.parametrize("adapter", [None, dspy.XMLAdapter()])
def test_other_models_get_xml_and_no_hidden_second_call(reply, answer, adapter):
    lm = scripted(lambda call: reply)
    with dspy.context(lm=lm, adapter=adapter):
        assert Direct(SUM)(question="1 + 2").answer == answer
    assert len(lm.engine.calls) == 1


def test_dspys_usage_tracking_sees_every_call():
    with dspy.context(track_usage=True):
        pred = build(SelfConsistency, SUM, reasons)(question="1 + 2")
    [usage] = pred.get_lm_usage().values()
    assert usage["total_tokens"] == pred.search.tokens


def test_dspys_dummy_model_works_inside_a_search():
    assert Direct(SUM, lm=dspy.utils.DummyLM([{"answer": 3}]))(question="1 + 2").answer == 3
