"""A graph on one long input."""

import json
import re

import dspy
import pytest
from dspy.lm15 import ContextLengthError

import dspy_thoughts as dt
from dspy_thoughts.documents.document import Document
from fakes.scripted import CutOff, build
from fakes.scripted_xml import speaking_xml
from long_input import FACT, Reader, document

FACTS, QA = "document -> facts: list[str]", "question, passages: list[str] -> answer"
TEXT, PLANTED = document(55_000, 30)
PASSAGES = ["Nothing here.", "The key is red.", "The key is blue!", "Nor here.", "The key is green."]


def graph(signature, script, **settings):
    field = "passages" if "passages" in signature else "document"
    return build(dt.GraphOfThoughts, signature, script, **{"split": field, **settings})


def finds_keys(call):
    if call.role == "evaluator":
        return 0.9 if "!" in call.text else 0.2
    if call.role == "aggregator":
        return call.field("Parts").splitlines()[0]
    return next(iter(re.findall(r"key is (\w+)", call.text)), "None.")


def roles_of(program):
    return [call.role for call in program.lm.engine.calls]


@pytest.mark.parametrize("use_merge", [True, False])
def test_every_fact_is_returned_in_order_for_one_call_a_chunk(use_merge):
    program = graph(FACTS, Reader(), use_merge=use_merge, max_tokens=1000)
    pred = program(document=TEXT)
    assert pred.facts == PLANTED and not pred.search.complaint
    assert roles_of(program) == ["generator"] * 5 + ["aggregator"] * (not use_merge)
    assert all("Document" not in call.text for call in program.lm.engine.calls if call.role == "aggregator")
    assert sum(len(FACT.findall(TEXT[span.start : span.end])) for span in pred.search.sources) == len(PLANTED)


def test_a_refused_chunk_is_split_again_and_nothing_is_refused_once_the_context_is_known():
    program = graph(FACTS, reader := Reader(context=1000))
    first, second = program(document=TEXT), program(document=TEXT)
    assert first.facts == second.facts == PLANTED
    assert reader.refused == 1 and not first.search.bad_replies and not first.search.complaint


def test_a_context_that_the_server_does_not_state_is_found_one_request_at_a_time():
    refused = []

    def script(call):
        if len(call.text) > 3000:
            refused.append(len(call.text))
            raise ContextLengthError("Too long.")
        return Reader()(call)

    assert graph(FACTS, script)(document=TEXT).facts == PLANTED
    assert len(refused) <= 4 and refused == sorted(refused, reverse=True)


def test_a_chunk_with_more_than_a_reply_can_list_is_split_again():
    def script(call):
        reply = Reader()(call)
        return CutOff(reply[:70]) if reply.count(",") > 3 else reply

    assert graph(FACTS, script)(document=TEXT).facts == PLANTED


def test_a_summary_is_merged_in_rounds_and_no_part_is_dropped():
    program = graph("topic, document -> summary", Reader(), chunk_size=4000, parts=3)
    pred = program(topic="vaults", document=TEXT)
    assert FACT.findall(pred.summary) == PLANTED and "evaluator" not in roles_of(program)
    merges = [call for call in program.lm.engine.calls if call.role == "aggregator"]
    assert len(merges) > 4 and all(len(call.field("Parts").splitlines()) <= 3 for call in merges)
    assert all(call.field("Topic") == "vaults" for call in program.lm.engine.calls)


def test_parts_that_compete_are_ranked_and_the_result_names_its_source():
    program = graph(QA, finds_keys, keep=1)
    pred = program(question="What colour?", passages=PASSAGES)
    assert pred.answer == "blue" and list(map(str, pred.search.sources)) == ["passages[2:3]"]
    assert roles_of(program) == ["generator"] * 5 + ["evaluator"] * 3 and not pred.search.complaint
    assert "It comes from passages[2:3]." in str(pred.search) and "passages[2:3]" in pred.search.to_html()
    assert json.loads(pred.search.to_json())["sources"] == [{"field": "passages", "start": 2, "end": 3}]


def test_the_best_few_go_to_the_aggregator_and_so_few_need_no_ranking():
    for keep, valued in (2, 3), (3, 0):
        program = graph(QA, finds_keys, keep=keep)
        program(question="What colour?", passages=PASSAGES)
        assert roles_of(program).count("evaluator") == valued
        assert len(program.lm.engine.calls[-1].field("Parts").splitlines()) == keep


@pytest.mark.parametrize("adapter", ["compact", "xml"])
def test_a_part_can_hold_nothing_whatever_the_type(adapter):
    program = graph("question, passages: list[str] -> year: int", lambda call: "1901" if "!" in call.text else "None")
    program = program.replace(adapter=adapter)
    program.lm = speaking_xml(program.lm) if adapter == "xml" else program.lm
    pred = program(question="When?", passages=PASSAGES)
    assert pred.year == 1901 and not pred.search.bad_replies
    nothing = program(question="When?", passages=PASSAGES[:2])
    assert nothing.year is None and "no part that was read holds one" in nothing.search.conclusion


