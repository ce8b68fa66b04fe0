import json

import dspy
import pytest
from datasets import Dataset

from dspy_thoughts import Direct, read_examples
from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.data.splits import split

TASK = Direct("question -> answer: int").task
ROWS = [
    {"question": "007", "answer": 7},
    {"question": "NA", "answer": 2},
    {"question": "é, or; 2024-01-02", "answer": 3},
]
CLEAN = 'question,answer\n007,7\nNA,2\n"é, or; 2024-01-02",3\n'


def read(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return [example.toDict() for example in read_examples(path, TASK)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", CLEAN),
        ("excel [1].CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("title.csv", "My questions,\n\n" + CLEAN + ",\n\n"),
        ("spaced.csv", CLEAN.replace("question,answer", " Question , ANSWER ").replace("7,7", "7, 7")),
        ("semicolons.csv", 'question;answer\n007;7\nNA;2\n"é, or; 2024-01-02";3\n'),
        ("tabs.tsv", "question\tanswer\n007\t7\nNA\t2\né, or; 2024-01-02\t3\n"),
        ("lines.jsonl", "\n".join(map(json.dumps, ROWS)) + "\n\n"),
        ("list.json", json.dumps(ROWS)),
    ],
)
def test_files_as_people_save_them_give_the_same_typed_examples(tmp_path, name, text):
    assert read(tmp_path / name, text) == ROWS


def test_parquet_gives_them_too(tmp_path):
    Dataset.from_list(ROWS).to_parquet(tmp_path / "rows.parquet")
    assert [example.toDict() for example in read_examples(tmp_path / "rows.parquet", TASK)] == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "query,answer\nWhy?,1\n", "no column 'question'"),
        ("a.csv", "question,answer\nWhy?,1\nHow?,many\n", "row 3: 'answer' must be int, and is 'many'"),
        ("a.csv", "question,answer\nWhy, then?,1\n", "row 2 has more cells"),
        ("a.csv", "question,answer\n,1\n", "'question' is empty"),
        ("a.csv", "question,question\n1,2\n", "two columns"),
        ("a.csv", "question,answer\n", "holds no problems"),
        ("a.csv", "", "holds no problems"),
        ("a.csv", "question,answer\né,1\n".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"question": "Why?"}\n{oops\n', "line 2 is not valid JSON"),
        ("a.json", "{}", "a JSON list"),
        ("a.parquet", "words", "a.parquet"),
        ("a.doc", "", "ends in one of"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name, text)


def examples(numbers, **fields):
    return [dspy.Example(question=str(n), **fields).with_inputs("question") for n in numbers]


def test_splits_stay_put_when_rows_are_added_and_twins_count_once():
    before, after = split(examples(range(100))), split(examples([*range(200), *range(50)]))
    for few, more in zip(before, after, strict=True):
        assert few and set(map(problem_id, few)) <= set(map(problem_id, more))
    assert sum(map(len, after)) == 200


def test_a_named_or_given_split_is_kept_and_never_leaks_into_training():
    found = split(examples(range(10), split="Test") + examples(range(60)), val=examples(range(8, 20)))
    assert [[int(example.question) for example in part] for part in found[1:]] == [list(range(10, 20)), list(range(10))]
    assert sorted(int(example.question) for example in found.train) == list(range(20, 60))
