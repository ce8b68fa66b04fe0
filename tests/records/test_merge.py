import subprocess
import sys
from datetime import date, datetime
from random import Random

import pytest
from pydantic import BaseModel, field_validator, model_validator

from dspy_thoughts.records import align
from dspy_thoughts.records.f1 import counts_by_key, field_f1
from dspy_thoughts.records.fields import RecordType
from dspy_thoughts.records.merge import Candidate, Vote, merge


class Item(BaseModel):
    name: str
    price: int
    unit: str = "piece"


class Span(BaseModel):
    start: int
    end: int

    @model_validator(mode="after")
    def in_order(self):
        if self.end < self.start:
            raise ValueError("ends before it starts")
        return self


def merged(annotation, *values, **options):
    candidates = [Candidate(f"m{n}", {"out": value}) for n, value in enumerate(values)]
    return merge(candidates, RecordType({"out": annotation}), **options)


def triples(*rows):
    return [dict(zip("abc", row, strict=True)) for row in rows]


def test_each_field_gets_its_own_majority():
    result = merged(dict, *triples((9, 2, 3), (1, 9, 3), (1, 2, 9)))
    assert result.record == {"out": {"a": 1, "b": 2, "c": 3}}
    field = result.fields["out.a"]
    assert (field.value, field.confidence) == (1, pytest.approx(2 / 3))
    assert field.votes == (Vote("m0", 9), Vote("m1", 1), Vote("m2", 1))


def test_with_no_majority_the_most_central_candidate_decides():
    result = merged(dict, *triples((4, 2, 0), (5, 0, 3), (6, 2, 3)))
    assert (result.record["out"]["a"], result.best) == (6, 2)


def test_a_failed_source_abstains_but_an_empty_value_is_a_vote():
    record_type = RecordType({"law": str | None})
    failed = [Candidate("a", None), Candidate("b", None), Candidate("c", {"law": "Ohio"})]
    assert merge(failed, record_type).fields["law"].votes == (Vote("c", "Ohio"),)
    assert merged(str | None, "Ohio", None, None).record == {"out": None}
    with pytest.raises(ValueError, match="no source gave a record"):
        merge(failed[:2], record_type)


def test_spellings_vote_together_and_the_caller_may_say_what_is_equal():
    assert merged(str, "Bern", "Bern", "BASEL", "Basel", "Basel").record == {"out": "Basel"}
    assert merged(float, 1.0, 5.01, 5.02, same=lambda a, b: abs(a - b) < 0.1).fields["out"].confidence == 2 / 3


def test_an_optional_model_is_none_if_most_say_so():
    span = Span(start=1, end=2)
    result = merged(Span | None, span, None, None)
    assert (result.record, list(result.fields)) == ({"out": None}, ["out"])
    assert merged(Span | None, None, span, span).record == {"out": span}


def test_a_key_that_most_dicts_lack_is_left_out():
    assert merged(dict[int, str], {1: "a", 2: "x"}, {1: "a", 3: "c"}, {1: "b", 3: "c"}).record == {
        "out": {1: "a", 3: "c"}
    }


def test_a_merge_that_is_invalid_or_fails_the_check_gives_the_best_whole_candidate():
    spans = [Span(start=start, end=end) for start, end in [(5, 6), (5, 7), (1, 2), (0, 2)]]
    result = merged(Span, *spans)
    assert "ends before it starts" in result.rejection
    assert result.record["out"] is spans[result.best]
    assert result.fields["out.end"].value == spans[result.best].end

    result = merged(dict, *triples((9, 2, 3), (1, 9, 3), (1, 2, 9)), check=lambda record: record["out"]["b"] == 9)
    assert (result.best, result.fields["out.b"].value) == (1, 9)


def test_a_validator_that_can_only_read_text_gives_the_best_whole_candidate():
    class Bill(BaseModel):
        day: date
        total: int

        @field_validator("day", mode="before")
        @classmethod
        def from_text(cls, text):
            return datetime.strptime(text, "%d/%m/%Y").date()

    bills = [Bill(day="01/02/2020", total=total) for total in (1, 2, 2)]
    assert merged(Bill, *bills).record == {"out": bills[1]}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (["acd", "abd", "abcx"], "abcd"),
        (["aab", "aab", "ab"], "aab"),
        (["cba", "abc", "abc"], "abc"),
        (["nppnp", "pnpnp", "pppnn"], "pppnp"),
        (["axc", "ayc", "azc"], "axc"),
        (["", "", "a"], ""),
    ],
)
def test_lists_of_values_keep_their_order_and_their_repeats(lists, expected):
    assert merged(list[str], *map(list, lists)).record == {"out": list(expected)}


