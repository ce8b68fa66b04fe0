import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from dspy_thoughts.cli.app import app


@pytest.mark.real_model
def test_tune_save_load_and_answer_on_a_real_model(workdir, tmp_path):
    saved = str(tmp_path / "keywords.json")
    data = tmp_path / "passages.jsonl"
    names = ["Chile", "Kenya", "Nepal", "Japan", "Ghana", "Poland", "Peru", "Spain", "India", "Italy"]
    rows = [
        {"text": f"Ann is in {a}. Ben left {b}.", "countries": [a, b], "split": split}
        for a, b, split in zip(names, reversed(names), ["train"] * 4 + ["val"] * 3 + ["test"] * 3, strict=True)
    ]
    data.write_text("\n".join(map(json.dumps, rows)))
    options = (
        "--model local/HuggingFaceTB/SmolLM2-135M-Instruct --trials 2 --candidates 1 --demos 4 --set max_tokens=12"
    )
    options += " --no-baselines --no-ablations"
    tuning = CliRunner().invoke(
        app, ["optimize", "keywords", "--data", str(data), "--out", saved, "--json", *options.split()]
    )
    assert tuning.exit_code == 0, tuning.output
    test = json.loads(tuning.stdout)["test"]
    assert test["tuned"]["score"]["mean"] > test["untuned"]["score"]["mean"]

    # A new process, with no model named: the saved program's own serves.
    command = ["solve", saved, "Ann is in Cuba. Ben left Egypt.", "--json"]
    solved = subprocess.run([sys.executable, "-m", "dspy_thoughts.cli", *command], capture_output=True, text=True)
    assert solved.returncode == 0, solved.stderr
    assert json.loads(solved.stdout)["outputs"] == {"countries": ["Cuba", "Egypt"]}
