from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from typing_extensions import TypedDict

from dspy_thoughts.records.fields import RecordType, leaves, to_plain
from dspy_thoughts.records.values import agree


class Terms(BaseModel):
    start: date = Field(alias="Start date")
    months: int | None = None


@dataclass
class Item:
    name: str
    price: float


class Party(TypedDict):
    name: str


class Code(BaseModel):
    code: str


LEASE = RecordType(
    {"terms": Terms | None, "items": list[Item], "party": Party, "tags": set[str], "at": tuple[int, int]}
)
RECORD = {
    "terms": Terms(**{"Start date": date(2024, 3, 1)}),
    "items": [Item("key", 2), Item("lock", 9.5)],
    "party": {"name": "Ana"},
    "tags": {"b", "a"},
    "at": (3, 4),
}


def test_each_field_has_a_path_and_a_key_without_indices():
    found = {path.name: (path.key, value) for path, value in leaves(to_plain(RECORD))}
    assert found["terms.start"] == ("terms.start", date(2024, 3, 1))
    assert found["terms.months"] == ("terms.months", None)
    assert found["items[1].price"] == ("items.price", 9.5)
    assert found["tags[0]"] == ("tags", "a")
    assert found["at"] == ("at", (3, 4))


def test_a_record_is_rebuilt_from_its_plain_form():
    assert LEASE.build(to_plain(RECORD)) == RECORD


def test_gold_json_is_read_by_alias_and_what_does_not_fit_is_kept():
    gold = {"terms": {"Start date": "2024-03-01"}, "items": [{"name": "key"}], "at": [3, 4], "document": "..."}
    expected = {"terms": {"start": date(2024, 3, 1), "months": None}, "items": [{"name": "key"}], "at": (3, 4)}
    assert LEASE.read(gold) == expected


def test_values_that_validators_reject_or_would_convert_twice_are_refused():
    class Fee(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, dollars):
            return dollars * 100

    with pytest.raises(ValueError, match="start"):
        LEASE.build({"terms": {"start": None}})
    with pytest.raises(ValueError, match="changed"):
        RecordType({"fee": Fee}).build(to_plain({"fee": Fee(cents=3)}))


@pytest.mark.parametrize("annotation", [Terms, Terms | None, Item, Party, dict, list[str], Annotated[set[int], "ids"]])
def test_structured_outputs(annotation):
    assert RecordType({"output": annotation}).is_structured


@pytest.mark.parametrize("annotation", [str, int | None, date, Literal["a", "b"], tuple[int, int], Code])
def test_a_single_value_is_structured_only_beside_another(annotation):
    assert not RecordType({"output": annotation}).is_structured
    assert RecordType({"output": annotation, "other": str}).is_structured


@pytest.mark.parametrize(
    ("a", "b"),
    [(" Ana  DIAZ", "ana diaz"), ("e\u0301", "é"), (30, 30.0), (Decimal("2.50"), 2.5), (None, " "), (0, -0.0)],
)
def test_equal_values(a, b):
    assert agree(a, b)


@pytest.mark.parametrize(
    ("a", "b"), [("2.10", "2.1"), ("007", 7), (0, None), (False, None), (True, 1), ("10²", "102"), ("Jon", "John")]
)
def test_different_values(a, b):
    assert not agree(a, b)
