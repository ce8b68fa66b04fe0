import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import mlflow
import pandas
import pytest
from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli.app import app
from dspy_thoughts.data.examples import to_examples
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.optimize.report.losses import describe_loss, find_loss
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.serving import _Served
from dspy_thoughts.tasks import Game24
from dspy_thoughts.tracking import registry
from dspy_thoughts.tracking.runs import Tracker
from dspy_thoughts.tracking.store import store_uri
from fakes.players import adds_up, plays_24, sums
from fakes.scripted import build
from fakes.server import Server

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.tracked]

SUM = "question -> answer: int"


def test_compare_shows_what_differs_pairs_scores_and_notices_other_problems():
    weak = build(dt.ChainOfThought, SUM, adds_up(0.6, 0))
    strong = weak.replace(temperature=0.5)
    strong.generator.demos = [{"question": "1 + 1", "reasoning": "[red]Easy.", "answer": 2}]
    runs = [(weak, sums(20)), (strong, sums(20)), (weak, sums(30)[15:]), (weak, sums(30)[25:])]
    first, second, *_ = (dt.evaluate(program, rows, experiment="sums") for program, rows in runs[:2])
    for program, rows in runs[2:]:
        dt.evaluate(program, rows, experiment="sums")

    found = dt.compare("sums")
    assert [run.shared_problems for run in found.runs] == [20, 20, 5, 0]
    assert found.runs[1].gain.mean == pytest.approx(second.score.mean - first.score.mean) and found.runs[1].is_clear
    assert (list(found.settings), list(found.prompts)) == (["temperature"], ["generator"])
    assert all(
        text in str(found) for text in ("+reasoning: [red]Easy.", "they share 5, of 15 and 20", "do not compare")
    )
    result = CliRunner().invoke(app, ["compare", found.runs[1].name, found.runs[0].id[:8], "--json"])
    assert json.loads(result.stdout)["runs"][1]["gain"]["mean"] == pytest.approx(-found.runs[1].gain.mean)
    with pytest.raises(ValueError, match="is called 'nothing'"):
        dt.compare("nothing")


def test_logging_within_the_users_run_nests_there_and_leaves_their_settings_alone():
    dt.evaluate(program := build(dt.Direct, SUM, adds_up()), sums(2), experiment="first")
    mlflow.set_tracking_uri(uri := store_uri())
    try:
        with mlflow.start_run(experiment_id=mlflow.create_experiment("theirs")) as theirs:
            dt.evaluate(program, sums(2), experiment="ours")
            assert (mlflow.active_run().info, mlflow.get_tracking_uri()) == (theirs.info, uri)
        [run] = dt.compare("theirs").runs
        assert mlflow.get_run(run.id).data.tags["mlflow.parentRunId"] == theirs.info.run_id
    finally:
        mlflow.set_tracking_uri(None)


def test_prompts_are_linked_to_their_run_and_experiment_and_no_other_store_is_made(workdir):
    tracker = Tracker("prompts")
    for version in "1", "2":
        with tracker.start("tune") as run:
            run.log_prompts({"sums.generator": f"Add, take {version}."})
        client, experiment_id = tracker.opened
        linked = json.loads(client.get_run(run.id).data.tags["mlflow.linkedPrompts"])
        assert linked == [{"name": "sums.generator", "version": version}]
        assert client.get_prompt_version("sums.generator", version).template == f"Add, take {version}."
    assert client.get_prompt("sums.generator").tags["_mlflow_experiment_ids"] == f",{experiment_id},"
    assert not (workdir / "mlflow.db").exists()


def test_a_tracking_store_that_goes_down_costs_no_result_and_gets_it_later(monkeypatch, tmp_path, caplog):
    def tune(progress=None):
        options = {"trials": 3, "candidates": 0, "baselines": False, "storage": f"sqlite:///{tmp_path}/s.db"}
        return dt.ThoughtTuner(progress=progress, traces=1, **options).compile(tree, trainset=sums(24)).report

    def refuse(*_, **__):
        raise ConnectionError("http://me:canary@127.0.0.1/ is gone")

    def progress(status):
        if status.stage.startswith("Trial 2"):
            for method in ("create_run", "log_batch", "get_run", "update_run"):
                patch.setattr(mlflow.MlflowClient, method, refuse)

    tree = build(dt.TreeOfThoughts, SUM, adds_up(), branching=2)
    with monkeypatch.context() as patch:
        report = tune(progress)
    assert (
        len(report.trials) == 3 and report.test and "goes on without it" in caplog.text and "canary" not in caplog.text
    )
    calls = len(tree.lm.engine.calls)
    assert dt.compare(tune().run_id).runs[0].score == report.test["tuned"].score and len(tree.lm.engine.calls) == calls


