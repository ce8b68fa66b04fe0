"""A value that cannot be read costs a chunk only that value. The models are scripted."""

import json
from datetime import date

import dspy
import pytest
from pydantic import BaseModel

from dspy_thoughts import Direct, GraphOfThoughts
from fakes.scripted import scripted

TEXT = "Under the law of Ohio, Ann pays 5 and Bo pays 7 from 3 March 2015."


class Payment(BaseModel):
    payer: str
    due: date | None = None


def as_xml(value):
    if isinstance(value, dict):
        return "".join(f"<{name}>{as_xml(own)}</{name}>" for name, own in value.items())
    return "".join(f"<item>{as_xml(own)}</item>" for own in value) if isinstance(value, list) else str(value)


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


FORMS = {
    "compact": lambda reply: "\n".join(f"{name.capitalize()}: {as_text(own)}" for name, own in reply.items()),
    "chat": lambda reply: "\n\n".join(f"[[ ## {name} ## ]]\n{as_text(own)}" for name, own in reply.items()),
    "json": json.dumps,
    "xml": as_xml,
}


def answer(kind, value, adapter, law="Ohio", method=GraphOfThoughts, **settings):
    signature = dspy.Signature("text -> law: str | None").append("value", dspy.OutputField(), kind)
    lm = scripted(lambda call: FORMS[adapter]({"law": law, "value": value}))
    return method(signature, lm=lm, adapter=adapter, **settings)(text=TEXT)


@pytest.mark.parametrize("adapter", FORMS)
@pytest.mark.parametrize(
    ("kind", "given", "kept"),
    [
        (date | None, "2015-03-3", None),
        (int | None, "2.5", None),
        (list[date], ["2015-03-3", "2015-03-03"], [date(2015, 3, 3)]),
        (Payment, {"payer": "Ann", "due": "soon"}, Payment(payer="Ann")),
        (
            list[Payment],
            [{"payer": "Ann", "due": "soon"}, {"payer": "Bo"}],
            [Payment(payer=own) for own in ("Ann", "Bo")],
        ),
    ],
)
def test_the_other_values_are_kept_and_the_loss_is_told(kind, given, kept, adapter):
    pred = answer(kind, given, adapter, split="text")
    assert (pred.law, pred.value, pred.search.status) == ("Ohio", kept, "partial")
    assert pred.search.complaint == "A value for value could not be read in 1 of its parts."


@pytest.mark.parametrize("adapter", FORMS)
def test_a_readable_date_is_whole(adapter):
    pred = answer(date | None, "2015-03-03", adapter, split="text")
    assert (pred.value, pred.search.status) == (date(2015, 3, 3), "whole")


def test_a_reply_with_nothing_else_is_a_bad_reply_and_not_an_empty_chunk():
    search = answer(date | None, "2015-03-3", "compact", law="None", split="text").search
    assert not search.answered and search.bad_replies == {"unparseable": 1}


def test_a_whole_answer_is_not_read_in_part():
    assert not answer(date | None, "2015-03-3", "compact", method=Direct).search.answered
