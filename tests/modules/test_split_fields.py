"""A split input's chunks are merged field by field, and each value leads to its words. The models are scripted."""

import csv
import json
import re
import textwrap
from collections import Counter
from datetime import date
from random import Random

import dspy
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field, field_validator

import dspy_thoughts as dt
from fakes.scripted import CutOff, build
from fakes.scripted_xml import speaking_xml
from long_input import Reader, document


def graph(signature, script, split="doc", types=None, **settings):
    return build(dt.GraphOfThoughts, dspy.Signature(signature, custom_types=types), script, split=split, **settings)


def own_text(call):
    """Return the chunk without its context, on one line."""
    return " ".join(call.text.removeprefix("Doc:").partition("\nContext ")[0].split())


def reply(**values):
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}
    return "\n".join(f"{name.capitalize()}: {text}" for name, text in texts.items())


def parts_of(call):
    return call.field("Parts").splitlines()


def calls_of(program, role):
    return [call for call in program.lm.engine.calls if call.role == role]


def paragraphs(*texts):
    """With `chunk_size=100`, each is a chunk."""
    return "\n\n".join(f"{text} Nothing else of note happened on that day.".ljust(60) for text in texts)


def finds(pattern, otherwise="None"):
    return lambda call: next(iter(re.findall(pattern, call.field("Doc"))), otherwise)


def test_an_outputs_name_decides_nothing():
    def run(name):
        script = lambda call: parts_of(call)[1] if call.role == "aggregator" else finds(r"\d+-\d+")(call)  # noqa: E731
        program = graph(f"question, doc: list[str] -> {name}", script)
        return program(question="Fax?", doc=[f"Call 555-{n}." for n in range(7)])[name], len(program.lm.engine.calls)

    assert run("phone") == run("phone_number") == run("summary") == ("555-1", 8)


def counts_late(call):
    if call.role == "aggregator":
        return str(sum(map(int, parts_of(call))))
    return str(call.field("Doc").count("late"))


@pytest.mark.parametrize("chunks", [5, 30])
def test_a_question_about_the_whole_gets_every_chunks_answer(chunks):
    program = graph("question, doc: list[str] -> answer: int", counts_late)
    pred = program(question="How many?", doc=["late, late, late"] * chunks)
    assert (pred.answer, pred.search.status) == (3 * chunks, "whole")
    assert all(call.field("Question") == "How many?" for call in calls_of(program, "aggregator"))
    assert [vote.value for vote in pred.search.fields["answer"].votes] == [3] * chunks


@pytest.mark.parametrize("merge", [{}, {"mean": "mean"}])
def test_a_mean_over_unequal_chunks_is_weighted(merge):
    def script(call):
        if call.role == "generator":
            return str(np.mean(list(map(int, re.findall(r"\d+", call.text)))))
        sizes = re.findall(r"\d+", call.field("Coverage of parts"))[:-1]
        return str(np.average(list(map(float, parts_of(call))), weights=list(map(int, sizes))))

    program = graph("doc: list[str] -> mean: float", script, chunk_size=100, parts=2, merge=merge)
    assert program(doc=[f"{n:30}" for n in (1, 2, 3, 4, 5, 6, 28)]).mean == pytest.approx(7)


def test_a_mean_over_the_chunks_of_a_text_is_partial():
    script = lambda call: "2.5" if call.role == "aggregator" else finds(r"\d")(call)  # noqa: E731
    pred = graph("doc -> wait: float", script, chunk_size=100)(doc=paragraphs("It took 1 day.", "It took 4 days."))
    assert pred.wait == 2.5 and "wait is a mean" in pred.search.complaint


def test_repeats_are_kept_in_order():
    labels = graph("doc: list[str] -> moods: list[str]", lambda call: "good" if "+" in call.text else "bad")
    assert labels(doc=list("++-+--")).moods == ["good", "good", "bad", "good", "bad", "bad"]

    def script(call):
        name, amount = call.text.split()
        return reply(names=[name], amounts=[int(amount)])

    pred = graph("doc: list[str] -> names: list[str], amounts: list[int]", script)(doc=["CO 5", "Co 5", "CO 7"])
    assert (pred.names, pred.amounts) == (["CO", "Co", "CO"], [5, 5, 7])


class Lease(BaseModel):
    tenant: str = Field(description="who rents")
    start: date
    rent: float

    @field_validator("rent")
    @classmethod
    def in_cents(cls, value):
        return 100 * value


LEASE = paragraphs("The tenant is Ann\nLee.", "It starts on May 5, 2014.\f", "The rent is $1,200.")


