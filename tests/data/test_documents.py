"""Folders of documents, columns that name them, and nested columns. The documents are made here."""

import json
import sys
import unicodedata
import zipfile

import pytest
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app
from dspy_thoughts.data.document_text import read_document
from dspy_thoughts.data.examples import InputReader
from dspy_thoughts.data.files import read_rows
from fakes.scripted import build

pytest.importorskip("pypdfium2")
TENANT = "contract -> tenant"
SCAN = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q "
RENTS = "| Unit | Year | Rent |\n| --- | --- | --- |\n| A | 2031 | 900 |\n| A | 2032 | 950 |"


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def words(*lines):
    return "BT /F 12 Tf 14 TL 72 700 Td " + " T* ".join(f"({line}) Tj" for line in lines) + " ET"


def pdf(*pages, field=None):
    """Return a PDF with these content streams, and with a filled-in form field if one is given."""
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    form = f"/AcroForm << /Fields [3 0 R] /DR {font} >>" if field else ""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {form} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 612 792] >>",
        f"<< /Type /Annot /Subtype /Widget /FT /Tx /T (a) /V ({field}) /DA (/F 12 Tf) /Rect [200 690 400 715] /F 4 >>",
    ]
    for n, content in enumerate(pages):
        notes = "/Annots [3 0 R]" if field else ""
        objects.append(f"<< /Type /Page /Parent 2 0 R /Resources {font} /Contents {5 + 2 * n} 0 R {notes} >>")
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
    body = "".join(f"{n} 0 obj\n{own}\nendobj\n" for n, own in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n"


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def docx(path, body, header=""):
    space = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("word/document.xml", f"<w:document {space}><w:body>{body}</w:body></w:document>")
        archive.writestr("word/header1.xml", f"<w:hdr {space}><w:p>{run(header)}</w:p></w:hdr>")
    return path


def reader_of_tenants():
    return build(dt.Direct, TENANT, lambda call: "Ana" if "Ana" in call.text else "Bo")


def test_a_folder_of_17_contracts_is_17_rows(tmp_path):
    texts = {f"{n:02}.txt": f"Lease {n}\n" + "\nA clause." * 58 for n in range(17)}
    for name, text in [*texts.items(), (".DS_Store", "?"), ("~$00.docx", "?"), ("gold.csv", "file,tenant\n")]:
        written(tmp_path / "in" / name, text)
    assert {one.file: one.contract for one in dt.read_examples(tmp_path / "in", TENANT)} == texts
    summary = dt.run_batch(reader_of_tenants(), tmp_path / "in", out := tmp_path / "out.xlsx")
    assert (summary.rows, summary.sent_calls) == (17, 17)
    assert [(row["file"], "contract" in row) for row in read_rows(out)] == [(name, False) for name in texts]


def test_each_format_gives_its_text_and_other_files_are_named(tmp_path):
    written(tmp_path / "a.TXT", "\ufeffLet to\r\nAna")
    written(tmp_path / "b.md", "# Let to Ana")
    written(tmp_path / "c.html", "<title>x</title><style>p {}</style><p>Let <b>to</b> A<i>na</i><script>x</script>")
    docx(tmp_path / "d.docx", f"<w:p>{run('Let to Ana')}</w:p>")
    written(tmp_path / "old/e.pdf", pdf(words("Let to Ana")))
    written(tmp_path / "f.doc", "?")
    with pytest.warns(UserWarning, match=r"leaving out 1 of its files, such as f\.doc"):
        examples = dt.read_examples(tmp_path, TENANT)
    assert [(one.file, one.contract) for one in examples] == [
        ("a.TXT", "Let to\nAna"),
        ("b.md", "# Let to Ana"),
        ("c.html", "Let to Ana"),
        ("d.docx", "Let to Ana"),
        ("old/e.pdf", "Let to Ana\f"),
    ]


def test_each_page_of_a_pdf_ends_in_a_form_feed_even_a_blank_one(tmp_path):
    [example] = dt.read_examples(written(tmp_path / "a.pdf", pdf("", words("a sub-", "lease"), words("end"))), TENANT)
    assert example.contract == "\fa sub-\nlease\fend\f" and type(example.contract) is str


def test_a_filled_in_form_field_is_read(tmp_path):
    text = read_document(written(tmp_path / "a.pdf", pdf(words("Tenant:"), field="Ana Diaz")))
    assert text.split() == ["Tenant:", "Ana", "Diaz"]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ('<meta charset="iso-8859-1">“José”'.encode("cp1252"), "“José”"),
        ("<p>José 成都".encode("utf-16"), "José 成都"),
        ("<center>10</center><footer>20<pre>3  0</pre></footer>", "10\n\n20\n\n3  0"),
        ("$900<sup>2</sup><span style='display: none'>7</span>", "$900^2"),
        ("Tenant: <input value=Ana><input type=checkbox checked>Pets", "Tenant: Ana [x] Pets"),
    ],
)
def test_a_web_page_reads_as_a_browser_shows_it(tmp_path, page, text):
    assert read_document(written(tmp_path / "a.html", page)) == text