def test_a_tracking_server_that_hangs_is_given_up_on(monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        patch.setattr("dspy_thoughts.tracking.runs.TIMEOUT_SECONDS", 0.2)
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert dt.evaluate(build(dt.Direct, SUM, adds_up(0)), sums(2), experiment="lost").score.mean == 1
    dt.evaluate(build(dt.Direct, SUM, adds_up(0)), sums(2), experiment="found")
    assert caplog.text.count("it does not answer") == 1 and dt.compare("found").runs


def test_a_trace_is_one_search_with_its_spans_nested_across_threads():
    outer = build(dt.SelfConsistency, SUM, adds_up(), samples=2, delay=0.005)
    outer.generator = dt.SelfConsistency(SUM, samples=3, adapter="compact")
    with dt.trace_searches("traced"):
        dt.evaluate(outer, sums(2))
    outer(question="1 + 2")
    client = mlflow.MlflowClient(store_uri())
    traces = client.search_traces(locations=[client.get_experiment_by_name("traced").experiment_id])
    assert len(traces) == 2 and not mlflow.is_tracking_uri_set()
    for spans in (trace.data.spans for trace in traces):
        [root] = [span for span in spans if not span.parent_id]
        inner = [span for span in spans if span.parent_id == root.span_id]
        calls = [[span.name for span in spans if span.parent_id == search.span_id] for search in inner]
        assert calls == [["generator"] * 3] * 2 and {span.inputs["question"] for span in spans} == {
            root.inputs["question"]
        }


@pytest.mark.parametrize(
    ("script", "settings", "lost", "said"),
    [
        (
            lambda call: "4 + 5" if call.role == "generator" else 0.5,
            {},
            ("never proposed", 1),
            "Never proposed: no step after thought 0 could still win.",
        ),
        (
            lambda call: 1 - plays_24()(call) if call.role == "evaluator" else plays_24()(call),
            {"beam_width": 1},
            ("pruned", 1),
            r"Pruned: thought \d+ could still win \(.+\), but was dropped: .+",
        ),
        (
            plays_24(),
            {"budget": dt.Budget(calls=1)},
            ("cut by the budget", 2),
            "Cut by the budget: the cap on calls stopped the search at depth 2.",
        ),
    ],
)
def test_a_failed_search_is_traced_to_where_it_lost_the_answer(script, settings, lost, said):
    puzzle = to_examples([{"numbers": "4 5 6 10"}], Game24())
    [case] = SearchPath(build(dt.TreeOfThoughts, Game24(), script, **settings), "").cases(
        Scorer(Game24().metric), puzzle
    )
    loss = find_loss(case)
    assert (loss.cause, loss.depth) == lost and re.fullmatch(said, describe_loss(loss, case))


@pytest.mark.slow
def test_a_registered_program_loads_in_a_new_process_and_is_served_with_no_pickle_or_key():
    with Server(adds_up(0)) as server, socket.create_server(("127.0.0.1", 0)) as spare:
        tree = dt.TreeOfThoughts(SUM, lm=server.lm(api_key="canary"), adapter="compact")
        assert [dt.register(tree.replace(beam_width=n), "served@champion") for n in (6, 7)][1] == "models:/served/2"
        code = "import dspy_thoughts as dt; print(dt.load('models:/served@champion').settings.beam_width)"
        assert subprocess.check_output([sys.executable, "-c", code], text=True) == "7\n"
        assert dt.load("models:/served/1").settings.beam_width == 6
        with pytest.raises(ValueError, match="alias"):
            dt.load("models:/served@nobody")
        source = mlflow.MlflowClient(store_uri()).get_model_version("served", "2").source
        files = [path for path in Path(source.removeprefix("file://")).rglob("*") if path.is_file()]
        assert {path.name for path in files} == {"MLmodel", "program.json"}
        assert not any(b"canary" in path.read_bytes() for path in files)

        port, path = spare.getsockname()[1], f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        spare.close()
        own = {
            "MLFLOW_TRACKING_URI": store_uri(),
            "THOUGHTS_API_BASE": server.url,
            "PATH": path,
            "DSPY_CACHEDIR": "served",
        }
        command = f"-m mlflow models serve -m models:/served@champion --env-manager local --port {port}"
        serving = subprocess.Popen([sys.executable, *command.split()], env=os.environ | own, start_new_session=True)
        try:
            body = json.dumps({"inputs": [{"question": "1 + 2 + 3"}, {"question": "4 + 5"}]}).encode()
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
            )
            while serving.poll() is None and not _is_open(port):
                time.sleep(0.2)
            assert [row["answer"] for row in json.load(urllib.request.urlopen(request))["predictions"]] == [6, 9]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(serving.pid, signal.SIGKILL)


