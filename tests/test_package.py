"""What a user gets from a wheel or a git URL, in a clean environment outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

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
