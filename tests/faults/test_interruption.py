"""Real processes, stopped by real signals."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

import batch
from dspy_thoughts import TreeOfThoughts
from fakes.players import adds_up, sums
from fakes.server import Server

IN_FLIGHT = 4


def start(server, folder, command):
    (folder / "sums.jsonl").write_text("\n".join(map(json.dumps, sums(20))))
    verb, *options = command.split()
    options += f"--model hosted_vllm/adder --api-base {server.url} --set adapter=compact --set scoring=logprob".split()
    return subprocess.Popen(
        [sys.executable, "-m", "dspy_thoughts.cli", verb, "question -> answer: int", *options],
        cwd=folder,
        env=os.environ | {"DSPY_CACHEDIR": str(folder / "cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "stops"),
    [
        ("eval --no-track --predictions", {30: signal.SIGINT, 70: signal.SIGKILL}),
        ("label --out", {30: signal.SIGKILL}),
        (
            "optimize --trials 2 --candidates 1 --no-baselines --heartbeat 1 --out",
            {30: signal.SIGINT, 180: signal.SIGKILL},
        ),
    ],
)
def test_an_interrupt_loses_only_the_requests_in_flight(command, stops, tmp_path):
    (out := tmp_path / "out.json").write_text("old")
    command += f" out.json --data sums.jsonl --set concurrency={IN_FLIGHT} --set branching=2"
    reached, limit, answered = threading.Event(), [0], []

    def before(body, headers):
        if len(answered) >= limit[0]:
            reached.set()
            threading.Event().wait(60)  # It hangs, and must not keep the process alive.
        answered.append(body)

    with Server(adds_up(0.4, 0.05), before=before) as server:
        for limit[0], how in stops.items():
            reached.clear()
            process = start(server, tmp_path, command)
            while not reached.wait(0.1):
                assert process.poll() is None, process.communicate()
            threading.Event().wait(0.3)  # for the replies that are on their way
            process.send_signal(how)
            assert "Traceback" not in process.communicate(timeout=30)[1] and out.read_text() == "old"
        limit[0] = 10**6
        process = start(server, tmp_path, command)
        assert process.communicate(timeout=120) and process.returncode == 0
    # Samples of one prompt look alike to a server, so only the requests with no temperature can be told apart.
    plain = [json.dumps(body) for body in answered if "temperature" not in body]
    assert len(plain) - len(set(plain)) <= IN_FLIGHT * len(stops) and out.read_text() != "old"


@pytest.mark.slow
def test_a_command_ends_at_its_time_though_a_request_hangs(tmp_path):
    with Server(adds_up(), before=lambda *_: threading.Event().wait(100)) as server:
        output, _ = start(server, tmp_path, "solve 1+2 --set seconds=1 --json").communicate(timeout=50)
    assert json.loads(output)["stop_reason"] == "max_seconds"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it limits the size of another process's files")
def test_a_disk_that_fills_in_a_tuning_gets_one_line(tmp_path):
    import resource

    def before(body, headers):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, 1))

    with Server(adds_up(), before=before) as server:
        process = start(server, tmp_path, "optimize --data sums.jsonl")
        *notices, error = process.communicate(timeout=120)[1].splitlines()
    assert error.startswith("Error: The storage failed: disk I/O error") and len(notices) < 3


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "tuned.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        TreeOfThoughts("q -> a").save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
def test_a_batch_that_is_killed_twice_repeats_only_the_calls_in_flight():
    _, is_whole, repeated, is_within_cap, *_ = batch.measure(600)
    assert is_whole and is_within_cap and repeated <= 2 * 32
