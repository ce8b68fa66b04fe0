"""A user's own module as the thing searched."""

import threading
from functools import partial
from types import SimpleNamespace

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.runtime.copying import copy_of
from fakes.players import adds_up, sums
from fakes.scripted import build

SUM = "question -> answer: int"
METHODS = [dt.SelfConsistency, dt.BestOfN, dt.IterativeRefinement, dt.TreeOfThoughts]


class RAG(dspy.Module):
    def __init__(self):
        self.connection = threading.Lock()  # It can be neither copied nor pickled.
        self.write_query, self.respond = dspy.Predict("question -> query"), dspy.ChainOfThought(f"context, {SUM}")

    def forward(self, question):
        context = f"Notes on {self.write_query(question=question).query}"
        return dspy.Prediction(**self.respond(context=context, question=question), context=context)


def rag(*errors):
    return lambda call: "addition" if "only the query" in call.system else adds_up(*errors)(call)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_searches_a_module_and_counts_all_its_calls(method):
    search = build(method, RAG(), rag(0), signature=SUM)
    pred = search(question="1 + 2")
    assert (pred.answer, pred.context) == (3, "Notes on addition")
    assert pred.search.calls == len(search.lm.engine.calls) >= 2


def test_each_run_of_the_module_is_sampled_afresh_and_the_cap_holds():
    search = build(dt.SelfConsistency, RAG(), rag(0.5), signature=SUM, samples=6, budget=dt.Budget(calls=9))
    pred = search(question="1 + 2 + 3")
    assert (pred.search.calls, pred.search.stop_reason) == (9, "max_calls")
    assert len({call.config.seed for call in search.lm.engine.calls}) >= 5


def test_a_signature_is_needed_only_where_the_module_has_none():
    assert build(dt.SelfConsistency, dspy.ChainOfThought(SUM), adds_up(0))(question="1 + 2").answer == 3
    with pytest.raises(ValueError, match="RAG has no signature"):
        dt.SelfConsistency(RAG())
    with pytest.raises(ValueError, match="no step-wise"):
        dt.TreeOfThoughts(RAG(), signature=SUM, strategy="dfs")


def test_a_refinement_runs_the_module_again_with_the_complaint():
    class Even(dt.GraphTask):
        signature = SUM

        def check(self, inputs, outputs):
            return "It is odd." if outputs["answer"] % 2 else None

    def script(call):
        return 0.9 if call.role == "evaluator" else "4" if "It is odd." in call.text else "3"

    assert build(dt.IterativeRefinement, dspy.Predict(SUM), script, signature=Even)(question="?").answer == 4


@pytest.mark.parametrize("method", [dt.SelfConsistency, dt.TreeOfThoughts])
def test_a_module_is_tuned_beside_one_run_of_itself_and_saved_and_loaded(method, workdir, tmp_path):
    student = build(method, own := RAG(), rag(0.7, 0), signature=SUM)
    tuned = dt.ThoughtTuner(trials=3, candidates=1, ablations=False).compile(student, trainset=sums(50))
    assert list(tuned.report.test) == ["one run", "tuned one run", "untuned", "tuned"]
    assert tuned.report.test["one run"].calls == 2
    assert all(predictor.demos for predictor in tuned.generator.predictors()) and not own.write_query.demos
    tuned.save(file := tmp_path / "rag.json")
    with pytest.raises(ValueError, match="module= or --module"):
        dt.load(file)
    for loaded in (dt.load(source, module=RAG(), lm=student.lm) for source in (file, dt.register(tuned, "rag"))):
        assert loaded(question="1 + 2 + 3").search.tokens == tuned(question="1 + 2 + 3").search.tokens


def test_a_copy_leads_to_its_own_parts_and_shares_all_else():
    class Retriever(dspy.Retrieve):
        def __init__(self):
            self.k, self.connection = 3, threading.Lock()

    rag = RAG()
    rag.retrieve, rag.index = Retriever(), {}
    rag.index["parent"] = rag.index
    rag.ways = [
        dspy.Tool(rag.forward),
        partial(rag.respond),
        SimpleNamespace(ask=rag.write_query, lock=threading.Lock()),
    ]
    other = copy_of(rag)
    tool, bound, helper = other.ways
    assert tool.func.__self__ is other and bound.func is other.respond and helper.ask is other.write_query
    assert other.retrieve.connection is rag.retrieve.connection and helper.lock is rag.ways[2].lock
