from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.learning import choose_rules, label_chunk, unquoted_fields
from dspy_thoughts.documents.merger import Merger
from dspy_thoughts.documents.validation import validate


class Lease(BaseModel):
    tenant: str = Field(alias="Tenant")
    start: date
    cents: int
    floor: int = 1
    guarantor: str | None

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, value):
        return 100 * value


def parts_of(outputs, replies, texts=None):
    document = Document(texts or ["text"] * len(replies))
    return [document.read(chunk, outputs, reply) for chunk, reply in zip(document.cut(), replies, strict=True)]


def merge(kind, values, rule=None, texts=None, **decided):
    merger = Merger({"x": kind}, rule and {"x": rule})
    return merger.merge(parts_of(merger.outputs, [{"x": value} for value in values], texts), decided)


@pytest.mark.parametrize(
    ("kind", "values", "rule", "expected"),
    [
        (list[str], [["CO", "a"], None, ["Co", "a"]], None, ["CO", "a", "Co", "a"]),
        (tuple[int, ...], [[1], [1]], None, (1, 1)),
        (set[str], [["CO"], ["Co", "CO"]], None, {"CO", "Co"}),
        (dict[str, list[int]], [{"a": [1]}, {"a": [1], "b": [2]}], None, {"a": [1, 1], "b": [2]}),
        (bool, [False, True, False], "any", True),
        (list[str], [["a", "a"], ["A", "b"]], "dedupe", ["a", "a", "b"]),
        (Literal["a", "b"], ["a", None, "a"], None, "a"),
        (str | None, [None, "None"], None, None),
        (list[str], [None], None, []),
        (dict[str, int], [None], None, {}),
        (bool, [None], None, False),
        (Lease | None, [{"tenant": None}], None, None),
        (int, [None], "sum", 0),
        (float, [0.1, 0.2], "sum", 0.3),
        (dict[str, int], [{"a": 1}, {"a": 1, "b": 5}], "sum", {"a": 2, "b": 5}),
        (date, [date(2020, 1, 2), date(2019, 1, 2)], "min", date(2019, 1, 2)),
        (int, [1, 5, 2], "max", 5),
        (bool, [True, False], "all", False),
        (str, [None, "a", "b"], "first", "a"),
        (str, ["a", "b", None], "last", "b"),
        (str, ["a", "b", "B"], "vote", "b"),
        (str, ["a", "a", "text"], "best", "text"),
        (str, ["a", "b"], "concatenate", "a\n\nb"),
        (list[int], [[2, 1], [1, 3]], "unique", [2, 1, 3]),
        (dict[str, int], [{"a": 1}, {"b": 2}], lambda dicts: {"n": len(dicts)}, {"n": 2}),
    ],
)
def test_a_field_is_merged_by_its_rule_or_its_type(kind, values, rule, expected):
    merged = merge(kind, values, rule)
    assert validate({"x": kind}, merged.values) == ({"x": expected}, []) and not merged.open


def test_a_tuple_of_fixed_length_is_one_value():
    assert list(merge(tuple[Lease, Lease], [[{"cents": 1}, {"cents": 2}]] * 2).open) == ["x"]


def test_a_mean_is_weighted_by_each_chunks_share():
    document, outputs = Document([2, 2, 2, 6]), {"x": float}
    parts = [document.read(chunk, outputs, {"x": chunk.value[0]}) for chunk in document.cut(3)]
    assert Merger(outputs, {"x": "mean"}).merge(parts).values == {"x": 3.0}


def test_a_record_is_gathered_from_chunks_and_validated_once():
    merged = merge(Lease, [{"tenant": "Ann"}, {"start": date(2020, 1, 2)}, {"cents": 5, "floor": None}])
    lease = validate({"x": Lease}, merged.values)[0]["x"]
    assert dict(lease) == {"tenant": "Ann", "start": date(2020, 1, 2), "cents": 500, "floor": 1, "guarantor": None}
    valid, faults = validate({"x": Lease}, merge(Lease, [{"tenant": "Ann", "cents": 5}]).values)
    assert not valid and list(map(str, faults)) == ["x.start was not found."]


