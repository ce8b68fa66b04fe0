import json
import os
import subprocess
import sys

from typer.testing import CliRunner

from dspy_thoughts.cli.app import app
from fakes.server import Fault, Server


def check(server, *options):
    return CliRunner().invoke(app, ["check", "--model", server.lm().model, "--api-base", server.url, *options])


def found(result):
    return {name: finding["works"] for name, finding in json.loads(result.stdout)["findings"].items()}


def test_a_capable_server():
    def after(body, reply):
        for choice in reply["choices"]:
            thinks = body.get("chat_template_kwargs", {}).get("enable_thinking")
            text = "5, 6" if body.get("continue_final_message") else f"Name {choice['index']}"
            choice["message"]["content"] = "<think>Hm, so.</think>\n" * bool(thinks) + text

    with Server(lambda call: "One two three", after=after) as server:
        result = check(server, "--price", "1,2", "--json")
    assert found(result) == dict.fromkeys(found(result), True) | {"context": None}
    assert json.loads(result.stdout)["calls"] == len(server.requests) <= 10


def test_a_server_that_refuses_every_option():
    def before(body, headers):
        for option in ("logprobs", "n", "temperature", "continue_final_message", "chat_template_kwargs"):
            if option in body:
                raise Fault(400, f"'{option}' is not supported")

    with Server(lambda call: "Hello", before=before) as server:
        result, shown = check(server, "--json"), check(server).stdout
    assert found(result) == dict.fromkeys(found(result), False) | {"key": True, "context": None, "price": None}
    assert "verdicts" in shown and "a request of its own" in shown


def test_a_bad_key_gets_one_line():
    def before(body, headers):
        raise Fault(401, "Incorrect API key", "invalid_api_key")

    with Server(None, before=before) as server:
        result = check(server)
    assert (result.exit_code, len(server.requests)) == (1, 1) and "Incorrect API key" in result.stderr


def test_any_text_prints_to_a_cp1252_pipe(tmp_path):
    with Server(lambda call: "三") as server:
        options = [
            "--method",
            "direct",
            "--set",
            "adapter=compact",
            "--model",
            "hosted_vllm/x",
            "--api-base",
            server.url,
        ]
        command = [sys.executable, "-m", "dspy_thoughts.cli", "solve", "question -> answer", "1 + 2", *options]
        environment = os.environ | {"PYTHONIOENCODING": "cp1252", "DSPY_CACHEDIR": str(tmp_path)}
        shown = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert b"answer: \\u4e09" in shown
