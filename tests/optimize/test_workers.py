"""Real processes, on a real PostgreSQL and a real MLflow server, all on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import mlflow
import optuna
import pytest

from fakes.players import adds_up, sums
from fakes.server import Server

PASSWORD = "canary-storage-password"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(port, process):
    while process.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.1)
    pytest.fail(f"{process.args} ended before it served")


def stop(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="module")
def servers():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Debian's postgresql is not installed")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True, "cwd": folder}
        database, tracking = free_port(), free_port()
        command = f"-m mlflow server --port {tracking} --workers 1 --backend-store-uri sqlite:///{folder}/mlflow.db"
        lean = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        stack.callback(stop, tracker := subprocess.Popen([sys.executable, *command.split()], env=lean, **quiet))
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "postgres")
            quiet["user"] = "postgres"
        setup = "-D data -U tuner -A scram-sha-256 --pwfile password --no-sync"
        subprocess.run([programs / "initdb", *setup.split()], check=True, **quiet)
        serve = f"-D data -h 127.0.0.1 -p {database} -k {folder} -F"
        postgres = subprocess.Popen([programs / "postgres", *serve.split()], **quiet)
        stack.callback(postgres.wait)
        stack.callback(postgres.send_signal, signal.SIGQUIT)
        wait_for(database, postgres)
        wait_for(tracking, tracker)
        yield f"postgresql://tuner:{PASSWORD}@127.0.0.1:{database}/postgres", f"http://127.0.0.1:{tracking}"


@pytest.mark.slow
def test_workers_share_prompts_trials_and_cap_and_a_dead_ones_trial_is_run_again(servers, tmp_path):
    storage, tracking = servers
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, sums(24))))
    cap, trials, doomed, hanging = 3000, 6, [], threading.Event()

    def before(name, body, headers):
        """The first worker to begin a second trial is held there, to be killed."""
        if not doomed and "Trial" in (tmp_path / f"{name}.log").read_text():
            doomed.append(name)
            hanging.set()
        if doomed[:1] == [name]:
            time.sleep(5)

    with ExitStack() as stack:
        models = {name: stack.enter_context(Server(adds_up(0.4, 0.05), before=partial(before, name))) for name in "abc"}
        options = (
            f"--data sums.jsonl --model hosted_vllm/adder --storage {storage} --study shared "
            f"--trials {trials} --budget calls={cap} --heartbeat 1 --candidates 1 --demos 2 --no-baselines --json "
            "--no-ablations --set adapter=compact --set max_depth=3"
        )
        workers = {}
        for name in models:
            own = {"MLFLOW_TRACKING_URI": tracking, "DSPY_CACHEDIR": name}
            command = [
                sys.executable,
                "-m",
                "dspy_thoughts.cli",
                "optimize",
                "question -> answer: int",
                *options.split(),
            ]
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            workers[name] = subprocess.Popen(
                [*command, "--api-base", models[name].url, "--out", f"{name}.json"],
                cwd=tmp_path,
                env=os.environ | own,
                stdout=subprocess.PIPE,
                stderr=log,
            )
            stack.callback(workers[name].kill)
        while not hanging.wait(0.2):
            assert all(worker.poll() is None for worker in workers.values())
        workers.pop(doomed[0]).kill()
        reports = [json.loads(worker.communicate(timeout=240)[0]) for worker in workers.values()]

    logs = [(tmp_path / f"{name}.log").read_text() for name in models]
    assert sum("Labelling train states: generator" in log for log in logs) == 1
    saved = [json.loads((tmp_path / f"{name}.json").read_text()) for name in workers]
    for program in saved:
        del program["tuning"]["test"]["program"]  # It covers the server, and each worker has its own.
    assert saved[0] == saved[1]
    assert reports[0]["trials"] == reports[1]["trials"] and len(reports[0]["trials"]) == trials
    assert sum(len(model.requests) for model in models.values()) <= reports[0]["sent_calls"] <= cap

    history = optuna.load_study(study_name="shared", storage=storage).trials
    dead = {trial.number for trial in history if trial.state == optuna.trial.TrialState.FAIL}
    assert dead and dead <= {number for trial in history for number in trial.system_attrs.get("retry_history", ())}

    client = mlflow.MlflowClient(tracking)
    parent = client.get_run(reports[0]["run_id"])
    runs = client.search_runs([parent.info.experiment_id])
    assert parent.info.status == "FINISHED" and len(runs) == trials + 2  # The untuned baseline has one too.
    assert PASSWORD not in repr([runs, logs, reports, history])
