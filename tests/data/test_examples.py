import csv
import io
import json
from collections import Counter
from contextlib import nullcontext

import dspy
import pytest
from datasets import Dataset
from hypothesis import assume, given
from hypothesis import strategies as st
from openpyxl import Workbook

from dspy_thoughts import Direct, TreeOfThoughts, read_examples
from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.data.examples import examples_for, problem_id, to_examples
from dspy_thoughts.data.splits import split
from dspy_thoughts.tasks import Game24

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
        ("exponent.csv", CLEAN.replace("7,7", "7,7.00E+00")),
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


def workbook(path, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_parquet_xlsx_and_datasets_give_them_too(tmp_path):
    Dataset.from_list(ROWS).to_parquet(tmp_path / "rows.parquet")
    table = [["Exported", "today"], [], ["Question", "Answer"], *(list(row.values()) for row in ROWS), [None, None]]
    sheet = workbook(tmp_path / "rows.xlsx", notes=[["Read me"]], data=table)
    found = [read_examples(path, TASK) for path in (tmp_path / "rows.parquet", sheet)]
    assert [[e.toDict() for e in each] for each in (*found, to_examples(Dataset.from_list(ROWS), TASK))] == [ROWS] * 3
    with pytest.raises(ValueError, match="sheets 'a', 'b' could each be the data"):
        read_examples(workbook(sheet, a=table, b=table), TASK)


def test_a_column_can_be_mapped_to_a_field(tmp_path):
    (path := tmp_path / "a.csv").write_text("Prompt,answer,Right answer\nWhy?,wrong,1\n")
    [example] = read_examples(path, "question -> answer: int", columns={"question": "prompt", "answer": "Right answer"})
    assert example.toDict() == {"question": "Why?", "answer": 1}


@pytest.mark.parametrize(
    ("kind", "separator", "cells", "numbers"),
    [
        ("float", ";", ["3,5", "1.200,5", "1,250"], [3.5, 1200.5, 1.25]),
        ("float", ";", ["3.5", "1.250"], [3.5, 1.25]),
        ("float", ",", ["1.250", "0.125", "1e3"], [1.25, 0.125, 1000]),
        ("float", ",", ["1,200", "2.5"], [1200, 2.5]),
        ("int", ",", ["1,200", "-3", "4.0", "1 000"], [1200, -3, 4, 1000]),
        ("float", ",", ["1,200"], "row 2: 'answer' is '1,200', which may be 1200 or 1.200"),
        ("float", ";", ["1.200"], "may be 1.200 or 1200"),
        ("int", ";", ["7", "1.000"], "row 3: 'answer' is '1.000', which may be"),
        ("float", ",", ["nan"], "must be float"),
    ],
)
def test_a_decimal_mark_is_taken_from_its_column_and_never_guessed(tmp_path, kind, separator, cells, numbers):
    lines = [f"question{separator}answer", *(f'{n}{separator}"{cell}"' for n, cell in enumerate(cells))]
    (path := tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=numbers) if isinstance(numbers, str) else nullcontext():
        assert [example.answer for example in read_examples(path, f"question -> answer: {kind}")] == numbers


@given(
    st.lists(st.tuples(st.text('ab,;\t"\n 0é', min_size=1).map("x{}x".format), st.integers()), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "\ufeff", "A title\n\n"]),
)
def test_any_table_that_is_written_reads_back(tmp_path_factory, rows, separator, top):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("question", "answer"), *rows])
    lines = text.getvalue().splitlines()
    is_also_unquoted_tsv = separator == "\t" and all(line.count("\t") == 1 for line in lines if line.strip())
    assume(len(lines) == len(rows) + 1 or not is_also_unquoted_tsv)  # That one is refused as ambiguous.
    found = read(tmp_path_factory.getbasetemp() / "any.csv", top + text.getvalue())
    assert [tuple(row.values()) for row in found] == rows


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([",.", ".,", " ,"]))
def test_any_amount_reads_back_in_either_style(amount, marks):
    assert FieldType(float).read(f"{amount:,}".translate(str.maketrans(",.", marks)), "x") == float(amount)


@given(st.text('ab,;"\n{}[]:1', max_size=30), st.sampled_from([".csv", ".json", ".jsonl", ".xlsx", ".parquet"]))
def test_any_text_is_read_or_refused_with_the_files_name(tmp_path_factory, text, suffix):
    try:
        assert read(tmp_path_factory.getbasetemp() / f"any{suffix}", text)
    except ValueError as error:
        assert f"any{suffix}" in str(error)


def test_what_is_past_a_limit_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("w") as file:
        file.truncate(600_000_000)
    with pytest.raises(ValueError, match="holds 600 MB, and the limit is 500"):
        read_examples(tmp_path / "huge.csv", TASK)
    for depth in (100, 100_000):
        with pytest.raises(ValueError, match=r"line 1.* nested more than 64 deep"):
            read(tmp_path / "deep.jsonl", '{"question": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(ValueError, match="longer than the limit of 4,000,000"):
        Direct("question -> answer")(question="?" * 4_000_001)
    with pytest.raises(ValueError, match="branching=1001"):
        TreeOfThoughts("question -> answer", branching=1001)
    monkeypatch.setattr("dspy_thoughts.search.record.MAX_THOUGHTS", 50)
    with pytest.raises(ValueError, match="limit of 50 thoughts"):
        TreeOfThoughts(Game24(), use_moves=True, beam_width=None)(numbers="1 1 1 13 13")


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
        ("a.csv", 'question,answer\n"Why?,1\nHow?,2\n', "row 2 has a quote that is not closed"),
        ("a.csv", "question,answer\nWhy?,1\nTotal,1\n", "row 3 is the last, and begins with 'Total'"),
        ("a.csv", "question,answer,Answer\nWhy?,1,2\n", "two columns are named 'answer'"),
        ("a.xlsx", "words", "no Excel workbook"),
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


def test_problems_that_differ_in_case_or_spacing_share_a_split():
    found = split(examples(text for n in range(40) for text in (f"What is {n}?", f"what  is\n{n}?")))
    assert all(found) and all(set(Counter(e.question.split()[-1] for e in part).values()) == {2} for part in found)


def test_too_few_rows_get_told_how_many_are_needed():
    with pytest.raises(ValueError, match="about 30 rows, or 6 with a split column"):
        split(examples(range(4))).check_size()


def test_working_that_ends_in_its_answer_is_read_as_that_number():
    rows = [
        {"question": "a", "answer": "9 * 2 = <<9*2=18>>18\n#### 18"},
        {"question": "b", "answer": "So.\r\n#### 2,000"},
    ]
    assert [example.answer for example in to_examples(rows, TASK)] == [18, 2000]


def test_a_wrapper_has_the_inputs_of_its_predictor():
    wrapper = dspy.BestOfN(dspy.Predict("question -> answer"), N=2, reward_fn=lambda *_: 1, threshold=1)
    assert examples_for(wrapper, ROWS)[0].inputs().toDict() == {"question": "007"}
