"""The manual's examples run on scripted models, its links work, and it stays short."""

import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import dspy
import pytest
import typer.main

import dspy_thoughts as dt
from dspy_thoughts.cli.app import app
from dspy_thoughts.modules.methods import METHODS
from dspy_thoughts.search.strategies import BUILT_IN
from fakes.manual_pages import FENCE, PAGES, ROOT, blocks, run_page, script_models
from fakes.players import adds_up, calculates, numbers, sums
from fakes.scripted import scripted, trainable

MAX_WORDS = 11_000
UNCOUNTED = {"reference", "results", "architecture"}
# tests/test_tutorials.py runs the README and the tutorials, and `make results` the commands of the results.
RUN_ELSEWHERE = {"README", "results", *(page for page in PAGES if page.startswith("tutorial-"))}
MARKS = {
    "training": pytest.mark.real_model,
    "tuning": [pytest.mark.tracked, pytest.mark.slow],
    "mlflow": [pytest.mark.tracked, pytest.mark.slow],
}
PRINTS = {
    "records": "Acme 120",
    "long-inputs": "Ana Diaz 900 whole",
    "methods": "80 [",
    "own-code": "12\n12\n",
    "roles": "80",
    "tasks": "Acme",
    "serving": '"content":"80"',
    "mlflow": '"answer": 12',
    "tuning": "cheap.json",
}
FIELDS = {
    "vendor": r"from (\w+)\.",
    "total": r"due: (\d+)",
    "tenant": r"tenant is ([\w ]+)\.",
    "rent": r"rent is (\d+)",
}
CODE = {
    "prompt": 'def twice(n):\n    """\n    >>> twice(2)\n    4\n    """\n',
    "canonical_solution": "    return 2 * n\n",
    "test": "def check(candidate):\n    assert candidate(3) == 6\n",
    "entry_point": "twice",
}
LEASE = "The tenant is Ana Diaz. The rent is {} dollars."
QUERY = "SELECT count(*) FROM orders"


def plays_the_manual(error):
    """Answers every kind of problem that the pages pose, and slips in a sum at the given rate."""

    def script(call):
        if found := [name for name in FIELDS if re.search(rf"\b{name}\b", call.system, re.IGNORECASE)]:
            values = {name: [*re.findall(FIELDS[name], call.text), "None"][0] for name in found}
            record = "\n".join(f"{name.capitalize()}: {value}" for name, value in values.items())
            return 0.9 if call.role == "evaluator" else f"Reasoning: Read.\n{record}"
        if "twice" in call.text:
            return "Reasoning: Double it.\n```python\ndef twice(n):\n    return 2 * n\n```"
        if "orders" in call.text:
            return f"Reasoning: Count.\nSql: {QUERY}"
        if "Action:" in call.system + call.text:
            return calculates()(call)
        return adds_up(error)(call) if numbers(call.field("Question")) else "Yes"

    return script


def write_table(path, rows):
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def write_data():
    """Write the files that the pages take the reader to have."""
    write_table("questions.csv", sums(30))
    invoices = [(f"Firm{n}", 100 + n) for n in range(30)]
    rows = [{"invoice": f"Invoice from {a}. Total due: {b} dollars.", "vendor": a, "total": b} for a, b in invoices]
    write_table("invoices.csv", rows)
    leases = [{"file": f"lease-{n}.txt", "tenant": "Ana Diaz", "rent": 900 + n} for n in range(24)]
    write_table("leases.csv", leases)
    Path("leases").mkdir()
    for lease in leases:
        Path("leases", lease["file"]).write_text(LEASE.format(lease["rent"]))
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id INTEGER)")
    write_table("queries.csv", [{"question": "How many orders are there?", "sql": QUERY}])
    Path("HumanEval.jsonl").write_text(json.dumps(CODE))


def save_program(page):
    """Save the `tuned.json` that a page starts from."""
    lm = dspy.LM("openai/gpt-6-luna")
    if page == "batches":
        student = dt.GraphOfThoughts("lease -> tenant, rent: int", split="lease", lm=lm)
        rows = [{"lease": LEASE.format(rent), "tenant": "Ana Diaz", "rent": rent} for rent in range(100, 149)]
        program = dt.ThoughtTuner().compile(student, trainset=rows[:2], valset=rows[2:4], testset=rows[4:])
    else:
        program = dt.TreeOfThoughts("question -> answer: int", lm=lm)
    program.save("tuned.json")


