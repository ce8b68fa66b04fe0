"""However a user's module reaches its model, the run's caps, counts and fresh samples hold."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

import dspy_thoughts as dt
from fakes.scripted import scripted

SUM = "question -> answer: int"


class Base(dspy.Module):
    def __init__(self):
        self.respond = dspy.Predict(SUM)


class OwnAdapter(Base):
    def forward(self, question):
        with dspy.context(adapter=dspy.ChatAdapter()):
            return self.respond(question=question)


class Direct(Base):
    def forward(self, question):
        dspy.settings.lm(question)
        return dspy.Prediction(answer=3)


class AsyncDirect(Base):
    async def aforward(self, question):
        await dspy.settings.lm.acall(question)
        return dspy.Prediction(answer=3)


class Pool(Base):
    def forward(self, question):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.respond, question=question).result()


class PoolOfMethods(Base):
    def ask(self, question):
        return dspy.Predict(SUM)(question=question)

    def forward(self, question):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.ask, question).result()


class PoolOfDirectCalls(Base):
    def forward(self, question):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(dspy.settings.lm, question).result()
        return dspy.Prediction(answer=3)


class Swallows(Base):
    def forward(self, question):
        try:
            return self.respond(question=question)
        except Exception:
            return dspy.Prediction(answer=0)


def three(call):
    return "[[ ## answer ## ]]\n3" if "[[ ##" in (call.system or "") else "<answer>3</answer>"


@pytest.mark.parametrize("module", [OwnAdapter, Direct, AsyncDirect, Pool, PoolOfMethods, PoolOfDirectCalls, Swallows])
def test_calls_are_capped_counted_and_sampled_afresh(module):
    lm = scripted(three, cache=True)
    pred = dt.SelfConsistency(module(), signature=SUM, samples=8, lm=lm, budget=dt.Budget(calls=3))(question="1 + 2")
    assert (pred.answer, pred.search.stop_reason, [vote.votes for vote in pred.search.votes]) == (3, "max_calls", [3])
    assert pred.search.calls == len({call.config.seed for call in lm.engine.calls}) == len(lm.engine.calls) == 3


def test_so_are_those_on_a_model_that_the_search_has_never_seen():
    other = scripted(three, cache=True)

    class Closure(Base):
        def forward(self, question):
            return dspy.Prediction(answer=len(other(question)))

    search = dt.SelfConsistency(Closure(), signature=SUM, lm=scripted(three), budget=dt.Budget(calls=3))
    assert search(question="?").search.calls_by_model == {other.model: len(other.engine.calls)} == {other.model: 3}


def test_callers_share_no_attributes():
    everyone = threading.Barrier(8, timeout=30)

    class Remembers(Base):
        def __init__(self):
            self.seen = []

        def forward(self, question):
            self.context = question
            self.seen.append(question)
            everyone.wait()
            return dspy.Prediction(answer=[self.context, *self.seen])

    search = dt.Direct(Remembers(), signature="question -> answer: list[int]")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: search(question=n).answer, range(8))) == [[n, n] for n in range(8)]


def test_the_trace_names_the_searchs_own_predictors():
    search = dt.Direct(Pool(), signature=SUM, lm=scripted(three))
    with dspy.context(trace=[]):
        search(question="1 + 2")
        assert [role for role, *_ in dspy.settings.trace] == [search.generator.respond]


def is_three(inputs, pred):
    return float(pred.answer == 3)


def test_dspys_refine_retries_as_it_does_alone():
    def script(call):
        if "discussion" in call.system:
            return "<discussion>Hm.</discussion><advice><self>Add.</self></advice>"
        return f"<answer>{3 if 'hint_' in call.text else 4}</answer>"

    refine = dspy.Refine(dspy.Predict(SUM), N=3, reward_fn=is_three, threshold=1)
    pred = dt.Direct(refine, signature=SUM, lm=scripted(script))(question="1 + 2")
    assert (pred.answer, pred.search.calls) == (3, 3)


def test_an_awaited_search_awaits_its_module_on_the_callers_loop():
    class Both(Base):
        def forward(self, question):
            return dspy.Prediction(answer=0)

        async def aforward(self, question):
            return dspy.Prediction(answer=id(asyncio.get_running_loop()))

    async def main():
        return (await dt.Direct(Both(), signature=SUM).acall(question="?")).answer == id(asyncio.get_running_loop())

    assert asyncio.run(main())


def test_an_async_metric_is_awaited():
    async def metric(example, pred):
        return pred.answer == 3

    assert dt.evaluate(dt.Direct(SUM, lm=scripted(three)), [{"question": "?"}], metric).score.mean == 1
