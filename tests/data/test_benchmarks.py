"""Files in the layouts of public benchmarks and of the Hugging Face hub. The rows are made up."""

import gzip
import json
from functools import partial
from typing import Literal

import dspy
import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from openpyxl import Workbook
from openpyxl.styles import Font
from pyarrow import parquet

from dspy_thoughts import Direct, TreeOfThoughts, evaluate, exact_match, read_examples
from dspy_thoughts.cli.problems import problems
from dspy_thoughts.data.examples import examples_for, problem_id
from dspy_thoughts.data.given_states import read_states
from dspy_thoughts.data.splits import split
from fakes.scripted import build

SUM = "question -> answer: int"
ROWS = [{"question": "1 + 1", "answer": 2}, {"question": "2 + 2", "answer": 4}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def rows(path, signature=SUM, **options):
    return [example.toDict() for example in read_examples(path, signature, **options)]


def score(example, **outputs):
    return exact_match(example, dspy.Prediction(**outputs))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bbh.json", json.dumps({"canary": "...", "keywords": ["sums"], "examples": ROWS}, indent=2)),
        ("one_line.json", json.dumps({"test_cases": ROWS})),
        ("lines.json", LINES),
        ("packed.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
    ],
    ids=lambda value: value if "." in str(value)[-6:] else "",
)
def test_rows_are_found_under_one_key_in_lines_and_in_a_packed_file(tmp_path, name, content):
    assert rows(written(tmp_path / name, content)) == ROWS


def test_lists_named_after_splits_are_those_and_other_lists_are_ambiguous(tmp_path):
    path = written(tmp_path / "a.json", json.dumps({"train": ROWS[:1], "test": ROWS[1:]}))
    assert rows(path) == [ROWS[0], ROWS[1] | {"split": "test"}]
    with pytest.raises(ValueError, match="'easy', 'hard' could each be the data"):
        rows(written(path, json.dumps({"easy": ROWS, "hard": ROWS})))


@pytest.mark.parametrize(
    "text",
    [
        "What is 1 + 1?,2\nAnd 2 + 2?,4\n",
        "1 + 1,2\n",
        "7,7\n8,8\n",
        "Add one and one.;two\nMore.;four\n",
        "Capital of France,Paris\nOf Peru,Lima\n",
    ],
)
def test_a_table_with_no_header_is_told_so_and_read_by_position(tmp_path, text):
    path = written(tmp_path / "a.csv", text)
    with pytest.raises(ValueError, match=r"no header.*each input and output.*--column question=1"):
        rows(path, "question -> answer")
    found = rows(path, "question -> answer", columns={"question": 1, "answer": 2})
    assert [list(row.values()) for row in found] == [line.replace(";", ",").split(",") for line in text.splitlines()]


def test_maths_gold_is_the_box_in_its_solution(tmp_path):
    solution = "Half of the $12$ marbles are red, and $6$ of $12$ is\n\\[ \\frac{6}{12} = \\boxed{\\frac{1}{2}}. \\]"
    for part in ("train", "test"):
        row = {"problem": f"What share in {part}?", "level": "Level 1", "type": "Algebra", "solution": solution}
        written(tmp_path / "MATH" / part / "algebra" / "1.json", json.dumps(row, indent=4))
    train, test = read_examples(tmp_path / "MATH", "problem -> answer", columns={"answer": "solution"})
    assert (score(train, answer="0.5"), score(train, answer="12"), test.split) == (1, 0, "test")


@pytest.mark.parametrize("choices", ["choices", "choices: list[str]"])
def test_mmlus_gold_is_a_letter_that_its_options_text_also_matches(tmp_path, choices):
    data = Dataset.from_list(
        [{"question": "Which flies?", "choices": ["a cod", "an owl", "a pig", "an eel"], "answer": 1}]
    )
    data.cast_column("answer", ClassLabel(names=list("ABCD"))).to_parquet(path := tmp_path / "test.parquet")
    [example] = read_examples(path, f"question, {choices} -> answer")
    assert example.answer == "B" and "an owl" in example.choices
    assert [score(example, answer=answer) for answer in ("(B)", "an owl", "a pig", "A")] == [1, 1, 0, 0]


@pytest.mark.parametrize("context", [[["Åre", ["A town."]]], {"title": ["Åre"], "sentences": [["A town."]]}])
def test_hotpotqas_passages_are_text_in_a_text_field(tmp_path, context):
    row = {"_id": "5a", "question": "Is it a town?", "answer": "yes", "context": context, "supporting_facts": []}
    [example] = read_examples(written(tmp_path / "dev.json", json.dumps([row])), "context, question -> answer")
    assert json.loads(example.context) == context and "Åre" in example.context and score(example, answer="Yes.")


@pytest.mark.parametrize(
    ("choices", "gold", "reply"),
    [
        (["Rome", "Paris"], 1, "Paris"),
        (["4", "0"], 1, "B"),
        ([3, 2, 1], 1, "1"),
        (["E. coli", "B. cereus"], "A", "E. coli"),
        (["B. cereus", "Yeast"], "A", "B. cereus"),
    ],
)
def test_a_gold_index_or_letter_stands_for_its_option(choices, gold, reply):
    row = {"question": "Which?", "choices": choices, "answer": gold}
    assert score(examples_for(Direct("question, choices -> answer"), [row])[0], answer=reply) == 1


def test_text_files_in_a_folder_are_read_as_they_are_by_themselves(tmp_path):
    written(tmp_path / "codes/train.csv", "question,answer\na,007\nb,NA\n")
    written(tmp_path / "codes/test.csv", "question,answer\nc,1.10\n")
    assert [(row["answer"], row.get("split")) for row in rows(tmp_path / "codes", "question -> answer")] == [
        ("007", None),
        ("NA", None),
        ("1.10", "test"),
    ]