def adapt(code):
    """Tune on fewer problems, and put the last tuning's name in place of RUN."""
    code = code.replace("thoughts optimize", "thoughts optimize --train 6 --val 3 --test 3")
    code = code.replace("sqlite:///", f"sqlite:///{Path.cwd()}/")  # MLflow caches each store by its URI.
    if "RUN" not in code:
        return code
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{Path('mlruns/mlflow.db').resolve()}")
    experiment = client.get_experiment_by_name("dspy-thoughts").experiment_id
    return code.replace("RUN", client.search_runs([experiment], "tags.thoughts.kind = 'tuning'")[0].info.run_name)


@pytest.fixture
def _small_tunings(monkeypatch):
    check_options = dt.ThoughtTuner.__post_init__

    def shrink(tuner):
        vars(tuner).update(trials=2, candidates=1, rollouts=2, orders=1, baselines=False, ablations=False)
        check_options(tuner)

    monkeypatch.setattr(dt.ThoughtTuner, "__post_init__", shrink)


@pytest.mark.usefixtures("_small_tunings")
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=MARKS.get(page, ())) for page in sorted(PAGES.keys() - RUN_ELSEWHERE) if blocks(page)],
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_data()
    lm = trainable(plays_the_manual(0.3 if page in ("training", "labels", "viewing") else 0), plays_the_manual(0.05))
    if page in ("batches", "serving"):
        with monkeypatch.context() as patch:
            script_models(lm, patch)
            save_program(page)
    run_page(page, lm, monkeypatch, adapt)
    assert PRINTS.get(page, "") in capsys.readouterr().out
    assert lm.engine.base.calls or page == "architecture"


def test_the_manuals_new_strategy_is_tuned_saved_and_loaded(tmp_path, monkeypatch):
    def built():
        return run_page("architecture", lm, monkeypatch)["tot"].replace(branching=2)

    monkeypatch.chdir(tmp_path)
    lm = scripted(adds_up(0.4, 0.05))
    rows = [row | {"answer": str(row["answer"])} for row in sums(24)]
    with dspy.context(lm=lm, adapter=dt.CompactAdapter()):
        tuner = dt.ThoughtTuner(trials=3, candidates=1, demos=2, rollouts=2, baselines=False, ablations=False)
        report = tuner.compile(built(), trainset=rows).report
        (tuned := report.program(report.trials[1])).save("tuned.json")
        (loaded := built()).load("tuned.json")
    assert all("width" in trial.point for trial in report.trials[1:])
    assert report.roles["evaluator"].train_states and tuned.evaluator.calibration
    assert loaded.dump_state() == tuned.dump_state()


@pytest.mark.parametrize("block", ["```sh\nmystery --flag\n```", "```yaml\na: 1\n```", "```sh\nthoughts eval\n```"])
def test_a_block_that_cannot_run_is_not_skipped(block, tmp_path, monkeypatch):
    (page := tmp_path / "page.md").write_text(block)
    monkeypatch.setitem(PAGES, "page", page)
    with pytest.raises((AssertionError, AttributeError), match=r"do_mystery|nothing runs|thoughts eval"):
        run_page("page", scripted(adds_up()), monkeypatch)


def test_every_example_in_the_help_parses():
    for name, command in typer.main.get_command(app).commands.items():
        assert command.make_context(name, shlex.split(command.epilog.removeprefix(f"Example: thoughts {name}"))).params


def test_the_manual_is_within_its_word_limit():
    words = {page: len(path.read_text("utf-8").split()) for page, path in PAGES.items() if page not in UNCOUNTED}
    assert sum(words.values()) <= MAX_WORDS, words


def test_the_reference_explains_every_setting_and_lists_every_name():
    reference = PAGES["reference"].read_text()
    kinds = [*(module.settings_type for module in METHODS.values()), *BUILT_IN.values()]
    settings = {name for kind in kinds for name in kind.model_fields}
    assert not [name for name in settings if f"| `{name}` |" not in reference]
    assert not [name for name in dt.__all__ if f"`{name}`" not in reference]


@pytest.mark.parametrize("page", [*sorted(PAGES.values()), ROOT / "CHANGELOG.md"], ids=lambda path: path.stem)
def test_a_pages_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text("utf-8")), re.MULTILINE)
            assert heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles], file