def test_a_tables_values_stay_under_their_header(tmp_path):
    table = "<tr><td>Unit<td>Year<td>Rent<tr><td rowspan=2>A<td>2031<td><p>9<b>00</b><tr><td>2032<td>950"
    page = f"<table><tr><td>Rents<table><caption>By year</caption>{table}</table></table>"
    assert read_document(written(tmp_path / "a.html", page)) == f"Rents\n\nBy year\n\n{RENTS}"

    def row(merge, *cells):
        first, *rest = (f"<w:p>{run(cell)}</w:p></w:tc>" for cell in cells)
        return f"<w:tr><w:tc><w:tcPr>{merge}</w:tcPr>{'<w:tc>'.join([first, *rest])}</w:tr>"

    rows = row("", "Unit", "Year", "Rent") + row('<w:vMerge w:val="restart"/>', "A", 2031, 900)
    assert (
        read_document(docx(tmp_path / "a.docx", f"<w:tbl>{rows}{row('<w:vMerge/>', '', 2032, 950)}</w:tbl>")) == RENTS
    )


def test_a_word_document_is_read_with_its_changes_accepted_and_its_page_header(tmp_path):
    changed = f"<w:del><w:r><w:delText>Bo</w:delText></w:r></w:del><w:ins>{run('Ana')}</w:ins>"
    body = f"<w:p>{run('Let to ')}{changed}<w:sdt><w:sdtContent>{run(' Diaz')}</w:sdtContent></w:sdt></w:p>"
    assert read_document(docx(tmp_path / "a.docx", body, "Lettings &amp; Co")) == "Let to Ana Diaz\n\nLettings & Co"


def test_a_document_that_cannot_be_read_has_its_reason_and_is_not_sent(tmp_path):
    bad = {
        "scan.pdf": (pdf(SCAN, SCAN), "has scanned pages (2 of 2"),
        "stamped.pdf": (pdf(SCAN + words("Page 1")), "has scanned pages (1 of 1"),
        "partly.pdf": (pdf(words("Lease"), SCAN, words("End")), "has scanned pages (1 of 3, first page 2"),
        "broken.pdf": (pdf(words("Lease"))[:60], "is damaged"),
        "broken.docx": ("words", "is damaged"),
        "empty.txt": ("\n", "holds no text"),
        "latin.txt": ("José".encode("cp1252"), "is not UTF-8"),
        "latin.html": ("<p>José".encode("cp1252"), "is not UTF-8"),
        "wide.txt": ("Lease".encode("utf-16-le"), "has garbled text"),
        "long.txt": ("x" * 4_000_001, "is longer than the limit"),
    }
    for name, (content, _) in bad.items():
        written(tmp_path / "in" / name, content)
    written(tmp_path / "in/good.pdf", pdf(SCAN + words("Cover"), words("Let to Ana")))
    dt.run_batch(program := reader_of_tenants(), tmp_path / "in", out := tmp_path / "out.jsonl")
    rows = {row["file"]: row for row in read_rows(out)}
    assert rows.pop("good.pdf")["tenant"] == "Ana" and len(program.lm.engine.calls) == 1
    assert [name for name, (_, reason) in bad.items() if f"{name} {reason}" not in rows[name]["error"]] == []
    with pytest.raises(ValueError, match=r"broken\.docx is damaged"):
        dt.read_examples(tmp_path / "in", TENANT)