def reads_lease(call):
    facts = {"Ann": {"tenant": "Ann Lee"}, "May 5": {"start": "2014-05-05"}, "1,200": {"rent": 1200}}
    return json.dumps(next((fact for words, fact in facts.items() if words in call.text), None))


def test_a_record_is_gathered_across_chunks_and_each_value_has_its_words_and_page():
    pred = graph("doc -> lease: Lease", reads_lease, types={"Lease": Lease}, chunk_size=100)(doc=LEASE)
    assert pred.lease == Lease(tenant="Ann Lee", start=date(2014, 5, 5), rent=1200) and pred.search.status == "whole"
    spans = {name: field.sources[0] for name, field in pred.search.fields.items()}
    assert {name: (span.quote, span.page) for name, span in spans.items()} == {
        "lease.tenant": ("Ann\nLee", 1),
        "lease.start": ("May 5, 2014", 1),
        "lease.rent": ("1,200", 2),
    }
    assert all(LEASE[span.start : span.end] == span.quote for span in spans.values())
    assert dt.Search.model_validate_json(pred.search.to_json()).fields["lease.tenant"].value == "Ann Lee"


def test_a_record_that_lacks_a_required_field_names_it_and_keeps_what_was_found():
    pred = graph("doc -> lease: Lease", reads_lease, types={"Lease": Lease}, chunk_size=100)(doc=LEASE[:140])
    assert pred.search.status == "missing" and "lease.rent was not found" in pred.search.conclusion
    assert pred.search.fields["lease.tenant"].value == "Ann Lee"


def test_an_invalid_item_costs_only_itself():
    whole = {"tenant": "Bo", "start": "2014-05-05", "rent": 1}
    script = lambda call: json.dumps([whole if "Bo" in call.text else {"tenant": "Ann"}])  # noqa: E731
    pred = graph("doc: list[str] -> leases: list[Lease]", script, types={"Lease": Lease})(doc=["Ann", "Bo"])
    assert [lease.tenant for lease in pred.leases] == ["Bo"] and "leases.0.start was not found" in pred.search.complaint
    assert pred.search.fields["leases[0].tenant"].sources[0].item == 1


def within_a_reply(text):
    return CutOff(text[:200]) if len(text) > 200 else text


def test_a_merge_longer_than_one_reply_loses_nothing():
    sections = [f"Section {n} says that fact {n} holds." for n in range(40)]

    def script(call):
        if call.role == "aggregator":
            assert "fact" not in call.text
            return json.loads(parts_of(call)[0])["title"]
        n = re.search(r"\d+", call.text)[0]
        return reply(title=f"Section {n}", facts=[f"fact {n} holds"], pages={f"fact {n}": int(n)})

    pred = graph("doc: list[str] -> title, facts: list[str], pages: dict[str, int]", script)(doc=sections)
    assert pred.title == "Section 0" and pred.facts == [f"fact {n} holds" for n in range(40)]
    assert pred.pages == {f"fact {n}": n for n in range(40)} and pred.search.status == "whole"

    def translates(call):
        return within_a_reply(call.field("Parts") if call.role == "aggregator" else call.text.upper())

    pred = graph("doc: list[str] -> translation", translates)(doc=sections)
    assert pred.translation.split("\n\n") == [text.upper() for text in sections] and pred.search.status == "whole"


def test_a_field_that_the_aggregator_fails_on_is_partial():
    program = graph("doc: list[str] -> total: int", lambda call: "" if call.role == "aggregator" else "3")
    pred = program(doc=["a", "b"])
    assert pred.total == 3 and "total were not merged" in pred.search.complaint


@pytest.mark.parametrize("nothing", ["None", "None found", "Not mentioned.", "N/A"])
@pytest.mark.parametrize("adapter", ["compact", "xml"])
def test_a_word_for_nothing_is_no_value(nothing, adapter):
    def run(output):
        program = graph(f"doc: list[str] -> {output}", finds("Ohio", nothing)).replace(adapter=adapter)
        program.lm = speaking_xml(program.lm) if adapter == "xml" else program.lm
        return program(doc=["Nothing.", "Ohio law."]), program(doc=["Nothing.", "Nor here."])

    found, absent = run("law: str | None")
    assert (found.law, absent.law, absent.search.status) == ("Ohio", None, "whole")
    if adapter == "compact":
        assert [pred.laws for pred in run("laws: list[str]")] == [["Ohio"], []]


