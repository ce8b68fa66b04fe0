"""From documents to a sheet in which each value has its quotation. The models are scripted."""

import json
import re

import dspy
import openpyxl
import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli.app import app
from fakes.scripted import build
from fakes.server import Server

FILLER = "Nothing is agreed here. " * 30


class Lease(BaseModel):
    law: str | None
    rent: int | None
    tenants: set[str]


class ReadLease(dspy.Signature):
    contract: str = dspy.InputField()
    lease: Lease = dspy.OutputField()


def reads_leases(call):
    if call.role == "aggregator":
        return json.dumps({"law": "Ohio"})
    law, tenants = re.findall(r"laws of (\w+)", call.text), re.findall(r"Tenant (\w+)", call.text)
    return json.dumps({"law": law[0] if law else None, "rent": None, "tenants": tenants + ["Nemo"] * ("Bo" in tenants)})


def rows_of(path):
    header, *rows = openpyxl.load_workbook(path).active
    return [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows]


def test_each_value_has_its_passage_and_page_and_one_that_is_not_found_is_marked(tmp_path):
    (folder := tmp_path / "leases").mkdir()
    pages = [f"{FILLER}Tenant Zoe signs. {FILLER}Tenant Al signs.", f"Under the laws of Ohio,\nas ever. {FILLER}"]
    (folder / "a.txt").write_text("\f".join([*pages, ""]))
    (folder / "b.txt").write_text("\f".join([*pages, "Tenant Bo signs.", ""]))
    program = build(dt.GraphOfThoughts, ReadLease, reads_leases, split="contract", chunk_size=1000)
    summary = dt.run_batch(program, folder, out := tmp_path / "out.xlsx")
    first, second = rows_of(out)
    assert first["lease.law (quote)"].value.startswith("Under the laws of Ohio, as ever. Nothing")
    assert (first["lease.law (page)"].value, first["review"].value, first["lease.rent (quote)"].value) == (
        2,
        None,
        None,
    )

    tenants, quotes, numbers = (second[f"lease.tenants{end}"].value.split("\n") for end in ("", " (quote)", " (page)"))
    assert dict(zip(tenants, numbers, strict=True)) == {"Zoe": "1", "Al": "1", "Bo": "3", "Nemo": "(none)"}
    assert all(f"Tenant {name} signs." in quote for name, quote in zip(tenants, quotes, strict=True) if name != "Nemo")
    assert second["review"].value == f"lease.tenants (item {tenants.index('Nemo') + 1})"
    assert second["lease.tenants"].fill.fill_type and not second["lease.law"].fill.fill_type
    assert "1 are marked for review, in 1 cells: not whole, or not found in the input" in str(summary)

    with pytest.warns(UserWarning, match="leaving out 1 marked"):
        whole, partial = dt.read_examples(out, ReadLease, files={"contract": folder})
    assert whole.lease == Lease(law="Ohio", rent=None, tenants={"Zoe", "Al"}) and "Ohio" in whole.contract
    assert "lease" not in partial and (partial["lease.law"], partial.unchecked) == ("Ohio", ["lease.tenants"])


def test_a_tuned_split_marks_the_field_that_its_test_problems_show_to_be_unsafe(tmp_path):
    def row(number):
        """Where two chunks name a state, the first is no more likely to be right."""
        second = "Utah" if number % 2 else "Ohio"
        text = f"The laws of Ohio. Tenant Zoe{number} signs.\n\n{FILLER}\n\nThe laws of {second}. Tenant Al signs."
        return {"contract": text, "lease": Lease(law=second, rent=None, tenants={f"Zoe{number}", "Al"})}

    student = build(dt.GraphOfThoughts, ReadLease, reads_leases, split="contract", chunk_size=760)
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, ablations=False, space={"chunk_size": [760]})
    rows = [row(number) for number in range(44)]
    tuned = tuner.compile(student, trainset=rows[:2], valset=rows[2:4], testset=rows[4:])
    (data := tmp_path / "new.json").write_text(json.dumps([{"contract": row(n)["contract"]} for n in (50, 51)]))
    dt.run_batch(tuned, data, out := tmp_path / "out.xlsx", max_error=0.08)
    assert [row["review"].value for row in rows_of(out)] == [None, "lease.law"]


def test_a_held_out_test_counts_a_list_as_a_field_and_skips_what_is_always_marked():
    program = build(dt.GraphOfThoughts, ReadLease, reads_leases, split="contract")
    rows = [{"contract": f"Tenant Zoe, Tenant {name}.", "lease.law": None} for name in ("Al", "Bo")]
    examples = [dspy.Example(row).with_inputs("contract") for row in rows]
    found, made_up = (result.field_confidences.keys() for result in dt.evaluate(program, examples).results)
    assert "lease.tenants" in found and found - made_up == {"lease.tenants", "lease.tenants[1]"}


def reads_agreements(call):
    text = " ".join(call.text.split())
    states = re.findall(r"(?:State|Commonwealth) of ((?:New |North )?[A-Z][a-z]+)", text)
    parties = re.findall(r"(?:[A-Z][\w-]+ )*[A-Z][\w-]+,? (?:Inc\.|LLC|Corporation)", text)
    return f"Law: {states[0] if states else 'null'}\nParties: {json.dumps(list(dict.fromkeys(parties)))}"


def test_each_quotation_from_a_folder_of_pdfs_stands_on_the_page_that_is_named(public_data, tmp_path):
    pdfium, folder, out = pytest.importorskip("pypdfium2"), public_data / "nda/documents", tmp_path / "terms.xlsx"
    with Server(reads_agreements) as server:
        line = ["run", "contract -> law: str | None, parties: set[str]", "--data", str(folder), "--out", str(out)]
        line += ["--method", "graph", "--set", "split=contract", "--set", "adapter=compact"]
        result = CliRunner().invoke(app, [*line, "--model", "hosted_vllm/agreements", "--api-base", server.url])
    assert result.exit_code == 0, result.output
    rows, found = rows_of(out), []
    for row in rows:
        pdf = pdfium.PdfDocument(folder / row["file"].value)
        pages = [re.sub(r"\W", "", page.get_textpage().get_text_bounded()) for page in pdf]
        for field in (name for name in ("law", "parties") if row[name].value):
            lines = (str(row[field + end].value).split("\n") for end in ("", " (quote)", " (page)"))
            for value, quotes, numbers in zip(*lines, strict=True):
                for quote, number in zip(quotes.split(" | "), numbers.split(" | "), strict=True):
                    assert re.sub(r"\W", "", quote) in pages[int(number) - 1]
                    assert re.sub(r"\W", "", value.lower()) in re.sub(r"\W", "", quote.lower())
                    found.append((row["file"].value, int(number)))
    assert len(rows) == len({name for name, _ in found}) == 12 and len({number for _, number in found}) > 4