def test_code_keeps_its_indentation(tmp_path):
    row = {"prompt": '\ndef twice(n):\n    """Double it."""\n', "canonical_solution": "    return 2 * n\n"}
    assert rows(written(tmp_path / "code.jsonl", json.dumps(row)), "prompt -> canonical_solution") == [row]
    [example] = read_examples(tmp_path / "code.jsonl", "prompt -> canonical_solution")
    assert problem_id(example) == problem_id(dspy.Example(prompt=row["prompt"].strip()).with_inputs("prompt"))


def test_processbenchs_rows_are_labelled_states(tmp_path):
    traces = [
        {
            "id": f"made-{label}",
            "problem": f"Why {label}?",
            "steps": ["a", "b", "c"],
            "final_answer_correct": True,
            "label": label,
        }
        for label in (1, -1, 0)
    ]
    states = read_states(written(tmp_path / "a.json", json.dumps(traces)), TreeOfThoughts("question -> answer"))
    assert [state.label for state in states if state.role == "evaluator"] == [1, 0, 1, 1, 1, 0]


def test_the_public_files_load_as_they_stand(public_data):
    sums = read_examples(public_data / "gsm8k/test.jsonl", "question -> answer")
    assert len(sums) == 300 and all(score(one, answer=one.answer.rpartition("#### ")[2]) for one in sums)
    for path in (public_data / "bbh").glob("*.json"):
        found = read_examples(path, "input -> target")
        assert len(found) == 250 and all(score(one, target=one.target[1]) for one in found)
    functions = read_examples(public_data / "humaneval/HumanEval.jsonl", "prompt -> canonical_solution")
    assert len([compile(one.prompt + one.canonical_solution, "<row>", "exec") for one in functions]) == 100


@pytest.fixture(scope="module")
def reviews():
    def part(name, labels):
        data = Dataset.from_list([{"text": f"{name} {n}", "label": labels[n % len(labels)]} for n in range(30)])
        return data.cast_column("label", ClassLabel(names=["neg", "pos"]))

    return DatasetDict(train_sft=part("a", [0, 1]), test_sft=part("b", [1]), unsupervised=part("c", [-1]))


@pytest.fixture
def hub_copy(reviews, tmp_path, monkeypatch):
    """A repository as the hub lays it out: a card that names each configuration's files."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    files = "".join(f"  - split: {name}\n    path: plain/{name}-*\n" for name in reviews)
    card = written(tmp_path / "reviews/README.md", f"---\nconfigs:\n- config_name: plain\n  data_files:\n{files}---\n")
    for name, part in reviews.items():
        part.to_parquet(card.parent / f"plain/{name}-00000-of-00001.parquet")
    return card.parent


def test_hub_data_gives_class_names_no_gold_for_minus_one_and_no_test_row_to_train(reviews, hub_copy):
    reviews.save_to_disk(saved := hub_copy.with_name("saved"))
    sources = [read_examples(source, "text -> label") for source in (f"hf:{hub_copy}:plain", hub_copy, saved)]
    for examples in [*sources, examples_for(Direct("text -> label"), reviews)]:
        assert [example.get("label") for example in examples[::30]] == ["neg", "pos", None]
        assert [{example.text[0] for example in part} for part in split(examples)] == [{"a"}, {"a"}, {"b"}]


@pytest.mark.parametrize(("kind", "gold"), [(int, 1), (str, "pos"), (Literal["neg", "pos"], "pos"), (bool, True)])
def test_a_class_label_takes_its_fields_type(reviews, kind, gold):
    signature = dspy.Signature("text -> label").with_updated_fields("label", type_=kind)
    label = examples_for(Direct(signature), reviews["test_sft"])[0].label
    assert (label, type(label)) == (gold, type(gold))


def test_a_command_leaves_out_a_split_whose_labels_are_withheld(hub_copy, capsys):
    assert len(problems(Direct("text -> label"), f"hf:{hub_copy}:plain", None, 0, None, 0)) == 60


def test_a_styled_cell_far_away_changes_nothing(tmp_path):
    book = Workbook()
    for row in [list(ROWS[0]), *(list(row.values()) for row in ROWS)]:
        book.active.append(row)
    book.active["XFD1048576"].font = Font(bold=True)
    book.save(path := tmp_path / "a.xlsx")
    assert rows(path) == ROWS


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("dspy_thoughts.data.files.MAX_BYTES", 1_000_000)
    long = pa.DictionaryArray.from_arrays([0] * 1000, ["?" * 10_000])
    for name, column in {"long": long, "many": pa.nulls(100_000, pa.int8())}.items():
        parquet.write_table(pa.table({"question": column}), tmp_path / f"{name}.parquet", store_schema=False)
    written(tmp_path / "a.txt.gz", gzip.compress(b"?" * 2_000_000))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="it unpacks to"):
            rows(path)


def test_half_a_character_is_refused_with_its_row_before_anything_is_spent(tmp_path):
    program = build(Direct, SUM, lambda call: "2")
    given = [{"question": "Fine 😀", "answer": 2}] * 55 + [{"question": "Cut \ud83d", "answer": 2}]
    examples = [dspy.Example(**row).with_inputs("question") for row in given]
    path = written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, given)))
    for work in (partial(rows, path), partial(evaluate, program, given), partial(evaluate, program, examples)):
        with pytest.raises(ValueError, match=r"(line|row) 56: 'question' holds '\\ud83d'"):
            work()
    assert not program.lm.engine.calls
