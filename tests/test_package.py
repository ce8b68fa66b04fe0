"""What a user gets from a wheel or a git URL, in a clean environment outside the checkout."""

import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import openpyxl
import pytest

from fakes.hosted import ResponsesServer, follows_tutorials
from fakes.manual_pages import blocks
from fakes.players import adds_up, sums
from fakes.server import Server

pytestmark = [pytest.mark.package, pytest.mark.timeout(1200)]

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_one_package_with_its_types_assets_and_licences(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"dspy_thoughts"}
    wanted = ["py.typed", "__init__.pyi", "viewer.html", "viewer.js", "viewer.css", "LICENSE"]
    assert {Path(name).name for name in names} >= set(wanted)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_has_no_torch_and_tunes_loads_and_solves(source, wheel, tmp_path):
    def run(program, *arguments, fails=False):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"DSPY_CACHEDIR": "cache"}
        command = [tmp_path / "env/bin" / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stderr
        return done.stderr if fails else done.stdout

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    run("pip", "install", "-q", "--no-compile", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert "No module named 'torch'" in run("python", "-c", "import torch", fails=True)
    for extra, command in {
        "local": "solve game24 1 2 3 4 --model local/x",
        "train": "optimize game24 --teleprompter head",
    }.items():
        [line] = run("thoughts", *command.split(), fails=True).splitlines()
        assert f"[{extra}]" in line and "pip install" in line

    (tmp_path / "sums.csv").write_text(
        "question,answer\n" + "".join("{question},{answer}\n".format(**r) for r in sums(20))
    )
    with Server(adds_up(0)) as server:
        options = f"--data sums.csv --model hosted_vllm/sums --api-base {server.url} --trials 2 --set adapter=compact"
        run("thoughts", "optimize", "question -> answer: int", *options.split())
        solved = run("thoughts", "solve", "tuned.json", "1 + 2 + 3", "--api-base", server.url, "--html", "search.html")
        run("thoughts", "run", "tuned.json", "--data", "sums.csv", "--out", "out.csv", "--api-base", server.url)
        assert "10 + 1 + 1,12,12," in (tmp_path / "out.csv").read_text()
        loaded = f"dt.load('tuned.json', api_base='{server.url}')"
        code = f"import dspy_thoughts as dt; print({loaded}(question='4 + 5').answer)"
        assert "answer: 6" in solved and run("python", "-c", code) == "9\n"
    assert "function layOut" in (tmp_path / "search.html").read_text()


class NewUser:
    """Follows pages of the manual in a shell, with a clean environment and a scripted server in the provider's place.

    Three things differ from the pages. The wheel stands for the clone in `pip install`. The `train` extra is left out,
    as it needs torch. And `thoughts` is given the server's address, which a saved program never holds.
    """

    def __init__(self, folder, wheel, server_url, processes):
        self.folder, self._wheel, self._server_url, self._processes = folder, wheel, server_url, processes
        subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
        shutil.copytree(ROOT / "examples", folder / "examples")
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | {
            "PATH": f"{folder / 'env/bin'}{os.pathsep}{os.environ['PATH']}",
            "DSPY_CACHEDIR": str(folder / "cache"),
            "OPENAI_BASE_URL": server_url,
            "OPENAI_API_KEY": "none",
        }
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._port = str(unused.getsockname()[1])

    def shell(self, script):
        script = script.replace("\\\n", " ").replace('pip install ".[train]"', "").replace("8000", self._port)
        script = script.replace('pip install ".', f'pip install -q --no-compile "{self._wheel}')
        script = re.sub(
            r"^thoughts (?:run|eval|serve|register) .*", rf"\g<0> --api-base {self._server_url}", script, flags=re.M
        )
        if not script.startswith("thoughts serve"):
            return self._run(
                "bash", "-ec", script.replace("curl ", "curl --fail-with-body --retry 5 --retry-connrefused ")
            )
        command = ["bash", "-c", f"exec {script}"]
        server = subprocess.Popen(command, cwd=self.folder, env=self._env, stderr=subprocess.PIPE, text=True)
        self._processes.enter_context(server)
        self._processes.callback(server.terminate)
        assert any(line.startswith("Serving") for line in server.stderr)
        return ""

    def python(self, code):
        return self._run("python", "-c", re.sub(r'(?<=load\()"[^"]*"', rf'\g<0>, api_base="{self._server_url}"', code))

    def follow(self, page):
        """Run a tutorial's blocks in order, and return what they print. Its Python is one script, run at the end."""
        printed, script = "", ""
        for language, code in blocks(page):
            if file := re.match(r"# (\w+\.py)\n", code):
                (self.folder / file[1]).write_text(code)
            elif language == "python":
                script += code
            elif language == "sh":
                printed += self.shell(code)
        return printed + self.python(script)

    def _run(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self._env, capture_output=True, text=True)
        print(command[-1], done.stdout, done.stderr, sep="\n")
        assert done.returncode == 0
        return done.stdout


@pytest.mark.timeout(3600)
def test_a_new_user_follows_the_readme_and_each_tutorial(wheel, tmp_path):
    _, (_, example), (_, install) = blocks("README")
    with ResponsesServer(follows_tutorials) as server, ExitStack() as processes:
        user = NewUser(tmp_path, wheel, server.url, processes)
        user.shell(install)

        assert "terms.py:current" in user.follow("tutorial-pdfs")
        header, *rows = openpyxl.load_workbook(tmp_path / "terms.xlsx").active.values
        first = dict(zip(header, rows[0], strict=True))
        assert (len(rows), first["file"], first["law"]) == (60, "00.pdf", "Ohio")
        assert "laws of Ohio" in " ".join(first["law (quote)"].split()) and first["law (page)"]

        assert "Ohio" in user.python(example)
        assert "law Ohio" in user.follow("tutorial-models")
        deployed = user.follow("tutorial-deploy")
        assert '"law":"Ohio"' in deployed and "['Alder Freight', 'Birch Foods'] Ohio" in deployed
        assert "From 2 to 19" in user.follow("tutorial-tree")
