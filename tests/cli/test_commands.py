import json
import sqlite3
import sys
import threading

import pytest
from dspy.lm15 import AuthError
from typer.testing import CliRunner

from dspy_thoughts import load
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app
from dspy_thoughts.cli.output import working
from dspy_thoughts.cli.problems import splits
from dspy_thoughts.optimize.store import Store
from fakes.players import adds_up, plays_24, reasons, sorts, sums
from fakes.scripted import scripted

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.tracked]


def refuse(call):
    raise AuthError("bad key\nfor sure")


@pytest.fixture
def thoughts(monkeypatch):
    """Runs a command in which `--model` names a scripted model."""
    models = {
        "24": plays_24(),
        "sorts": sorts(0.5, 0),
        "sums": reasons,
        "adds": adds_up(0.4, 0.05),
        "locked": refuse,
        "rude": lambda _: "\x1b[2J[red]",
        "mute": lambda _: "",
    }
    lms = {name: scripted(script) for name, script in models.items()}
    make_lm = resolve.make_lm
    monkeypatch.setattr(resolve, "make_lm", lambda name, base=None: lms.get(name) or make_lm(name, base))

    def run(line, *more):
        return CliRunner().invoke(
            app, [*line.split(), *map(str, more), "--set", "adapter=compact"], catch_exceptions=False
        )

    run.lms = lms
    return run


def test_solve_shows_the_reasoning_the_answer_and_what_code_did(thoughts):
    lines = thoughts("solve game24 4 6 --model 24 --set use_moves=true").stdout.splitlines()
    assert lines[:3] == ["4 * 6", "", "answer: 4 * 6"]
    assert lines[3].startswith("(solved, 0 calls") and lines[3].endswith("by code: moves)")


def test_solve_reads_typed_and_named_inputs(thoughts):
    for words in (["[3, 1]"], ["numbers=[3, 1]"], ["3,", "1"], ["3", "1"]):
        result = json.loads(thoughts("solve sorting --model sorts --set samples=4 --json", *words).stdout)
        assert (result["outputs"], result["calls"]) == ({"sorted_numbers": [1, 3]}, 4)


def test_a_models_control_codes_and_markup_stay_text(thoughts):
    assert r"a: \x1b[2J[red]" in thoughts("solve --model rude --method direct", "q -> a", "Hello?").stdout


def test_eval_writes_a_line_for_each_problem_in_input_order(thoughts, tmp_path):
    data, out = tmp_path / "sums.csv", tmp_path / "out.jsonl"
    data.write_text("question,answer\n" + "".join(f"{n} + 1,{n + 1}\n" for n in range(9)))
    result = thoughts(
        "eval --model sums --limit 6 --set calls=5 --json",
        "question -> answer: int",
        "--data",
        data,
        "--predictions",
        out,
    )
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [row["inputs"]["question"] for row in rows] == [f"{n} + 1" for n in range(6)]
    assert all(row["calls"] <= 5 and row["tokens"] and row["stop_reason"] for row in rows)
    right = [row["outputs"]["answer"] == n + 1 for n, row in enumerate(rows)]
    assert json.loads(result.stdout)["score"]["mean"] == sum(right) / 6


def test_label_writes_states_that_a_person_can_read(thoughts, tmp_path):
    out = tmp_path / "states.jsonl"
    assert thoughts("label game24 --model 24 --limit 2 --out", out).exit_code == 0
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert all({"problem_id", "role", "inputs", "outputs", "label", "source"} <= row.keys() for row in rows)
    assert {(row["role"], row["label"]) for row in rows} == {("generator", 1), ("evaluator", 0), ("evaluator", 1)}


def test_optimize_ends_with_the_table_the_program_and_the_way_to_mlflow(thoughts, tmp_path):
    out = tmp_path / "sorting.json"
    result = thoughts(
        "optimize sorting --model sorts --trials 3 --candidates 1 --test 5 --set samples=2 --out", out, "--verbose"
    )
    assert all(word in result.stdout for word in ("direct", "chain of thought", "untuned", "tuned", "calls", "tokens"))
    assert "mlflow ui --backend-store-uri sqlite:///" in result.stdout.splitlines()[-1]
    assert "Trial 2 of 3" in result.stderr
    assert load(out).settings.samples == 2 and load(out).generator.demos


def test_a_run_is_picked_from_and_gone_on_from_with_another_model(thoughts, tmp_path):
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, sums(24))))
    quick = "--trials", 3, "--candidates", 1, "--no-ablations"
    common = "--data", data, *quick, "--json", "--out", tmp_path / "out.json"
    first = json.loads(thoughts("optimize --models adds,sums", "question -> answer: int", *common).stdout)
    assert len(first["test"]["untuned"]["calls_by_model"]) == 2
    line = ["pick", first["run_name"], "--tokens", "150", "--out", str(tmp_path / "cheap.json"), "--json"]
    assert json.loads(CliRunner().invoke(app, line).stdout)["tokens"] <= 150
    assert load(tmp_path / "cheap.json", lm=thoughts.lms["sums"])(question="1 + 2").search.answered
    second = json.loads(thoughts("optimize --model sums --from", first["run_name"], *common).stdout)
    assert list(second["test"]["tuned"]["calls_by_model"]) == [thoughts.lms["sums"].model]
    assert "or a run with --from" in thoughts("optimize").stderr


