"""A field that no one checked is neither a gold value nor a gold blank."""

from pydantic import BaseModel

from dspy_thoughts.records.f1 import field_f1
from dspy_thoughts.records.fields import RecordType
from dspy_thoughts.records.labels import correct_fields
from dspy_thoughts.records.merge import Candidate, merge
from dspy_thoughts.records.partial_gold import completed


class Terms(BaseModel, frozen=True):
    law: str | None
    rent: int | None
    parties: list[str] = []


TYPE = RecordType({"terms": Terms})
GOLD = {"terms.law": "Ohio", "terms.parties": ["Ann"], "unchecked": ["terms.rent"]}


def record(law, rent):
    return {"terms": Terms(law=law, rent=rent, parties=["Ann"])}


def test_f1_counts_only_the_known_fields():
    gold = TYPE.read(GOLD)
    assert [field_f1(gold, record("Ohio", rent)) for rent in (None, 5)] == [1, 1]
    assert [field_f1(gold, record("Utah", rent)) for rent in (None, 5)] == [0.5, 0.5]


def test_only_the_known_fields_get_labels_with_or_without_a_metric():
    def metric(own):
        return float(completed(GOLD, own) == own)

    merged = merge([Candidate("model", record("Utah", 5))], TYPE)
    for own in (None, metric):
        right = correct_fields(merged.plain, merged.fields, GOLD, TYPE, own)
        assert right == {
            "terms.law": 0,
            "terms.parties": 1,
            "terms.parties[0]": 1,
        }


def test_a_metric_that_needs_the_whole_output_gets_the_predictions_own_unknown_field():
    given = record("Utah", 5)
    assert completed(GOLD, given) == record("Ohio", 5) and given == record("Utah", 5)
    assert completed({"law": "Ohio", "unchecked": ["rent"]}, {"law": "Utah", "rent": 5, "city": "Erie"}) == {"rent": 5}
