"""The XML adapter, which hosted models get by default, tells a model to write null as an empty tag."""

from datetime import date
from typing import Literal

import dspy
import pytest

from dspy_thoughts import Direct, GraphOfThoughts
from fakes.scripted import scripted

TYPES = [int, float, bool, Literal["a", "b"], str, date]


def signature(kind):
    return dspy.Signature("text -> law: str").append("value", dspy.OutputField(), kind)


@pytest.mark.parametrize("kind", TYPES)
def test_an_empty_tag_is_none_where_the_type_allows_it(kind):
    lm = scripted(lambda call: "<law>\nOhio\n</law>\n<value />")
    pred = Direct(signature(kind | None), lm=lm, adapter="xml")(text="The law of Ohio.")
    assert (pred.law, pred.value) == ("Ohio", None)


def test_an_empty_tag_is_no_answer_for_a_required_number():
    lm = scripted(lambda call: "<law>\nOhio\n</law>\n<value />")
    assert Direct(signature(int), lm=lm, adapter="xml")(text="The law of Ohio.").search.bad_replies


@pytest.mark.parametrize(
    ("kind", "text"), list(zip(TYPES, ["5", "2.5", "True", "a", "red", "2031-05-14"], strict=True))
)
def test_a_chunk_may_give_null_for_a_required_field(kind, text):
    def read(call):
        return "<law>\nOhio\n</law>\n<value />" if "Ohio" in call.text else f"<law />\n<value>\n{text}\n</value>"

    graph = GraphOfThoughts(signature(kind), split="text", chunk_size=100, lm=scripted(read), adapter="xml")
    pred = graph(text="The law is that of Ohio. " * 3 + "\n\n" + f"The value is {text} in this case. " * 2)
    assert (pred.law, str(pred.value), pred.search.bad_replies) == ("Ohio", text, {})
