"""A record's fields as columns, the marks on them, and the corrected sheet as training data."""

import csv
import json
from datetime import date

import dspy
import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import dspy_thoughts as dt
from dspy_thoughts.data.columns import columns_of
from dspy_thoughts.data.examples import to_examples
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.modules.targets import as_task
from dspy_thoughts.modules.tuning import HeldOutTest
from dspy_thoughts.records.fields import leaves, to_plain
from dspy_thoughts.search.record import FieldResult
from fakes.scripted import build


class Fee(BaseModel):
    name: str
    amount: float


class Terms(BaseModel, populate_by_name=True):
    law: str | None = Field(alias="Law")
    start: date | None
    parties: list[str]
    fees: list[Fee]


class Extract(dspy.Signature):
    text: str = dspy.InputField()
    terms: Terms = dspy.OutputField()


PARTIES = ["- Acme, Inc.", "two\nlines", "007"]
RECORDS = {
    "sure": Terms(law="=Ohio", start="2031-05-14", parties=PARTIES, fees=[Fee(name="rent", amount=-2.5)]),
    "unsure": Terms(law=None, start="2031-03-04", parties=["Ann", "Bo"], fees=[]),
    "partial": Terms(law="Utah", start=None, parties=[], fees=[]),
}
DOUBTFUL = ["terms.law", "terms.parties[1]"]
COLUMNS = ["terms.law", "terms.start", "terms.parties", "terms.fees"]


class Scripted(dt.Direct):
    """Has a confidence for each field, which is low for two of one record's."""

    def forward(self, text):
        pred = super().forward(text=text)
        for path, value in leaves(to_plain({"terms": pred.terms})) if pred.terms else ():
            is_doubtful = text == "unsure" and path.name in DOUBTFUL
            pred.search.fields[path.name] = FieldResult(value=value, confidence=0.5 if is_doubtful else 0.99)
        pred.search.complaint = "A part was left out." if text == "partial" else None
        return pred


