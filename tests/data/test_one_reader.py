"""A batch reads a file as `read_examples` does, and writes the cells that pass through as they came."""

import csv
import gzip
import json
import tracemalloc
from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest
from openpyxl import Workbook, load_workbook
from pyarrow import parquet

import dspy_thoughts as dt
from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.data.examples import InputReader
from dspy_thoughts.data.files import read_rows
from fakes.scripted import build

QUESTION = "question -> answer"


def written(path, text):
    path.write_bytes(text.encode())
    return path


def workbook(path, rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def entries(path, signature=QUESTION):
    return list(InputReader(dt.Direct(signature).task, {}).entries(path))


def answered(data, suffix):
    dt.run_batch(build(dt.Direct, QUESTION, lambda call: "yes"), data, out := data.with_name(f"out{suffix}"))
    return out


@pytest.mark.parametrize(
    ("name", "text", "prices"),
    [
        ("comma.csv", "id;price\na;2.500\nb;7,25\n", [2500, 7.25]),
        ("late.csv", "id;price\n" + "a;2.500\n" * 60 + "b;7,25\n", [2500] * 60 + [7.25]),
        ("pages.csv", "id,price\na,1\n,\nid,price\nb,2\n,\n", [1, 2]),
        ("lines.json", '{"price": 1}\r\n{"price": "2,5"}\r\n', [1, 2.5]),
    ],
    ids=["comma", "late", "pages", "lines"],
)
def test_a_batch_and_examples_read_the_same_values(tmp_path, name, text, prices):
    path, signature = written(tmp_path / name, text), "price: float -> answer"
    assert [example.price for example in dt.read_examples(path, signature)] == prices
    assert [entry.inputs["price"] for entry in entries(path, signature)] == prices


@pytest.mark.parametrize(
    ("last", "cause"),
    [("b;2.500", "may be 2.500 or 2500"), ("Total;9", "begins with 'Total'"), ("b;1;2", "more cells")],
)
def test_a_row_that_refuses_a_file_of_examples_fails_alone_in_a_batch(tmp_path, last, cause):
    path, signature = written(tmp_path / "a.csv", f"id;price\na;3\n{last}\n"), "price: float -> answer"
    with pytest.raises(ValueError, match=f"row 3.*{cause}"):
        dt.read_examples(path, signature)
    good, bad = entries(path, signature)
    assert good.inputs == {"price": 3} and cause in bad.error


@pytest.mark.parametrize("questions", [['"Open', "b", "c", 'say "hi" twice', "e", "f"], ["a", '"Yes," she said', '"f']])
@pytest.mark.parametrize("line", ["{0}\t{1}\n", "{1}\t{0}\n", "{0}\n"])
def test_a_tsv_cell_may_open_with_a_quote(tmp_path, questions, line):
    text = line.format("question", "id") + "".join(line.format(question, 7) for question in questions)
    path = written(tmp_path / "a.tsv", text)
    assert [example.question for example in dt.read_examples(path, QUESTION)] == questions
    assert [row["question"] for row in read_rows(answered(path, ".jsonl"))] == questions


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('1\t"Open\n2\tb\n3\tsize 5"\n', "row 2 has a cell that opens with a quote"),
        ('1\t"two\nlines"\n2\t"cut off\n', "row 3 has a quote that is not closed"),
    ],
)
def test_quotes_that_leave_the_rows_of_a_tsv_in_doubt_are_named(tmp_path, rows, cause):
    with pytest.raises(ValueError, match=cause):
        entries(written(tmp_path / "a.tsv", f"id\tquestion\n{rows}"))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx", ".parquet"])
def test_text_passes_through_as_it_came(tmp_path, suffix):
    notes = ["-7,000.25", "-$1 200", "+3.5%", "-", "  led ", "\ttab", "a\r\nb", "\uffff\x0c", "_x0041_ _x000C_", "#N/A"]
    with (data := tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", "note"), *(("Why?", note) for note in notes)])
    assert [entry.row["note"] for entry in entries(answered(data, suffix))] == notes


@pytest.mark.parametrize("note", ["-1+2", "+A1", "-$A$1", " =1", "\t@SUM(1)", "-2+cmd|' /C calc'!A0", "-E1"])
def test_text_that_a_spreadsheet_would_evaluate_is_quoted_in_csv(tmp_path, note):
    data = written(tmp_path / "in.jsonl", json.dumps({"question": "Why?", "note": note}))
    assert entries(answered(data, ".csv"))[0].row["note"] == f"'{note}"


def test_dates_and_times_pass_through_as_they_came(tmp_path):
    columns = {
        "stamp": [datetime(2031, 5, 1), datetime(2031, 5, 2, 9, 30)],
        "day": [date(2031, 5, 1), date(2031, 5, 2)],
        "due": [date(2031, 5, 1), 2031],
        "either": [date(2031, 5, 1), datetime(2031, 5, 2, 9, 30)],
        "took": [timedelta(hours=30), timedelta(minutes=5)],
        "mixed": [1.5, True],
    }
    data = workbook(tmp_path / "in.xlsx", [["question", *columns], *zip("ab", *columns.values(), strict=True)])
    rows = [entry.row for entry in entries(answered(data, ".xlsx"))]
    assert {name: [row[name] for row in rows] for name in columns} == columns
    as_text = {name: list(map(str, columns[name])) for name in ("due", "either", "mixed")}
    assert parquet.read_table(answered(data, ".parquet"), columns=list(columns)).to_pydict() == columns | as_text


@pytest.mark.parametrize("number", [2031, "47982.5", "20310514"])
def test_a_year_or_a_day_number_is_not_read_as_a_moment_in_1970(number):
    with pytest.raises(ValueError, match=f"is the number {number}"):
        FieldType(datetime).read(number, "due")


def test_what_a_sheet_cannot_hold_exactly_is_text(tmp_path):
    cells = {"id": 10**17 + 1, "born": date(1815, 12, 10), "at": datetime(2031, 5, 1, 0, 0, 0, 7), "top": float("inf")}
    parquet.write_table(pa.Table.from_pylist([cells | {"question": "Why?"}]), data := tmp_path / "in.parquet")
    _, row = load_workbook(answered(data, ".xlsx")).active.values
    assert list(row[:4]) == list(map(str, cells.values()))


def test_a_note_far_down_a_sheet_beside_the_table_is_kept(tmp_path):
    data = workbook(tmp_path / "in.xlsx", [["question", "id"], *[["Why?", 1]] * 50, ["How?", 2, "check"]])
    assert dt.read_examples(data, QUESTION)[-1].column_3 == entries(data)[-1].row["column_3"] == "check"


def test_a_cell_too_long_for_xlsx_is_refused_before_any_call(tmp_path):
    data = written(tmp_path / "in.csv", f"question,note\nWhy?,short\nHow?,{'x' * 40_000}\n")
    program = build(dt.Direct, QUESTION, lambda call: "yes")
    with pytest.raises(ValueError, match="'note' in row 3 has 40,000"):
        dt.run_batch(program, data, tmp_path / "out.xlsx")
    assert not program.lm.engine.calls


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".txt"])
def test_a_packed_line_of_600_mb_is_refused_without_being_held(tmp_path, suffix):
    (data := tmp_path / f"in{suffix}.gz").write_bytes(gzip.compress(b"x" * 1_000_000) * 600)
    program = build(dt.Direct, QUESTION, lambda call: "yes")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="line 1 is longer than the limit of 20,000,000"):
            dt.run_batch(program, data, tmp_path / "out.csv")
        assert tracemalloc.get_traced_memory()[1] < 200_000_000
    finally:
        tracemalloc.stop()