def test_items_that_each_candidate_words_differently_are_not_all_outvoted():
    lists = [["Battery lasts long", "Bright screen"], ["All-day charge", "Vivid display", "Cheap"], ["Runs for hours"]]
    assert merged(list[str], *lists).record["out"] in lists[:2]
    dicts = [{"late fee": 1}, {"penalty": 1}, {"surcharge": 1}]
    assert merged(dict[str, int], *dicts).record["out"] in dicts


def test_keys_in_another_case_are_one_key_unless_a_dict_has_both():
    dicts = [{"rent": 9, "Late fee": 1}, {"rent": 9, "late  fee": 1}, {"rent": 9}]
    assert merged(dict[str, int], *dicts).record == {"out": dicts[0]}
    assert merged(dict[str, int], *[{"CO": 1, "Co": 2}] * 2).record == {"out": {"CO": 1, "Co": 2}}


def test_a_set_keeps_what_most_have():
    assert merged(set[int], {1, 20}, {20, 300}, {300, 1, 4}).record == {"out": {1, 20, 300}}


def test_parallel_lists_never_slip_against_each_other():
    rows = [("abc", [5, 5, 7]), ("bcd", [5, 7, 7]), ("acd", [5, 7, 7])]
    result = merged(dict, *({"names": list(names), "amounts": amounts} for names, amounts in rows))
    assert len(result.record["out"]["names"]) == len(result.record["out"]["amounts"])
    assert "out of step" in result.rejection


def invoice(size, random):
    def name():
        return "".join(random.choices("abcdefghijklmnop", k=9))

    def copy():
        items = [item for item in gold if random.random() > 0.1] + [Item(name=name(), price=1) for _ in gold[::10]]
        slips = [lambda i: {"name": i.name[:4] + "z" + i.name[5:]}, lambda i: {"price": random.randrange(999)}]
        items = [i.model_copy(update=random.choice(slips)(i)) if random.random() < 0.2 else i for i in items]
        return random.sample(items, len(items))

    gold = [Item(name=name(), price=random.randrange(999)) for _ in range(size)]
    return {"out": gold}, [copy() for _ in range(5)]


def test_shuffled_items_with_some_missing_and_some_made_up_merge_better_than_any_source():
    gold, copies = invoice(60, Random(0))
    result = merged(list[Item], *copies)
    assert field_f1(gold, result.record) > 0.97 > 0.9 > max(field_f1(gold, {"out": own}) for own in copies)
    field = result.fields["out[2].price"]
    assert (field.key, field.value) == ("out.price", result.record["out"][2].price)


def test_ten_times_the_items_take_about_ten_times_the_comparisons(monkeypatch):
    calls, similarity = [], align._similarity
    monkeypatch.setattr(align, "_similarity", lambda *args: calls.append(1) or similarity(*args))
    merged(list[Item], *invoice(60, Random(0))[1])
    few = len(calls)
    merged(list[Item], *invoice(600, Random(0))[1])
    assert len(calls) - few < 20 * few


def test_f1_counts_filled_fields_and_matches_items_in_any_order():
    gold = {"items": [{"name": "key", "price": 2}, {"name": "lock", "price": 9}], "law": None, "fee": 0}
    record = {"items": [{"name": "Lock", "price": 8}, {"name": "key", "price": 2}], "law": "Ohio", "reasoning": "..."}
    assert field_f1(gold, record) == 2 * 3 / (5 + 5)
    assert field_f1({"law": None}, {"law": ""}) == 1
    assert field_f1({"law": None}, None) == 0
    by_key = {key: counts.f1 for key, counts in counts_by_key([(gold, record)]).items()}
    assert by_key == {"items.name": 1, "items.price": 0.5, "law": 0, "fee": 0}


def test_merging_imports_no_scikit_learn():
    code = "import sys, dspy_thoughts.records.merge; assert not {'sklearn', 'dspy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
