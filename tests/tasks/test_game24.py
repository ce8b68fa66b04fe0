from fractions import Fraction

import dspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_thoughts import IllegalThought, TreeOfThoughts, read_examples
from dspy_thoughts.data.splits import split
from dspy_thoughts.tasks import Game24

task = Game24()


def play(numbers, *steps):
    state = task.start(numbers)
    for step in steps:
        state = task.step(state, step)
    return state


def test_arithmetic_is_exact_and_done_in_code():
    state = play("3 3 8 8", "8 / 3 = 2.67 (left: 2.67 3 8)", "3 - 2.67 = 99", "8 ÷ 1/3")
    assert task.answer(state) == "8 / (3 - (8 / 3))"
    assert play("3 8 1", "8/3").left == (1, Fraction(8, 3))


@pytest.mark.parametrize("step", ["4 + 4 = 8", "7 * 4", "4 / 0 = 0", "4 + 6 + 0 = 10", "9**9**9", "four and six", ""])
def test_an_illegal_step_is_refused(step):
    with pytest.raises(IllegalThought):
        play("0 4 6", step)


@settings(max_examples=200)
@given(st.text("0146./+-*x= ()", max_size=12))
def test_any_text_is_a_step_or_an_illegal_one(text):
    try:
        assert len(play("0 1 4 6", text).left) == 3
    except IllegalThought as why:
        assert str(why)


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("(10 - 4) * 5 - 6 = 24", 1),
        ("4 * 6", 0),
        ("24", 0),
        ("9**9**9", 0),
        ("4 / (6 - 6)", 0),
        ("(" * 150, 0),
        (None, 0),
    ],
)
def test_the_metric_wants_each_number_once_and_evaluates_nothing(answer, score):
    assert task.metric(dspy.Example(numbers="4 5 6 10"), dspy.Prediction(answer=answer)) == score


def test_the_oracle_is_exact():
    assert [task.oracle(play(numbers), None) for numbers in ("3 3 8 8", "1 1 1 1", "5 19", "5 18")] == [1, 0, 1, 0]


def test_the_public_file_reads_with_the_papers_test_ranks_all_solvable_by_listed_moves(public_data):
    examples = read_examples(public_data / "tot/24.csv", task)
    assert len(examples) == 1362 and split(examples).test == examples[900:1000]
    exhaustive = TreeOfThoughts(task, use_moves=True, beam_width=None)
    assert all(task.metric(example, exhaustive(**example.inputs())) for example in examples[900:1000])
