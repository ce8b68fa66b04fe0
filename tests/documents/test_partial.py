from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import dspy
import pytest
from pydantic import BaseModel, Field, TypeAdapter, field_validator
from typing_extensions import TypedDict

from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.partial import partial_type
from dspy_thoughts.records.fields import to_plain


@dataclass
class Tenant:
    name: Annotated[str, Field(min_length=3, description="in full")]
    age: int


class Fee(TypedDict):
    amount: Annotated[float, Field(gt=0)]
    kind: Literal["rent", "none"]


class Lease(BaseModel):
    """A lease of a flat."""

    tenant: Tenant
    start: date = Field(description="the first day")
    fees: dict[str, list[Fee]]
    sublets: list["Lease"] = []

    @field_validator("start")
    @classmethod
    def refuse(cls, value):
        raise ValueError("never")


def test_every_field_is_optional_and_unconstrained_at_any_depth():
    adapter = TypeAdapter(partial_type(Lease))
    given = {"tenant": {"name": "A"}, "fees": {"May": [{"amount": -1}]}, "sublets": [{"start": "2020-01-02"}]}
    lease = to_plain(adapter.validate_python(given))
    assert lease["tenant"] == {"name": "A", "age": None} and lease["fees"] == {"May": [{"amount": -1, "kind": None}]}
    assert lease["sublets"][0]["start"] == date(2020, 1, 2)
    assert all(words in str(adapter.json_schema()) for words in ("in full", "the first day", "A lease of a flat."))


def test_types_are_still_checked():
    with pytest.raises(ValueError, match="start"):
        TypeAdapter(partial_type(Lease)).validate_python({"start": "soon"})
    assert partial_type(Annotated[list[Annotated[int, Field(gt=3)]], Field(min_length=2)]) == list[int]
    assert partial_type(dspy.Code, keep=(dspy.Type,)) is dspy.Code


def read(text, outputs, **reply):
    document = Document(text)
    return document.read(document.cut()[0], outputs, reply).values


@pytest.mark.parametrize(
    "word", ["None", "None found.", "**null**", "N/A", "Not stated in this part", "No law found", ""]
)
def test_a_word_for_nothing_is_no_value(word):
    outputs = {"law": str, "names": list[str], "tenant": Tenant, "notes": dict[str, str]}
    values = read("None of it is here.", outputs, law=word, names=[word], tenant={"name": word}, notes={"a": word})
    assert not any(values.values())


@pytest.mark.parametrize("answer", ["No", "Not approved", "None of the tenants paid."])
def test_a_negative_answer_is_a_value(answer):
    assert read("Some text.", {"answer": str}, answer=answer) == {"answer": answer}


def test_a_none_that_the_document_or_the_type_has_survives():
    assert read("Pets: None\nRent: 5", {"pets": str}, pets="None") == {"pets": "None"}
    assert read("Some text.", {"risk": Literal["none", "high"]}, risk="none") == {"risk": "none"}


def test_an_item_for_nothing_stays_only_where_it_holds_a_place():
    outputs = {"names": list[str], "notes": list[str]}
    assert read("Ann came.", outputs, names=["Ann", "None"])["names"] == ["Ann"]
    assert read("Ann came.", outputs, names=["Ann"], notes=["None"])["notes"] == ["None"]
    assert read("Paid 5.", {"fees": list[int | None]}, fees=[None, 5]) == {"fees": [None, 5]}
    assert read("Good. Meh.", outputs, notes=["praise", "none"])["notes"] == ["praise", "none"]