def test_a_users_task_comes_from_a_file_and_is_asked_for_again_on_load(thoughts, tmp_path):
    (code := tmp_path / "mine.py").write_text("from dspy_thoughts.tasks import Game24\nclass Mine(Game24): pass\n")
    resolve.program_for(f"{code}:Mine", None, None).save(saved := tmp_path / "mine.json")
    assert "Pass that as --task." in thoughts("optimize --model 24", saved).stderr
    again = "--dry-run", "--json", "--task", f"{code}:Mine"
    assert thoughts("optimize --model 24", saved, *again).exit_code == 0
    assert "answer: 4 * 6" in thoughts("solve --model 24", saved, "4 6", "--task", f"{code}:Mine").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve game25 1 2", "Unknown task 'game25'"),
        ("solve game24 1 2 --set beam=3", "Unknown setting 'beam'"),
        ("solve game24 1 2 --set beam_width=wide", "beam_width='wide'"),
        ("solve game24 1 2 --set seconds=-1", "seconds=-1"),
        ("solve game24 1 2 --set beam_width", "NAME=VALUE"),
        ("solve game24 one two", "A puzzle is"),
        ("solve sorting many", "must be list[int]"),
        ("solve missing.json 1", "No such file"),
        ("solve missing.py:Task 1", "No such file"),
        ("solve q->a:nonsense 1", "not a signature"),
        ("solve game24 1 2 --role-model critic=24", "no role 'critic'"),
        ("solve game24 1 2 --model local/. --api-base http://127.0.0.1:1", "takes no API base"),
        ("solve game24 1 2 --model nobody/nothing", "nobody/nothing"),
        ("eval game24 --data missing.csv", "no such file"),
        ("eval game24 --metric best", "Unknown metric"),
        ("eval game24 --metric exact_match", "no 'answer' to score"),
        ("eval game24 --predictions nowhere/out.jsonl", "Cannot write"),
        ("eval q->a", "Give it a data file"),
        ("optimize game24 --budget euros=3", "The caps are"),
        ("optimize game24 --budget dollars=3", "no known price"),
        ("optimize game24 --price cheap", "dollars a million tokens"),
        ("optimize game24 --space beam_width=1,wide", "beam_width='wide'"),
        ("optimize game24 --teleprompter generator=best", "not a teleprompter"),
        ("optimize game24 --states missing.jsonl", "no such file"),
        ("optimize game24 --out tuned.pkl", "must end in .json"),
        ("optimize game24 --trials 1", "trials=1: input should be greater than or equal to 2"),
    ],
)
def test_bad_arguments_get_one_line_before_anything_is_spent(thoughts, line, message):
    result = thoughts(line if "--model" in line else f"{line} --model 24")
    [error] = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "") and message in error
    assert not thoughts.lms["24"].engine.calls


def test_a_users_file_imports_its_neighbour(thoughts, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "next_door.py").write_text("from dspy_thoughts.tasks import Game24 as Base\n")
    (code := tmp_path / "mine.py").write_text("from next_door import Base\nclass Mine(Base): pass\n")
    assert "answer: 4 * 6" in thoughts("solve --model 24", f"{code}:Mine", "4 6").stdout


@pytest.mark.parametrize("command", ["eval --predictions", "label --out", "optimize --out"])
def test_an_output_over_an_input_is_refused(thoughts, tmp_path, command):
    (data := tmp_path / "data.json").write_text(text := json.dumps(sums(30)))
    (link := tmp_path / "link.json").symlink_to(data)
    result = thoughts(command, data, "question -> answer", "--data", link, "--model", "adds")
    assert "is an input of this command" in result.stderr and data.read_text() == text


@pytest.mark.parametrize("command", ["eval --predictions", "label --out", "optimize --out"])
@pytest.mark.parametrize("form", ["{}", "hf:{}", "hf:{}:default"])
def test_an_output_inside_a_data_folder_is_refused(thoughts, tmp_path, command, form):
    (data := tmp_path / "train.json").write_text(text := json.dumps(sums(30)))
    result = thoughts(command, data, "question -> answer", "--data", form.format(tmp_path), "--model", "adds")
    assert "is an input of this command" in result.stderr and data.read_text() == text


def test_solve_names_each_output_even_with_no_answer(thoughts):
    assert "answer: None" in thoughts("solve --model mute", "question -> answer", "?").stdout


