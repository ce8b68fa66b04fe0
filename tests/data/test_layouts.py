"""Files in the layouts that other tools write."""

import json

import pytest

import dspy_thoughts as dt
from dspy_thoughts.data.given_states import read_states

SUM = "question -> answer: int"


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize("columns", [None, {"question": "messages"}])
def test_a_chat_row_is_a_question_and_its_answer(tmp_path, columns):
    turns = [
        {"role": role, "content": text} for role, text in [("system", "Add."), ("user", "1 + 2"), ("assistant", "3")]
    ]
    [example] = dt.read_examples(saved(tmp_path, "chat.jsonl", json.dumps({"messages": turns})), SUM, columns=columns)
    assert (example.inputs().toDict(), example.answer) == ({"question": "1 + 2"}, 3)


def test_a_label_for_each_step_gives_labelled_states():
    def rated(text, rating):
        return {"text": text, "rating": rating}

    steps = [
        {"completions": [rated("a", 1)], "chosen_completion": 0},
        {"completions": [rated("b", -1), rated("c", 0)], "chosen_completion": None, "human_completion": None},
    ]
    layouts = (
        {"prompt": "Q", "completions": ["a", "b", "d"], "labels": [True, False, False]},
        {"question": {"problem": "Q"}, "label": {"steps": steps}},
    )
    found = [read_states([row], dt.TreeOfThoughts(SUM, strategy="beam")) for row in layouts]
    labels = [{state.inputs["candidate"]: state.label for state in states if state.is_value} for states in found]
    assert labels == [{"a": 1, "b": 0}, {"a": 1, "b": 0, "c": 1}]


def test_commas_group_the_thousands_of_whole_numbers(tmp_path):
    path = saved(tmp_path, "sums.csv", 'question,answer\na,"1,125"\nb,"52,000"\n')
    assert [example.answer for example in dt.read_examples(path, SUM)] == [1125, 52000]


def test_a_fence_around_a_table_is_no_row_and_infinity_is_no_gold_value(tmp_path):
    path = saved(tmp_path, "sums.csv", '```csv\nquestion,answer\n"a\n```\nb",1\n```\n\n')
    assert [(example.question, example.answer) for example in dt.read_examples(path, SUM)] == [("a\n```\nb", 1)]
    with pytest.raises(ValueError, match="row 2: 'answer' must be float"):
        dt.read_examples(saved(tmp_path, "inf.csv", "question,answer\na,inf\n"), "question -> answer: float")