def test_an_absent_value_scores_as_right_and_is_no_error_in_a_batch(tmp_path):
    program = graph("doc -> law: str | None", finds("Ohio"))
    rows = [{"doc": "Ohio law.", "law": "Ohio"}, {"doc": "No clause.", "law": None}]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert (
        dt.evaluate(program, rows).scores == dt.evaluate(program, dt.read_examples(data, program.task)).scores == [1, 1]
    )
    dt.run_batch(program, data, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row["error"] for row in csv.DictReader(file)] == ["", ""]


def test_evidence_outweighs_its_absence():
    program = graph("question, doc: list[str] -> found: bool", lambda call: str("key" in call.field("Doc")), keep=1)
    assert program(question="Is it there?", doc=[*"abcdefgh", "the key", "z"]).found is True


def test_the_aggregator_decides_between_true_and_false():
    script = lambda call: str("False" not in parts_of(call) if call.role == "aggregator" else "paid" in call.text)  # noqa: E731
    assert graph("doc: list[str] -> settled: bool", script)(doc=["paid", "due", "paid"]).settled is False


def test_only_the_passage_that_gave_the_answer_is_its_source():
    script = lambda call: "Rome" if call.role == "aggregator" else finds(r"in (\w+)")(call)  # noqa: E731
    passages = ["in Oslo", "-", "in Lima", "-", "-", "It is in Rome.", "in Kyiv", "-"]
    search = graph("question, doc: list[str] -> answer", script)(question="Where?", doc=passages).search
    assert list(map(str, search.sources)) == ["doc[5:6]"] and len(search.fields["answer"].votes) == 4
    assert [(span.item, span.quote) for span in search.fields["answer"].sources] == [(5, "Rome")]


def test_an_invented_value_is_marked_and_ranks_below_one_that_stands_in_the_text():
    def script(call):
        return 0.9 if call.role == "evaluator" else reply(city="Paris" if "-" in call.text else "成都", firms=["Acme"])

    program = graph("doc: list[str] -> city, firms: list[str]", script, merge={"city": "best"})
    pred = program(doc=["-", "Acme总部位于成都市"])
    invented, found = pred.search.fields["firms[0]"], pred.search.fields["firms[1]"]
    assert pred.city == pred.search.fields["city"].sources[0].quote == "成都"
    assert invented.unsupported and not found.unsupported and invented.confidence < found.confidence


def test_the_evaluator_judges_each_value_in_its_passage():
    filler = "Nothing else of note happened. " * 60
    text = f"Ann signs. {filler}Bo is only a witness. {filler}Cy signs."

    def script(call):
        if call.role == "evaluator":
            return 0.1 if "witness" in call.text else 0.8
        return "Ann, Bo, Cy"

    class Signers(dspy.Signature):
        doc: str = dspy.InputField()
        parties: list[str] = dspy.OutputField(desc="who signs")

    program = build(dt.GraphOfThoughts, Signers, script, split="doc", **{"aggregator.min_score": 0.5})
    pred = program(doc=text)
    assert pred.parties == ["Ann", "Cy"] and pred.search.fields["parties[1]"].sources[0].quote == "Cy"
    questions = calls_of(program, "evaluator")
    assert sorted(call.field("Candidate") for call in questions) == [
        f"parties (who signs): {n}" for n in ("Ann", "Bo", "Cy")
    ]
    assert all(len(call.text) < 600 for call in questions)


@pytest.mark.parametrize("convert", [pd.Series, np.array, tuple])
def test_any_sequence_is_split_as_a_list(convert):
    pred = graph("doc: list[str] -> words: list[str]", lambda call: call.text)(doc=convert(["one", "two"]))
    assert pred.words == ["one", "two"] and "two" in pred.search.to_json()


@pytest.mark.parametrize("header", ["name,amount", "| name | amount |\n|---|---|"])
def test_a_tables_header_reaches_every_chunk_and_each_row_is_counted_once(header):
    def script(call):
        assert call.text.startswith(header)
        return str(sum(map(int, re.findall(r"\d+", call.text))))

    row = "Ann,{}" if "," in header else "| Ann | {} |"
    text = "\n".join([header, *map(row.format, range(100))])
    pred = graph("doc -> total: int", script, chunk_size=150, merge={"total": "sum"})(doc=text)
    assert (pred.total, pred.search.status) == (4950, "whole") and pred.search.calls > 4


