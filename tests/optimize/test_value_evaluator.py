"""A linear evaluator of a split record's values, and the labels that gold records give its chunks."""

import re
from datetime import date

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.support import Mentions
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Labels, Policy
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.records.fields import filled
from fakes.scripted import build

pytestmark = pytest.mark.usefixtures("workdir")

SIGNATURE = "pages: list[str] -> parties: list[str], term: str | None"


def deeds(count):
    """Each party is named twice and a witness once. Every other deed has a term."""
    rows = []
    for n in range(count):
        term = f"{n + 2} years" if n % 2 else None
        pages = [f"Name{n}a signs.", f"Name{n}b signs.", f"Name{n}w watches.", f"Name{n}b and Name{n}a agree."]
        pages += [f"It lasts {term}."] if term else []
        rows.append({"pages": pages, "parties": [f"Name{n}a", f"Name{n}b"], "term": term})
    return rows


def lists_every_name_and_invents_a_term(call):
    if call.role == "evaluator":
        return call.rng.random()
    term = re.search(r"\d+ years", call.text)
    guess = "99 years" if "watches" in call.text else "None"
    return (
        f"Parties: {', '.join(re.findall(r'Name[0-9]+[abw]', call.text)) or 'none'}\nTerm: {term[0] if term else guess}"
    )


def test_signals_drop_a_wrong_item_and_a_field_that_the_document_lacks(tmp_path):
    student, rows = build(dt.GraphOfThoughts, SIGNATURE, lists_every_name_and_invents_a_term, split="pages"), deeds(26)
    space = {"chunk_size": [None], "keep": [1], "aggregator.min_score": [0.5], "aggregator.prompt": ["untuned"]}
    options = {"trials": 2, "candidates": 0, "baselines": False, "ablations": False, "space": space}
    tuner = dt.ThoughtTuner(teleprompter={"evaluator": "signals"}, **options)
    student = student.replace(merge={"parties": "dedupe"})
    tuned = tuner.compile(student, trainset=rows[:16], valset=rows[16:22], testset=rows[22:24])
    tuned.save(tmp_path / "deeds.json")
    loaded = dt.load(tmp_path / "deeds.json", lm=tuned.lm)
    for row in rows[24:]:
        pred = loaded(pages=row["pages"])
        assert (pred.parties, pred.term) == (row["parties"], row["term"])


def test_a_values_support_counts_its_chunks_and_knows_a_fragment_and_an_invention():
    document = Document(["Acme Corp. signs.", "Nothing.", "Acme pays.", "ACME CORP. leaves."])
    replies = [["Acme Corp."], ["Zenith"], ["Acme"], ["ACME CORP."]]
    parts = [
        document.read(chunk, {"parties": list[str]}, {"parties": reply})
        for chunk, reply in zip(document.cut(), replies, strict=True)
    ]
    mentions = Mentions(parts, 4)
    found = [mentions.support(part, *leaf).features for part in parts for leaf in filled(part.values)]
    assert [own[:2] for own in found] == [(1, 0), (0, 0), (1, 1), (1, 0)]
    assert [own[3] for own in found] == [0.5, 0.25, 0.25, 0.5]
    assert found[3][4:] == (pytest.approx(0.75**0.5), 0)


def test_a_reworded_gold_value_costs_no_call_and_keeps_the_documents_other_labels():
    student, rows = build(dt.GraphOfThoughts, SIGNATURE, lambda call: 1 / 0, split="pages"), deeds(6)
    rows[1]["pages"][-1] = "It ends on its third anniversary."
    examples = [dspy.Example(**row).with_inputs("pages") for row in rows]
    labeller = Labeller(Scorer(dt.exact_match), Policy(1, None), use_oracle=False)
    labels = Labels.sum(list(labeller.batches(SearchPath(student, ""), "generator", examples, "", None, False)))
    taught = {state.inputs["pages"][0]: state.outputs for state in labels.states}
    assert taught["Name1a signs."] == {"parties": ["Name1a"], "term": None}
    assert "It ends on its third anniversary." not in taught and "Name1w watches." not in taught


def found_names(gold, pred):
    return len({name.replace("-", "") for name in pred.parties} & set(gold.parties)) / len(gold.parties)


@pytest.mark.parametrize(
    ("metric", "right"),
    [(found_names, {"Name-0a", "Name-0b"}), (dt.exact_match, set()), (lambda gold, pred: pred.term is None, set())],
)
def test_a_value_in_another_spelling_is_right_if_the_metric_takes_it_for_the_gold_one(metric, right):
    def hyphenates(call):
        return f"Parties: {', '.join(re.findall(r'Name0[abw]', call.text)).replace('0', '-0')}\nTerm: None"

    student = build(dt.GraphOfThoughts, SIGNATURE, hyphenates, split="pages")
    labeller = Labeller(Scorer(metric), Policy(1, None), use_oracle=False)
    labels = labeller.label(SearchPath(student, ""), "evaluator", [dspy.Example(**deeds(1)[0]).with_inputs("pages")])
    assert len(labels.states) == 5
    assert {state.thought.outputs["parties"] for state in labels.states if state.wins} == right


def test_the_compact_adapter_asks_for_optional_plain_values_without_a_schema():
    fields = {"day": (date | None, dspy.OutputField()), "fee": (int | None, dspy.OutputField())}
    signature = dspy.Signature({"text": (str, dspy.InputField()), **fields})
    assert dt.CompactAdapter().format(signature, [], {"text": ""}).system.splitlines()[-2:] == [
        "Day: <the day, as YYYY-MM-DD, or None>",
        "Fee: <the fee, as a number, or None>",
    ]
