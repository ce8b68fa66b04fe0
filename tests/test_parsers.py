"""Whatever a model or a file says, each parser gives a value or the one error that its caller expects."""

import math

import dspy
import pytest
from dspy.utils.exceptions import AdapterParseError
from hypothesis import given
from hypothesis import strategies as st

from dspy_thoughts import CompactAdapter, Direct, IllegalThought
from dspy_thoughts.roles.evaluators.batched import values_in
from dspy_thoughts.runtime.asks import Reply
from dspy_thoughts.signatures.adaptive import read_subquestion
from dspy_thoughts.signatures.scales import FIELD
from dspy_thoughts.signatures.types import named_type, type_name
from dspy_thoughts.tasks import Crosswords, Game24
from fakes.scripted import scripted

PIECES = ["9**9**9", "4", "5.0", "1/0", "²", " ", "\n", "+", "*", "/", "(", ")", "[", "]", "=", ",", ":", "nan", "\0"]
PIECES += ["Yes", "sure", "Answer:", "[uses", "h1.", "OCEAN", "(high)", "list", "int", "None", "|", "Literal", "'a'"]
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=8).map("".join)
types = st.recursive(
    st.sampled_from([str, int, float, bool]),
    lambda inner: inner.map(lambda t: list[t]) | inner.map(lambda t: dict[str, t]) | inner.map(lambda t: t | None),
    max_leaves=3,
)


def result_of(parse, *arguments, expected):
    try:
        return parse(*arguments)
    except expected:
        return None


@given(noise, st.sampled_from(["int", "float", "bool", "list[int]", "list[str]", "dict[str, int]"]))
def test_the_compact_adapter_gives_the_type_or_its_own_error(text, kind):
    signature = dspy.Signature(f"q -> reasoning, answer: {kind}")
    found = result_of(CompactAdapter().parse, signature, text, expected=AdapterParseError)
    assert found is None or type(found["answer"]).__name__ == kind.partition("[")[0]


@given(noise, st.integers())
def test_the_compact_adapter_finds_an_answer_after_any_reasoning(text, number):
    signature = dspy.Signature("q -> reasoning, answer: int")
    assert CompactAdapter().parse(signature, f"Reasoning: {text}\nAnswer: {number}")["answer"] == number


@pytest.mark.parametrize("adapter", ["xml", "compact"])
def test_a_reply_too_deep_for_pythons_parser_is_a_bad_reply(adapter):
    lm = scripted(lambda call: f"<answer>{'-' * 20_000}a</answer>" if adapter == "xml" else "-" * 20_000 + "a")
    assert Direct("q -> answer: int", lm=lm, adapter=adapter)(q="?").search.bad_replies == {"unparseable": 1}


@given(noise)
def test_a_step_of_24_and_its_answer(text):
    game = Game24()
    start = game.start("4 5 6 10")
    state = result_of(game.step, start, text, expected=IllegalThought)
    assert state is None or len(state.left) == 3
    assert str(game.step(start, f"4 + 5 = {text}")) == "6 9 10"
    assert game.metric(dspy.Example(numbers="4 5 6 10"), dspy.Prediction(answer=text)) == 0


def test_a_tower_of_powers_is_refused_and_not_worked_out():
    assert Game24().metric(dspy.Example(numbers="9 9 9"), dspy.Prediction(answer="9**9**9")) == 0


@given(noise)
def test_a_crossword_entry(text):
    start = Crosswords().start(["clue"] * 10)
    board = result_of(Crosswords().step, start, text, expected=IllegalThought)
    assert board is None or board.letters.count("_") == 20
    assert Crosswords().step(start, f"h1. OCEAN ({text.splitlines()[0] if text.strip() else ''})").word("h1") == "OCEAN"
    assert 0 <= Crosswords().confidence(text) <= 1


@given(noise, st.sampled_from(["logprob", "verdict", "rating"]))
def test_a_list_of_values(text, scale):
    values = values_in(Reply({FIELD[scale]: [text]}), scale, len(text.replace(",", " ").split()))
    assert all(value is None or (math.isfinite(value) and 0 <= value <= 1) for value in values)


@given(noise, st.lists(st.integers(0, 9), max_size=3))
def test_a_planners_line(text, uses):
    assert read_subquestion(f"[uses {', '.join(map(str, uses))}] {text}")[1][: len(uses)] == uses


@given(types, noise)
def test_a_saved_type(kind, text):
    assert named_type(type_name(kind)) == kind
    with pytest.raises(ValueError, match="not a built-in"):
        named_type(f"print({text})")