def test_a_fact_across_a_cut_is_read_with_its_context_and_listed_once():
    text = " ".join(f"and so vault {n} opens with code k{n}x" for n in range(90))

    def reads_context_too(call):
        shown = [call.field(label) for label in ("Context before", "Doc", "Context after") if f"{label}:" in call.text]
        return ", ".join(re.findall(r"vault \d+ opens with code k\d+x", " ".join(shown)))

    pred = graph("doc -> facts: list[str]", reads_context_too, chunk_size=810)(doc=text)
    assert pred.facts == [f"vault {n} opens with code k{n}x" for n in range(90)] and pred.search.status == "whole"
    small = graph("doc -> facts: list[str]", reads_context_too, chunk_size=300)(doc=text)
    counted = graph("doc -> n: int", lambda call: "1", chunk_size=810, merge={"n": "sum"})(doc=text)
    assert "cut in two" in small.search.complaint and "cut in two" in counted.search.complaint


def test_an_input_beyond_the_default_cap_is_refused_with_the_cap_that_it_needs():
    text, facts = document(150_000, 50)
    program = graph("doc -> facts: list[str]", reader := Reader(context=300), max_tokens=16)
    with pytest.raises(ValueError, match=r"default cap is 500\. Set calls=\d+") as refusal:
        program(doc=text)
    assert reader.tokens == 0
    needed = int(re.search(r"calls=(\d+)", str(refusal.value))[1])
    assert program.replace(calls=needed)(doc=text).facts == facts


def test_rules_are_checked_saved_and_kept_when_the_aggregator_changes(tmp_path):
    signature, script = "doc: list[str] -> n: int, m: int", lambda call: reply(n=call.text, m=call.text)
    with pytest.raises(ValueError, match="Choose from: n, m"):
        graph(signature, script, merge={"total": "sum"})
    with pytest.raises(ValueError, match="goes with split="):
        dt.GraphOfThoughts(signature, merge={"n": "sum"})
    program = graph(signature, script, merge={"n": "sum", "m": lambda values: max(values) - min(values)})
    program.aggregator = dt.PromptAggregator()
    program = program.replace(parts=4, use_merge=True)
    program.save(path := tmp_path / "graph.json")
    with pytest.raises(ValueError, match="merged by a function"):
        dt.load(path)
    loaded = dt.load(path, into=graph(signature, script, merge={"m": lambda values: max(values) - min(values)}))
    for own in program, loaded:
        assert own(doc=["2", "3", "7"]).search.outputs == {"n": 12, "m": 5}


class Building(BaseModel):
    owner: str
    flats: int


class Report(BaseModel):
    building: Building
    amounts: list[int]


def reads_perfectly(call):
    """Reads only its own part, and merges by adding."""
    if call.role == "aggregator":
        [name] = json.loads(parts_of(call)[0])
        values = [json.loads(part)[name] for part in parts_of(call)]
        return json.dumps(sum(values) if name == "late" else sum(map(Counter, values), Counter()))
    text = own_text(call)
    payments = re.findall(r"Dr\. (\w+) paid a deposit of: (\d+) dollars (late|early)", text)
    owner, flats = re.search(r"owner is (\w+) Holdings", text), re.search(r"has (\d+) flats", text)
    totals = sum((Counter({name: int(amount)}) for name, amount, _ in payments), Counter())
    building = {"owner": owner and owner[1], "flats": flats and int(flats[1])}
    return reply(
        late=sum(when == "late" for *_, when in payments),
        names=[name for name, *_ in payments] or ["None found"],
        report={"building": building, "amounts": [int(amount) for _, amount, _ in payments]},
        totals=totals,
    )


def random_text(rng):
    payment = "Dr. {} paid a deposit of: {} dollars {}."
    choices = ["Li", "Berg", "Okafor"], [50, 700], ["late", "early"]
    sentences = [payment.format(*map(rng.choice, choices)) for _ in range(14)]
    sentences += ["The owner is Acme Holdings.", "It has 12 flats.", *["Nothing else was noted."] * 5]
    rng.shuffle(sentences)
    step, width = rng.randint(1, 12), rng.choice([25, 40, 72, 10_000])
    return "\n\n".join(textwrap.fill(" ".join(sentences[n : n + step]), width) for n in range(0, len(sentences), step))


@pytest.mark.parametrize("seed", range(6))
def test_the_answer_is_the_same_at_every_chunk_size_or_is_partial(seed):
    rng = Random(seed)
    signature = "doc -> late: int, names: list[str], report: Report, totals: dict[str, int]"
    program, text = graph(signature, reads_perfectly, types={"Report": Report}), random_text(rng)
    whole = program(doc=text)
    assert len(whole.names) == len(whole.report.amounts) == 14 and whole.search.calls == 1
    for size in [100, *rng.sample(range(130, 700), 3)]:
        search = program.replace(chunk_size=size)(doc=text).search
        assert search.outputs == whole.search.outputs if search.status == "whole" else size < 130
