"""Run every fenced block of a page of the manual, in order, on scripted models.

| A block in | Is |
|---|---|
| `python` | executed, or written to a file if its first line is a comment such as `# task.py` |
| `sh` | run line by line; a command that `Shell` does not know is an error |
| `csv NAME`, `jsonl NAME` and the like | written to the file NAME |
| `text` | sample output, which is not run |
"""

import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
import threading
import tomllib
import zlib
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import dspy
import uvicorn
from dspy.clients import execution
from dspy.clients.openai import OpenAIProvider
from dspy.dsp.utils.settings import main_thread_config
from typer.testing import CliRunner

import dspy_thoughts
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)


def blocks(page):
    """Return the page's fenced blocks, as pairs of the info string and the code."""
    return FENCE.findall(PAGES[page].read_text("utf-8"))


def run_page(page, lm, monkeypatch, edit=lambda code: code):
    """Run the page in the working folder, and return its globals.

    `lm` is the scripted model that replies in place of every named one, or a function from a name to such a model.
    `edit` may change each block before it runs, for example to make a job smaller.
    """
    script_models(lm, monkeypatch)
    monkeypatch.syspath_prepend(Path.cwd())
    resolve._run_file.cache_clear()
    names = {"__name__": "__main__"}
    with ExitStack() as cleanup:
        shell = Shell(monkeypatch, cleanup)
        for info, written in blocks(page):
            language, _, file = info.partition(" ")
            code = edit(written)
            if language == "python" and (header := re.match(r"# (\w+)\.py\n", code)):
                file = f"{header[1]}.py"
                cleanup.callback(sys.modules.pop, header[1], None)
            if file:
                Path(file).write_text(code, "utf-8")
            if language == "python":
                exec(compile(code, f"<{page}>", "exec"), {"__name__": "example"} if file else names)
            elif language == "sh":
                shell.run(code)
            else:
                assert file or language == "text", f"{page} has a {info!r} block that nothing runs"
    return names


def script_models(lm, monkeypatch):
    """Replace only the transport, so that a hosted model keeps its name and price, and can be saved and loaded."""
    model_for = (lambda name: lm) if isinstance(lm, dspy.BaseLM) else lm
    select_engine = execution._select_engine

    def scripted_engine(named, call, asynchronous):
        if not isinstance(named.engine, str):
            return select_engine(named, call, asynchronous)
        kind = _AsyncSample if asynchronous else _Sample
        return kind(model_for(named.model).engine, call.rollout_id), None

    def finetune(job, model, *arguments, **options):
        return model_for(model).provider.finetune(job, model, *arguments, **options)

    def local_stand_in(*_, **__):
        return dspy.LM("openai/scripted-local")

    monkeypatch.setattr(execution, "_select_engine", scripted_engine)
    monkeypatch.setattr(OpenAIProvider, "finetune", staticmethod(finetune))
    monkeypatch.setattr(dspy_thoughts, "local_lm", local_stand_in)
    monkeypatch.setattr("dspy_thoughts.lm.models.local_lm_named", local_stand_in)
    monkeypatch.setattr(dspy, "cache", type(dspy.cache)(False, True, ""))
    monkeypatch.setitem(main_thread_config, "lm", None)  # This also undoes the page's `dspy.configure`.
    monkeypatch.setitem(main_thread_config, "adapter", dspy_thoughts.CompactAdapter())


class _Sample:
    """A scripted engine that gets a seed for each sample, by which a script tells samples apart."""

    def __init__(self, engine, rollout_id):
        self.engine, self.seed = engine, zlib.crc32(repr(rollout_id).encode())

    def complete(self, request):
        return self.engine.complete(replace(request, config=replace(request.config, seed=self.seed)))


class _AsyncSample(_Sample):
    async def complete(self, request):
        return super().complete(request)


class Shell:
    """Runs commands in this process, where models are scripted. A server runs on a free port until the page ends."""

    def __init__(self, monkeypatch, cleanup):
        self.monkeypatch, self.cleanup = monkeypatch, cleanup
        self.port = None
        self._run_server = uvicorn.Server.run
        monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: self._serve(server, sockets[0]))

    def run(self, code):
        for line in code.replace("\\\n", " ").splitlines():
            if not (words := shlex.split(line, comments=True)):
                continue
            if words[-2:-1] == [">"]:
                with Path(words[-1]).open("w", encoding="utf-8") as out, redirect_stdout(out):
                    self._run_command(*words[:-2])
            else:
                self._run_command(*words)

    def _run_command(self, command, *arguments):
        getattr(self, f"do_{command}")(*arguments)

    def do_thoughts(self, *arguments):
        free_port = ["--port", "0"] if arguments[0] == "serve" else []
        with socket.socket() as unused:  # `--api-base` must not reach whatever else runs on this machine.
            unused.bind(("127.0.0.1", 0))
            address = f"http://127.0.0.1:{unused.getsockname()[1]}"
            own = [re.sub(r"^http://localhost:\d+", address, argument) for argument in arguments]
            result = CliRunner().invoke(app, [*own, *free_port], catch_exceptions=False)
        assert result.exit_code == 0, f"thoughts {shlex.join(arguments)}\n{result.output}"
        print(result.stdout, end="")

    def do_python(self, script, *arguments):
        with patch.object(sys, "argv", [script, *arguments]):
            runpy.run_path(script, run_name="__main__")

    def do_export(self, *assignments):
        for assignment in assignments:
            self.monkeypatch.setenv(*assignment.split("=", 1))

    def do_curl(self, *arguments):
        assert self.port, "the page has started no server"
        local = [re.sub(r"localhost:\d+", f"localhost:{self.port}", argument) for argument in arguments]
        assert local != list(arguments), "curl must call the page's own server"
        print(subprocess.check_output(["curl", "--silent", "--fail", "--noproxy", "*", *local], text=True))

    def do_pip(self, verb, requirement):
        """Check the extras. `make test-package` does the installing."""
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
        assert verb == "install"
        assert set(re.findall(r"\w+", requirement.partition("[")[2].partition("]")[0])) <= extras.keys()

    def do_make(self, target):
        """Check that the target exists, since it may be the one that runs this test."""
        assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)

    def do_mlflow(self, *arguments):
        """`models serve` runs MLflow's scoring app here. `ui` opens its store, and stops short of the web server."""
        from mlflow import cli, pyfunc
        from mlflow.models.cli import serve
        from mlflow.pyfunc import scoring_server

        if arguments[:2] == ("models", "serve"):
            uri = serve.make_context("serve", list(arguments[2:])).params["model_uri"]
            config = uvicorn.Config(scoring_server.init(pyfunc.load_model(uri)), log_level="warning")
            self._serve(uvicorn.Server(config), socket.create_server(("127.0.0.1", 0)))
        else:
            with (
                patch("mlflow.server._run_server") as run_server,
                patch.dict(os.environ),  # Opening the store also makes it this process's default, which is undone.
                patch("mlflow.tracking._tracking_service.utils._tracking_uri", None),
                patch("mlflow.tracking._model_registry.utils._registry_uri", None),
            ):
                cli.cli.main(list(arguments), standalone_mode=False)
            assert run_server.called

    def _serve(self, server, listener):
        self.port = listener.getsockname()[1]
        thread = threading.Thread(target=self._run_server, args=(server, [listener]))
        thread.start()
        self.cleanup.callback(thread.join)
        self.cleanup.callback(setattr, server, "should_exit", True)