@pytest.mark.parametrize("text", ["", "No fact at all."])
def test_a_document_with_nothing_to_list_gives_an_empty_list(text):
    assert graph(FACTS, Reader())(document=text).facts == []


def test_a_part_that_fails_or_is_cut_by_the_cap_is_reported():
    failing = graph(FACTS, lambda call: "" if "Vault 0 " in call.text else Reader()(call))(document=TEXT)
    assert "No answer came for 1 of its parts" in failing.search.complaint and failing.facts[-1] == PLANTED[-1]
    capped = graph(FACTS, Reader()).replace(calls=3)(document=TEXT)
    assert capped.search.stop_reason == "max_calls" and "No answer came for 2" in capped.search.complaint
    assert set(capped.facts) < set(PLANTED)


def test_a_list_that_the_model_fails_to_merge_is_joined_by_code():
    def script(call):
        return CutOff("Vault") if call.role == "aggregator" else Reader()(call)

    pred = graph(FACTS, script, use_merge=False, max_tokens=1000)(document=TEXT)
    assert pred.facts == PLANTED and pred.search.by_code == ["merge"]


def test_a_task_with_its_own_split_is_not_sent_the_whole_above_the_leaves():
    class Facts(dt.GraphTask):
        signature = "document -> facts"

        def split(self, inputs, parts):
            return [{"document": chunk.value} for chunk in Document(inputs["document"]).cut(8000)]

    reader = Reader(context=3000)
    program = build(
        dt.GraphOfThoughts, Facts(), lambda c: 0.5 if c.role == "evaluator" else reader(c), samples=1, parts=3
    )
    pred = program(document=TEXT)
    assert set(FACT.findall(pred.facts)) == set(PLANTED) and not reader.refused and not pred.search.complaint
    assert max(len(call.text) for call in program.lm.engine.calls) < 9000
    assert all("Document" not in call.text for call in program.lm.engine.calls if call.role == "aggregator")
    assert {"aggregator", "evaluator", "refiner"} < set(roles_of(program))
    assert pred.search.calls <= program.worst_case_calls(document=TEXT)


@pytest.mark.parametrize("method", [dt.TreeOfThoughts, dt.GraphOfThoughts])
def test_an_input_that_does_not_fit_is_refused_in_a_search_and_in_a_tuning(method, workdir):
    program = build(method, FACTS, Reader(context=500))
    with pytest.raises(ValueError, match='split="document"'):
        program(document=TEXT)
    rows = [{"document": TEXT[n:], "facts": PLANTED} for n in range(30)]
    with pytest.raises(ValueError, match='split="document"'):
        dt.ThoughtTuner().compile(program, trainset=rows)


def test_a_single_call_can_read_as_much_as_fits():
    program = build(dt.Direct, FACTS, reader := Reader(context=4000), truncate="document")
    facts = program(document=TEXT).facts
    assert facts == PLANTED[: len(facts)] and 12_000 < len(program.lm.engine.calls[-1].text) <= 16_000
    assert program(document=TEXT).search.calls == reader.refused == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dt.GraphOfThoughts(FACTS, split="text"), "names no input. Choose from: document"),
        (lambda: dt.GraphOfThoughts("n: int -> m", split="n"), "text or a list"),
        (lambda: dt.SelfConsistency(FACTS, split="document"), "does not apply"),
    ],
)
def test_a_split_that_cannot_be_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_it_is_saved_and_loaded_and_can_be_set_later(tmp_path):
    program = build(dt.GraphOfThoughts, FACTS, Reader()).replace(split="document")
    assert program.settings == graph(FACTS, Reader()).settings
    program.save(tmp_path / "facts.json")
    with dspy.context(lm=program.lm):
        assert dt.load(tmp_path / "facts.json")(document=TEXT).facts == PLANTED
    assert "one part of the document" in program.lm.engine.calls[0].system


def test_a_chunk_is_plain_text_and_the_question_follows_it():
    graph = build(dt.GraphOfThoughts, "question, passages: list[str] -> answer", lambda call: "Rome", split="passages")
    graph(question="Where?", passages=['"Rome", she said.'])
    assert graph.lm.engine.calls[0].text == 'Passages: "Rome", she said.\nQuestion: Where?'


@pytest.mark.parametrize(("settings", "shown"), [({"collect": True}, 3), ({"collect": False, "keep": 2}, 2)])
def test_whole_answers_are_merged_or_compete_on_request(settings, shown):
    def script(call):
        if call.role == "evaluator":
            return 0.9 if "!" in call.text else 0.2
        return f"Answer: {finds_keys(call) if call.role == 'generator' else 'blue'}\nReason: {call.role}"

    program = graph(f"{QA}, reason", script, **settings)
    pred = program(question="What colour?", passages=[text for text in PASSAGES if "key" in text])
    assert (pred.answer, pred.reason) == ("blue", "aggregator") and roles_of(program).count("aggregator") == 1
    assert len(program.lm.engine.calls[-1].field("Parts").splitlines()) == shown
    assert [span.item for span in pred.search.fields["answer"].sources] == [1]
