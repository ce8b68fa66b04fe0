from typing import Literal

import dspy
import pytest
from dspy.utils.exceptions import AdapterParseError
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_thoughts import CompactAdapter
from fakes.scripted import scripted

adapter = CompactAdapter()


def parse(outputs, reply):
    return adapter.parse(dspy.Signature(f"question -> {outputs}", custom_types={"Literal": Literal}), reply)


def test_a_lone_field_is_just_its_value_and_demos_are_turns():
    signature = dspy.Signature("text -> names: list[str]", "Find names.")
    demos = [{"text": "Al met Bo.", "names": ["Al", "Bo"]}, {"text": "It rained.", "names": []}]
    prompt = adapter.format(signature, demos, {"text": "Cy ran."})
    assert prompt.system == "Find names.\nReply with only the names, separated by commas, or none."
    assert [turn.parts[0].text for turn in prompt.messages] == ["Al met Bo.", "Al, Bo", "It rained.", "none", "Cy ran."]


@pytest.mark.parametrize(
    ("outputs", "reply", "expected"),
    [
        ("answer: int", "1,200 + 7 = 1,207.", {"answer": 1207}),
        ("answer: int", "Answer: -5", {"answer": -5}),
        ("answer: int", "3/4", None),
        ("answer: float", "2.5 metres", {"answer": 2.5}),
        ("answer: int", "2.5", None),
        ("answer: int", "many", None),
        ("answer: list[int]", "[3, 1,2].", {"answer": [3, 1, 2]}),
        ("answer: list[str]", "- Peru\n- Chile", {"answer": ["Peru", "Chile"]}),
        ("answer: list[str]", "1,637, 25,139 people,Lima", {"answer": ["1,637", "25,139 people", "Lima"]}),
        ("answer: list[str]", "May 11, 1914, 1900, 12,34", {"answer": ["May 11, 1914", "1900", "12", "34"]}),
        ("answer: list[int]", "[101,202]", {"answer": [101, 202]}),
        ("answer: list[int]", "101,202", None),
        ("answer: list[int]", "2,500, 4,100", {"answer": [2500, 4100]}),
        ("answer: list[int]", "$3; 2 million", {"answer": [3, 2_000_000]}),
        ("answer: list[float]", ".75, .5", {"answer": [0.75, 0.5]}),
        ("answer: list[float]", "1,5; 2,25", None),
        ("answer: list[str]", '"Diaz, Ana"', {"answer": ["Diaz, Ana"]}),
        ("answer: list[str]", "“Diaz, Ana”, 'Lee, Bo', O'Neil.", {"answer": ["Diaz, Ana", "Lee, Bo", "O'Neil"]}),
        ("answer: list[str]", "- Diaz, Ana\n- Lee, Bo", {"answer": ["Diaz, Ana", "Lee, Bo"]}),
        ("answer: list[str]", ".NET, 北京、上海", {"answer": [".NET", "北京", "上海"]}),
        ("answer: list[str]", "None.", {"answer": []}),
        ("answer: Literal['Yes', 'No']", "no.", {"answer": "No"}),
        ("answer: Literal['Yes', 'No']", "Nothing doing", None),
        ("answer: bool", "True.", {"answer": True}),
        ("answer: dict[str, int]", '{"a": 1}', {"answer": {"a": 1}}),
        ("why, answer: int", "Why: sums\n**Answer:** 4", {"why": "sums", "answer": 4}),
        ("why, answer: int", "First 2.\n2 + 2 = 4", {"why": "First 2.\n2 + 2 = 4", "answer": 4}),
        ("why, other, answer", "Just words", None),
    ],
)
def test_replies_are_read_as_small_models_write_them(outputs, reply, expected):
    if expected is None:
        with pytest.raises(AdapterParseError):
            parse(outputs, reply)
    else:
        assert parse(outputs, reply) == expected


@settings(max_examples=200)
@given(
    st.lists(st.text("ab ,.\"'[]-\n1") | st.sampled_from(["none", "St. Lucia", "1. a"]), max_size=4),
    st.lists(st.integers()),
)
def test_lists_read_back_as_they_were_written(words, numbers):
    signature = dspy.Signature("question -> words: list[str], numbers: list[int]")
    demo = {"question": "?", "words": words, "numbers": numbers}
    written = adapter.format(signature, [demo], {"question": "?"}).messages[1].parts[0].text
    assert adapter.parse(signature, written) == {"words": words, "numbers": numbers}


def test_the_demos_of_dspys_chain_of_thought_are_shown():
    lm, chain = scripted(lambda call: "Plan: Add.\nAnswer: 4"), dspy.ChainOfThought("question -> answer")
    chain.predict.demos = [dspy.Example(question="1 + 1", reasoning="Double it.", answer="2")]
    with dspy.context(lm=lm, adapter=CompactAdapter()):
        chain(question="2 + 2")
    assert lm.engine.calls[0].demos == [("1 + 1", "Plan: Double it.\nAnswer: 2")]