@pytest.mark.parametrize(("error", "is_shown"), [(ValueError("mine"), True), (sqlite3.OperationalError("full"), False)])
def test_only_a_storages_failure_in_a_thread_is_left_for_the_command_to_tell(monkeypatch, error, is_shown):
    def fail():
        raise error

    monkeypatch.setattr(threading, "excepthook", (shown := []).append)
    with working():
        (thread := threading.Thread(target=fail)).start()
        thread.join()
    assert bool(shown) == is_shown


def test_a_broken_metric_gets_one_line_with_its_place(thoughts, tmp_path, mine):
    (code := tmp_path / "metric.py").write_text("def close(example, pred):\n    return example['gold']\n")
    result = thoughts("eval --model adds --metric", f"{code}:close", *mine)
    assert result.stderr.endswith("raised on 5 of the first 5: KeyError: 'gold' (metric.py, line 2).\n")


def test_label_says_what_it_spent(thoughts, tmp_path):
    result = thoughts("label game24 --limit 2 --model 24 --out", tmp_path / "states.jsonl")
    assert f"spent {len(thoughts.lms['24'].engine.calls)} calls" in result.stderr.splitlines()[-1]


def test_as_many_test_problems_as_are_asked_for_are_made_or_it_is_said(thoughts, mine):
    sorting = resolve.program_for("sorting", None, None)
    usual, more = (splits(sorting, None, None, 0, {"test": size}) for size in (None, 30))
    assert len(usual.test) < 30 <= len(more.test) and (more.train, more.val) == (usual.train, usual.val)
    assert (
        "--test asks for 30 problems, and only" in thoughts("optimize --model adds --test 30 --dry-run", *mine).stderr
    )


def test_a_read_only_storage_gets_one_line(thoughts, tmp_path):
    Store(f"sqlite:///{tmp_path}/studies.db", "other").close()
    result = thoughts(
        "optimize sorting --model sorts --storage", f"sqlite:///file:{tmp_path}/studies.db?mode=ro&uri=true"
    )
    [error] = result.stderr.splitlines()
    assert result.exit_code == 1 and "readonly database" in error


def test_a_bad_key_gets_one_line_and_leaves_the_old_output_whole(thoughts, tmp_path):
    (out := tmp_path / "tuned.json").write_text("old")
    result = thoughts("optimize sorting --model locked --out", out)
    assert result.exit_code == 1 and "bad key for sure" in result.stderr.splitlines()[-1]
    assert out.read_text() == "old"


def test_a_cap_on_calls_in_eval_covers_the_judge(thoughts, tmp_path):
    (data := tmp_path / "documents.csv").write_text("document1,document2\nPay 3.,Sign 4.\n")
    result = json.loads(thoughts("eval merge --model sums --set calls=5 --json --data", data).stdout)
    assert (result["calls"], result["judge_calls"], len(thoughts.lms["sums"].engine.calls)) == (3, 2, 5)


def test_a_class_of_the_wrong_kind_gets_one_line(thoughts, tmp_path):
    (code := tmp_path / "mine.py").write_text("class Mine: pass\n")
    assert "is none of them" in thoughts("solve --model 24", f"{code}:Mine", "1").stderr
    assert "not a subclass" in thoughts("solve game24 1 2 --model 24 --method", f"{code}:Mine").stderr


@pytest.fixture
def mine(tmp_path):
    (path := tmp_path / "mine.csv").write_text(
        "question,answer\n" + "".join("{question},{answer}\n".format(**row) for row in sums(30))
    )
    return "question -> answer: int", "--data", path


def test_a_dry_run_estimates_each_stage_and_calls_nothing(thoughts, mine):
    found = json.loads(thoughts("optimize --model adds --dry-run --price 1,2 --json", *mine).stdout)
    assert {"label: generator", "compile: evaluator", "baselines", "study", "test"} <= found["stages"].keys()
    assert found["total"]["tokens"] / 1e6 < found["total"]["dollars"] < found["total"]["tokens"] / 1e6 * 2
    assert not thoughts.lms["adds"].engine.calls


def test_labels_of_a_plain_signature_are_written_measured_and_tuned_on(thoughts, mine, tmp_path):
    states, out = tmp_path / "states.jsonl", tmp_path / "tuned.json"
    assert "evaluator" in thoughts("label --model adds", *mine, "--out", states).stdout
    assert json.loads(thoughts("eval --model sums --json", mine[0], "--states", states).stdout)["auroc"]["n"] > 20
    result = thoughts(
        "optimize --model adds --trials 3 --candidates 1 --pareto --json", *mine, "--states", states, "--out", out
    )
    report = json.loads(result.stdout)
    assert "\nLabelling train" not in result.stderr and report["roles"]["evaluator"]["train_states"]
    assert report["other_programs"] and all(load(path).tuning.model for path in report["other_programs"].values())


def test_a_search_that_fails_replaces_the_old_page_with_how_far_it_got(thoughts, tmp_path):
    (page := tmp_path / "search.html").write_text("solved")
    assert thoughts("solve game24 4 5 6 10 --model locked --html", page).exit_code == 1
    assert "There is no answer: the search failed with LMAuthError" in page.read_text()