def test_a_changed_document_is_answered_again(tmp_path):
    for name in "ab":
        written(tmp_path / f"in/{name}.txt", f"Flat {name} is let to Ana")
    dt.run_batch(program := reader_of_tenants(), tmp_path / "in", out := tmp_path / "out.csv")
    written(tmp_path / "in/b.txt", "Flat b is let to Bo")
    assert dt.run_batch(program, tmp_path / "in", out).sent_calls == 1
    assert [row["tenant"] for row in read_rows(out)] == ["Ana", "Bo"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ImportError, match=r"\[documents\] extra"):
        dt.run_batch(reader_of_tenants(), written(tmp_path / "a.pdf", pdf("")), tmp_path / "out.csv")


@pytest.mark.parametrize(
    ("files", "texts"),
    [
        ({"train.txt": "a\nb\n", "test.txt": "c\n", "README.md": "About"}, ["a", "b", "c"]),
        ({"train.csv": "text\na\n", "LICENSE.txt": "Free", "NOTES.md": "None"}, ["a"]),
        ({"rows.csv": "text\na\n", "README.md": "About"}, ["a"]),
        ({"training agreement.txt": "a\nb", "test.txt": "c\nd"}, ["c\nd", "a\nb"]),
    ],
)
def test_a_folder_of_data_files_is_told_from_one_of_documents(tmp_path, monkeypatch, files, texts):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    for name, text in files.items():
        written(tmp_path / "in" / name, text)
    assert [one.text for one in dt.read_examples(tmp_path / "in", "text -> label")] == texts


def test_subfolders_named_after_splits_are_those(tmp_path):
    for split in ("test", "train"):
        written(tmp_path / split / "a.txt", split)
    assert [one.get("split") for one in dt.read_examples(tmp_path, TENANT)] == ["test", None]
    with pytest.raises(ValueError, match="gives one text input, and the inputs are question, contract"):
        dt.read_examples(tmp_path, "question, contract -> answer")


@pytest.fixture
def contracts(tmp_path):
    written(tmp_path / "contracts/a.txt", "Let to Ana")
    written(tmp_path / "contracts" / unicodedata.normalize("NFD", "é b.txt"), "Let to Bo")
    return tmp_path / "contracts"


@pytest.mark.parametrize(
    ("header", "prefix", "columns"),
    [("contract", "contracts/", {}), ("File", "contracts\\", {}), ("Name", "", {"contract": "name"})],
)
def test_gold_values_come_from_a_table_that_names_the_files(contracts, header, prefix, columns):
    gold = written(contracts.with_name("gold.csv"), f"Leases\n{header},tenant\n{prefix}a.txt,Ana\n{prefix}é b.txt,Bo\n")
    examples = dt.read_examples(gold, TENANT, columns=columns, files="contract" if prefix else {"contract": contracts})
    assert [one.toDict() for one in examples] == [
        {"file": f"{prefix}a.txt", "contract": "Let to Ana", "tenant": "Ana"},
        {"file": f"{prefix}é b.txt", "contract": "Let to Bo", "tenant": "Bo"},
    ]


@pytest.mark.parametrize(
    "table", ["contract\ncontracts/a.txt\n", "file\na.txt\n", "contract\nFlat 1.pdf\nFlat 2.PDF\nFlat 3.docx\n"]
)
def test_a_column_of_paths_that_is_not_declared_names_the_option(contracts, table):
    data, program = written(contracts.with_name("in.csv"), table), reader_of_tenants()
    with pytest.raises(ValueError, match="files= or --files contract=FOLDER"):
        dt.read_examples(data, TENANT)
    with pytest.raises(ValueError, match="files= or --files contract=FOLDER"):
        dt.run_batch(program, data, data.with_name("out.csv"))
    assert not program.lm.engine.calls