def _is_open(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def test_unity_catalog_is_given_outputs_and_a_name_in_three_parts(workdir, tmp_path, monkeypatch):
    program = dt.TreeOfThoughts("question -> answer: int")
    saved = registry.download(dt.register(program, "main.sums.tree"), str(tmp_path))
    UcModelRegistryStore._validate_model_signature(None, saved.parents[1])
    monkeypatch.setattr(mlflow, "get_registry_uri", lambda: "databricks-uc")
    with pytest.raises(ValueError, match=r"CATALOG\.SCHEMA\.NAME"):
        dt.register(program, "tree")


@pytest.mark.slow
def test_a_tuning_goes_to_the_active_experiment_with_its_prompts_traces_and_lineage(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    mlflow.tracing.enable()  # The tracer starts before the store is chosen, as it may in a notebook.
    client = mlflow.MlflowClient(uri := f"sqlite:///{tmp_path}/mine.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment := client.create_experiment("mine"))
    student = build(dt.TreeOfThoughts, SUM, adds_up(0.3), strategy="dfs", max_depth=3)
    dt.set_price(student.lm.model, prompt=1, reply=2)
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, ablations=False, traces=1)
    report = (tuned := tuner.compile(student, trainset=sums(24))).report
    run = client.get_run(report.run_id)
    assert run.info.experiment_id == experiment
    assert {"order", "prompt_text.generator"} <= run.data.params.keys() and "beam_width" not in run.data.params
    assert "next step" in client.load_prompt("question-answer.generator", 1).template

    [trace] = client.search_traces(locations=[experiment], run_id=report.run_id)
    assert trace.info.token_usage["total_tokens"] == min(report.test["tuned"].results, key=lambda own: own.score).tokens
    assert all(0 <= span.outputs["value"] <= 1 for span in trace.data.spans if span.name == "evaluator")

    tuned.save("tuned.json")
    monkeypatch.setattr("dspy_thoughts.lm.models._prices", {})
    for version, target in enumerate([report.run_name, "tuned.json"], 1):
        assert CliRunner().invoke(app, ["register", target, "sums"], catch_exceptions=False).exit_code == 0
        found = client.get_model_version("sums", version)
        assert (found.run_id, float(found.tags["score"])) == (report.run_id, report.test["tuned"].score.mean)
    assert dt.load("models:/sums/latest", lm=student.lm)(question="1 + 2").search.cost > 0


def test_a_served_batch_with_an_empty_row_is_refused_whole():
    served = _Served(build(dt.ChainOfThought, SUM, adds_up(0)))
    with pytest.raises(mlflow.MlflowException, match="Row 2: 'question' is empty") as refusal:
        served.predict(pandas.DataFrame({"question": ["1 + 1", "", "2 + 2"]}))
    assert refusal.value.get_http_status_code() == 400


def test_a_graphs_split_field_is_not_lost_to_the_split_of_its_data():
    graph = build(dt.GraphOfThoughts, SUM, lambda call: "3", split="question")
    dt.evaluate(graph, sums(2), experiment="graphs")
    client = mlflow.MlflowClient(store_uri())
    [run] = client.search_runs([client.get_experiment_by_name("graphs").experiment_id])
    assert run.data.params["split_field"] == "question"
