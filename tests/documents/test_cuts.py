import csv
import io
import re
import textwrap
from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.tables import find_tables

SIZES = range(200, 900, 37)
NAMES = ["Okafor", "Li", "Fernandez", "Berg", "Nakamura"]
rng = Random(0)
PROSE = " ".join(
    f"Dr. {rng.choice(NAMES)} of Acme Inc. paid {n},500 dollars to Prof. Ray last week." for n in range(1, 41)
)
PAYMENT = r"Dr\.\s+\w+\s+of\s+Acme\s+Inc\.\s+paid\s+\S+\s+dollars\s+to\s+Prof\.\s+Ray"
ROWS = [[rng.choice(NAMES), str(rng.randrange(2000)), rng.choice(["late", "paid"])] for _ in range(120)]
HEADER = ["tenant", "amount", "status"]


def lines(rows, delimiter=","):
    return "\n".join(map(delimiter.join, rows))


LAYOUTS = {
    "one line": (PROSE, PAYMENT),
    "wrapped": (textwrap.fill(PROSE, 72), PAYMENT),
    "narrow": (textwrap.fill(PROSE, 30), PAYMENT),
    "double-spaced": (textwrap.fill(PROSE, 50).replace("\n", "\n\n").replace("Prof.\n\n", "Prof. "), PAYMENT),
    "windows": (textwrap.fill(PROSE, 72).replace("\n", "\r\n"), PAYMENT),
    "pages": ("\f".join(textwrap.fill(page, 60) + "\n" for page in textwrap.wrap(PROSE, 250)), PAYMENT),
    "page numbers": (re.sub(r"(?<=paid)\s", "\n7\n", textwrap.fill(PROSE, 72)), r"Dr\.[^$]+?Ray"),
    "labels": ("".join(f"Deposit:\n\n${n}00\n\n" for n in range(150)), r"Deposit:\s+\$\d+"),
    "labels with no colon": ("".join(f"Deposit\n${n}00\n" for n in range(150)), r"Deposit\s+\$\d+"),
    "log": ("".join(f"10:{n:02} ERROR The disk failed. Retry on h{n}\n" for n in range(60)), r"ERROR.*on h\d+"),
    "lowercase log": ("".join(f"level=error host=h{n} code={n}\n" for n in range(90)), r"error host=\w+ code=\d+"),
    "list": (lines(ROWS, " "), r"\w+ \d+ late"),
    "headings": ("".join(f"## Flat {n}\n\nThe rent is {n}00 dollars.\n\n" for n in range(60)), r"Flat \d+\s+The rent"),
    "chinese": ("".join(f"第{n}号仓库位于成都市。" for n in range(200)), r"第\d+号仓库位于成都"),
    "csv with no header": (lines(ROWS), r"\w+,\d+,\w+"),
    "csv of words": (lines([row[0], row[2]] for row in ROWS), r"\w+,(?:late|paid)"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_fact_is_read_whole_and_counted_once(layout):
    text, fact = LAYOUTS[layout]
    document, facts = Document(text), re.findall(fact, text)
    for size in SIZES:
        chunks = document.cut(size)
        assert [found for chunk in chunks for found in re.findall(fact, chunk.value)] == facts != []
        assert len(chunks) > 1 and not any(chunk.before or chunk.after for chunk in chunks)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"abZ1 é.,:\t\n\f", "a,1\n" * 5, "k,v\n", '"']), max_size=400), st.integers(1, 90))
def test_chunks_own_all_of_a_text_once_and_keep_to_their_size(pieces, size):
    text = "".join(pieces)
    chunks = Document(text).cut(size)
    assert all(chunk.value.endswith(text[chunk.start : chunk.end]) and len(chunk.value) <= size for chunk in chunks)
    assert "".join("".join(text[chunk.start : chunk.end] for chunk in chunks).split()) == "".join(text.split())


def test_a_cut_within_a_sentence_is_flagged_and_has_context():
    text = "It opens here. The tenant shall pay " + "and pay " * 30 + "the Deposit: 500 in full. It closes here."
    chunks = Document(text).cut(150)
    assert [bool(chunk.before or chunk.after) for chunk in chunks] == [False, True, True, False]
    assert text[chunks[1].end :].startswith(chunks[1].after) and chunks[1].after
    assert text[: chunks[2].start].endswith(chunks[2].before) and chunks[2].before


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
def test_every_chunk_of_a_table_has_its_header(delimiter):
    rows = [
        [f'{name} said "hi"{delimiter}\nthen left' if n % 9 == 0 else name, *rest]
        for n, (name, *rest) in enumerate(ROWS)
    ]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([HEADER, *rows])
    document = Document(file.getvalue())
    for size in SIZES:
        chunks = [piece for chunk in document.cut(2 * size) for piece in document.cut(size, within=chunk)]
        tables = [list(csv.reader(io.StringIO(chunk.value), delimiter=delimiter)) for chunk in chunks]
        assert all(table[0] == HEADER for table in tables)
        assert [row for table in tables for row in table[1:]] == rows


def test_a_markdown_table_keeps_its_header_and_the_prose_after_it_has_none():
    header = "| tenant | 2024 | status |\n|---|---|---|\n"
    chunks = Document(
        f"Rents follow.\n\n{header}" + "".join(f"| {' | '.join(r)} |\n" for r in ROWS) + f"\n{PROSE}"
    ).cut(400)
    assert all((header in chunk.value) == bool(re.search(r"\| (late|paid)", chunk.value)) for chunk in chunks)


def test_wrapped_lines_that_end_in_commas_are_no_table():
    assert find_tables("the rent, the tax and the fee of 1,200,\n" * 30) == []


def test_a_first_row_that_may_be_data_is_only_context():
    chunks = Document("tenant,status\n" + LAYOUTS["csv of words"][0]).cut(200)
    assert {chunk.first_row for chunk in chunks[1:]} == {"tenant,status"}
    assert sum(chunk.value.count("tenant") for chunk in chunks) == 1


@pytest.mark.parametrize("container", [list, tuple, np.array, lambda items: pd.Series(items, index=[7, 3, 5])])
def test_a_list_is_cut_item_by_item(container):
    chunks = Document(container(["a", "b", "c"])).cut()
    assert [chunk[:3] for chunk in chunks] == [(["a"], 0, 1), (["b"], 1, 2), (["c"], 2, 3)]
    assert type(chunks[0].value[0]) is str


def test_a_long_list_is_packed_and_an_empty_one_has_no_chunks():
    packed = Document([{"n": n} for n in range(5000)]).cut()
    assert len(packed) == 100 and [item["n"] for chunk in packed for item in chunk.value] == list(range(5000))
    assert Document([]).cut() == Document(" \n").cut() == []


def test_spans_lead_back_to_the_whole_input():
    for document in Document(lines([HEADER, *ROWS, ["Zed", "1", "x"]])), Document(["a", PROSE + " Zed left.", "b"]):
        [span] = [span for chunk in document.cut(300) for span in document.find_all("zed", chunk)]
        assert document.quote(span) == "Zed" and span.start > 1000
        assert sum(map(document.share, document.cut(300))) == pytest.approx(1, abs=0.02)