@pytest.mark.parametrize(
    ("cell", "files"), [("a.txt", {"contract": None}), ("What is in a.txt", None), ("https://example.com/a.pdf", None)]
)
def test_text_that_ends_like_a_file_can_stay_text(contracts, cell, files):
    data = written(contracts / "in.csv", f"contract\n{cell}\n")
    assert dt.read_examples(data, TENANT, files=files)[0].contract == cell


def test_a_table_cannot_name_a_file_outside_its_folder(contracts):
    private = written(contracts.with_name("private.txt"), "Private")
    data = written(contracts / "in.csv", f"contract\n../private.txt\n{private}\nlost.txt\n{contracts / 'a.txt'}\n")
    dt.run_batch(program := reader_of_tenants(), data, out := private.with_name("out.csv"), files="contract")
    causes = ["is outside", "is outside", "there is no file 'lost.txt'", ""]
    assert all(cause in row["error"] for cause, row in zip(causes, read_rows(out), strict=True))
    assert ["Let to Ana" in call.text for call in program.lm.engine.calls] == [True]


def test_a_served_request_that_names_a_file_is_not_read(contracts):
    request = {"contract": str(contracts / "a.txt"), "file": str(contracts / "a.txt")}
    assert InputReader(reader_of_tenants().task, {}).read(request) == {"contract": request["contract"]}


def test_the_commands_take_the_option(contracts, monkeypatch):
    lm = reader_of_tenants().lm
    monkeypatch.setattr(resolve, "make_lm", lambda *_: lm)
    gold = written(contracts / "gold.csv", "file,tenant\na.txt,Ana\né b.txt,Bo\n")
    line = [TENANT, "--data", str(gold), "--method", "direct", "--model", "reader", "--set", "adapter=compact"]
    out = contracts.with_name("out.csv")
    CliRunner().invoke(app, ["run", *line, "--files", "contract", "--out", str(out)], catch_exceptions=False)
    assert [row["predicted_tenant"] for row in read_rows(out)] == ["Ana", "Bo"]
    scored = CliRunner().invoke(app, ["eval", *line, "--files", f"contract={contracts}", "--json"])
    assert json.loads(scored.stdout)["score"]["mean"] == 1


@pytest.mark.parametrize(
    ("column", "gold"),
    [("answers.text", ["Oslo", "in Oslo"]), ("answers.text.0", "Oslo"), ("spans.text", ["Oslo"]), ("none.text", None)],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_a_path_leads_into_a_nested_column(tmp_path, column, gold, as_text):
    nested = {"answers": {"text": ["Oslo", "in Oslo"]}, "spans": [{"text": "Oslo"}], "none": {"text": []}}
    row = {"question": "Where?"} | {name: json.dumps(cell) if as_text else cell for name, cell in nested.items()}
    data, signature = written(tmp_path / "a.jsonl", json.dumps(row)), "question -> answer: str | None"
    assert dt.read_examples(data, signature, columns={"answer": column})[0].answer == gold
    with pytest.raises(ValueError, match=r"line 1: there is no 'txt' for the column 'answers\.txt', only 'text'"):
        dt.read_examples(data, signature, columns={"answer": "answers.txt"})


def test_nested_chat_turns_are_a_question_and_its_answer(tmp_path):
    turns = [{"role": "user", "content": "Let to Ana"}, {"role": "assistant", "content": "Gold"}]
    data = written(tmp_path / "a.jsonl", json.dumps({"custom_id": "1", "body": {"messages": turns}}))
    [example] = dt.read_examples(data, TENANT, columns=(columns := {"contract": "body.messages"}))
    assert (example.contract, example.tenant) == ("Let to Ana", "Gold")
    dt.run_batch(program := reader_of_tenants(), data, tmp_path / "out.jsonl", columns=columns)
    assert ["Gold" in call.text for call in program.lm.engine.calls] == [False]


def test_the_public_contracts_are_read_page_by_page(public_data):
    from pypdfium2 import PdfDocument

    examples = dt.read_examples(folder := public_data / "nda/documents", TENANT)
    assert len(examples) == 12 and all("onfidential" in one.contract for one in examples)
    assert [one.contract.count("\f") for one in examples] == [len(PdfDocument(folder / one.file)) for one in examples]