@pytest.mark.parametrize("three", [3, "3"])
def test_equal_counts_are_left_to_the_model(three):
    merged = merge(type(three), [three] * 5, texts=["3 were late"] * 5)
    assert [(source.value, source.share) for source in merged.open["x"].sources] == [(three, 0.2)] * 5


def test_a_decided_value_has_only_the_chunks_that_gave_it():
    texts = ["under Ohio law", "in Iowa", "Ohio again"]
    merged = merge(str, ["Ohio", "Iowa", "OHIO"], texts=texts, x="Ohio")
    assert [source.span for source in merged.sources["x"]] == [(6, 10, 0), (0, 4, 2)] and not merged.open
    assert [source.value for source in merge(int, [2, 0, 1], "sum").sources["x"]] == [2, 1]
    assert [source.value for source in merge(int, [2, 0, 1], max).sources["x"]] == [2]
    total = merge(int, [3, None, 3], x=6)
    assert [source.chunk.start for source in total.sources["x"]] == [0, 2] and not total.unfound


def test_each_repeat_has_its_own_span_and_an_invented_item_is_marked():
    merged = merge(list[str], [["Oslo", "Oslo"], ["Rome", "Oslo"]], texts=["Oslo to Oslo", "in Oslo"])
    spans = [[source.span for source in merged.sources[f"x[{n}]"]] for n in range(4)]
    assert spans == [[(0, 4, 0)], [(8, 12, 0)], [None], [(3, 7, 1)]] and merged.unfound == {"x[2]"}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"leas": "first"}, "Choose from: lease, all"),
        ({"lease.tenant": "sum"}, "'sum' cannot merge 'lease.tenant'.*concatenate"),
        ({"lease.cents": "mean"}, "'mean' cannot merge"),
        ({"lease.cents": "total"}, "one of: sum"),
        ({"all.cents": "sum"}, "the field that holds it"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused(rules, message):
    with pytest.raises(ValueError, match=message):
        Merger({"lease": Lease, "all": list[Lease]}, rules)


def test_rules_are_chosen_by_the_gold_records():
    outputs = {"a": int, "b": str, "c": list[str], "d": list[str], "e": str, "f": dict[str, int], "g": int}
    examples = []
    for n in range(1, 5):
        first = {"a": n, "b": "old", "c": ["x"], "d": ["x"], "e": "one", "f": {"k": n}, "g": 1}
        second = {"a": n, "b": "new", "c": ["x", "y"], "d": ["x"], "e": "two", "f": {"k": 1}, "g": 1}
        gold = {"a": 2 * n, "b": "new", "c": ["y", "x"], "d": ["x", "x"], "f": {"k": n + 1}, "g": 2}
        examples.append((parts_of(outputs, [first, second]), gold | {"e": "one" if n == 1 else "one and two"}))
    assert choose_rules(Merger(outputs, {"g": "first"}), examples) == {
        "a": "sum",
        "b": "last",
        "c": "unique",
        "f": "sum",
    }


def test_counts_and_summaries_are_told_from_quotations_by_their_labels():
    outputs = {"a": int, "b": str, "c": int, "d": str}
    examples = [
        (
            Document(f"Clauses 1, 2, 3 and 4 bind {name} to pay {n}50."),
            {"a": n, "b": "A debt.", "c": 100 * n + 50, "d": name},
        )
        for n, name in enumerate(["Ann", "Bo", "Cy"], 1)
    ]
    assert unquoted_fields(outputs, examples) == {"a", "b"}


def test_a_chunk_is_labelled_with_the_gold_values_that_it_holds():
    document = Document(["总部位于成都市", "Ann signs on May 5, 2014, with Bo, for 2 pets"])
    outputs = {"city": str, "lease": Lease, "names": list[str], "signed": bool, "count": int, "law": str | None}
    lease = {"tenant": "Ann", "start": date(2014, 5, 5)}
    gold = {"city": "成都", "lease": lease, "names": ["Bo", "Cy", "Bo"], "signed": True, "count": 2, "law": None}
    assert [label_chunk(document, chunk, outputs, gold, {"count"}) for chunk in document.cut()] == [
        {"city": "成都", "lease": {"tenant": None, "start": None}, "names": [], "law": None},
        {"city": None, "lease": lease, "names": ["Bo"], "law": None},
    ]