@pytest.fixture
def run(tmp_path):
    def script(call):
        return RECORDS[call.field("Text")].model_dump_json() if call.field("Text") in RECORDS else "?"

    program = build(Scripted, Extract, script)
    fields = [[(0.99, True), (0.5, False)]] * 60
    program.tuning.test = HeldOutTest(program=str(identity_of(program)), results=[], fields=fields)

    def run(suffix, max_error=0.1, rows=None):
        rows = rows or [{"text": text} for text in [*RECORDS, "missing"]]
        (data := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return dt.run_batch(program, data, out := tmp_path / f"out{suffix}", max_error=max_error), out

    return run


def grid(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def edit(path, changes, drop=(), separator=","):
    """Set cells, by the row's number and the column, and save the sheet again."""
    header, *rows = grid(path)
    for (number, column), value in changes.items():
        rows[number][header.index(column)] = value
    rows = [[cell for name, cell in zip(header, row, strict=True) if name not in drop] for row in [header, *rows]]
    if path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            return csv.writer(file, delimiter=separator).writerows(rows)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
        for cell in book.active[book.active.max_row]:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    return book.save(path)


def gold(path, **options):
    examples = dt.read_examples(path, Extract, **options)
    return {own.text: {name: own[name] for name in own.labels() if "terms" in name} for own in examples}


def test_fields_become_columns_and_the_doubtful_cells_are_coloured(run):
    summary, out = run(".xlsx")
    header, *rows = openpyxl.load_workbook(out).active
    names = [cell.value for cell in header]
    assert names[:6] == ["text", *COLUMNS, "answer_status"] and names[-3:] == ["review", "checked", "error"]
    assert [cell.value for cell in rows[0][1:5]] == [
        "=Ohio",
        "2031-05-14",
        '- Acme, Inc.\n"two\\nlines"\n007',
        '{"name": "rent", "amount": -2.5}',
    ]
    coloured = [[name for name, cell in zip(COLUMNS, row[1:], strict=False) if cell.fill.fill_type] for row in rows]
    assert coloured == [[], ["terms.law", "terms.parties"], COLUMNS, COLUMNS]
    marks = [(row[-3].value, row[-2].value) for row in rows[:2]]
    assert marks == [(None, None), ("terms.law; terms.parties (item 2)", "no")]
    assert (summary.to_review, summary.cells_to_review, summary.threshold) == (3, 10, 0.99)


def test_parquet_keeps_an_output_whole_and_names_the_marked_fields(run):
    rows = pq.read_table(run(".parquet")[1]).to_pylist()
    assert rows[0]["terms"]["parties"] == PARTIES and rows[1]["fields"][0]["confidence"] == 0.5
    assert [row["review"] for row in rows] == [[], DOUBTFUL, COLUMNS, COLUMNS]


@pytest.mark.parametrize("suffix", [".xlsx", ".csv", ".jsonl", ".parquet"])
def test_a_marked_cell_that_no_one_checked_is_no_gold_value_and_no_gold_blank(run, suffix):
    with pytest.warns(UserWarning, match="leaving out 10 marked cells"):
        assert gold(run(suffix)[1]) == {
            "sure": {"terms": RECORDS["sure"]},
            "unsure": {"terms.start": date(2031, 3, 4), "terms.fees": []},
        }


@pytest.mark.filterwarnings("ignore:.*leaving out")
@pytest.mark.parametrize("suffix", [".xlsx", ".csv"])
def test_a_reviewer_checks_a_row_or_some_of_its_fields(run, suffix):
    changes = {(1, "terms.parties"): "Ann\nBob", (1, "checked"): "Yes ", (2, "terms.law"): "Iowa"}
    edit(out := run(suffix)[1], changes | {(2, "checked"): "terms.law, terms.start", (3, "checked"): "yes"})
    assert gold(out) == {
        "sure": {"terms": RECORDS["sure"]},
        "unsure": {"terms": RECORDS["unsure"].model_copy(update={"parties": ["Ann", "Bob"]})},
        "partial": {"terms.law": "Iowa", "terms.start": None},
    }
    edit(out, {(1, "checked"): "later"})
    with pytest.raises(ValueError, match="row 3: 'checked' is 'later', and must be yes, no, or some of"):
        gold(out)


@pytest.mark.filterwarnings("ignore:.*leaving out")
@pytest.mark.parametrize("drop", [["review"], ["checked"], ["answer_status"], ["answer_status", "checked", "cost"]])
def test_deleting_a_column_checks_nothing(run, drop):
    edit(out := run(".csv")[1], {}, drop)
    found = gold(out)
    assert found.keys() <= {"sure", "unsure"} and not {"terms", "terms.law"} & found.get("unsure", {}).keys()


@pytest.mark.filterwarnings("ignore:.*leaving out")
def test_dates_as_a_spreadsheet_saves_them_are_read_in_the_order_that_their_column_shows(run):
    out = run(".csv")[1]
    for sure, unsure in [("5/14/2031", "3/4/2031"), ("14/05/2031", "04/03/2031"), ("2031/5/14", "04.03.2031")]:
        edit(out, {(0, "terms.start"): sure, (1, "terms.start"): unsure})
        assert gold(out)["unsure"]["terms.start"] == date(2031, 3, 4)
    edit(out, {(1, "terms.start"): "3/4/2031"}, separator=";")
    with pytest.raises(ValueError, match=r"row 3: .* may be 2031-04-03 or 2031-03-04"):
        gold(out)


@pytest.mark.filterwarnings("ignore:.*leaving out")
def test_the_inputs_own_gold_and_its_own_review_column_stand_until_a_row_is_checked(run):
    rows = [{"text": text, "terms.law": "Maine", "review": "Fine!"} for text in RECORDS]
    edit(out := run(".xlsx", rows=rows)[1], {(2, "checked"): "yes"})
    assert gold(out) == {"sure": {"terms.law": "Maine"}, "unsure": {"terms.law": "Maine"}} | {
        "partial": {"terms": RECORDS["partial"]}
    }


def test_marked_rows_are_left_out_whole_unless_another_column_is_named_as_the_gold(tmp_path):
    lines = ["question,answer,right,answer_status,review,checked", "a,1,1,whole,FALSE,", "b,2,5,whole,TRUE,no"]
    (path := tmp_path / "out.csv").write_text("\n".join([*lines, "c,3,3,whole,TRUE,yes", "d,4,6,partial,,"]))
    with pytest.warns(UserWarning, match="leaving out 2"):
        assert [own.answer for own in dt.read_examples(path, "question -> answer: int")] == [1, 3]
    mapped = dt.read_examples(path, "question -> answer: int", columns={"answer": "right"})
    assert [own.answer for own in mapped] == [1, 5, 3, 6]


def test_a_table_of_ones_own_may_have_a_column_for_each_field(tmp_path):
    lines = ["text,State,Terms Start,terms.parties,terms.fees,review,checked", 'a,,2031-05-14,"[""Ann""]",,Good.,no']
    (path := tmp_path / "gold.csv").write_text("\n".join([*lines, "b,,,,,Bad.,yes"]))
    expected = {"a": {"terms": Terms(law=None, start="2031-05-14", parties=["Ann"], fees=[])}, "b": {}}
    assert gold(path, columns={"terms.law": "State"}) == expected
    with pytest.raises(ValueError, match="there is no column 'Law'"):
        gold(path, columns={"terms.law": "Law"})


AWKWARD = st.text() | st.sampled_from(["null", '"a"', "[1]", "12", "a\u2028b"])


@pytest.mark.parametrize(
    ("kind", "items"),
    [
        ("str", AWKWARD),
        ("str | None", AWKWARD | st.none()),
        ("int | str", AWKWARD | st.integers()),
        ("float", st.floats(allow_nan=False, allow_infinity=False)),
        ("list[int]", st.lists(st.integers())),
    ],
)
@given(data=st.data())
def test_any_list_is_read_back_from_its_cell(kind, items, data):
    task, value = as_task(f"text -> found: list[{kind}]"), data.draw(st.lists(items, max_size=4))
    [cell] = columns_of(dspy.Signature(f"text -> found: list[{kind}]"))[0].cells(value)
    [example] = to_examples([{"text": "a", "found": cell, "answer_status": "whole"}], task)
    assert example.found == value
