"""`eval --fail-under` and `optimize --rival`."""

import json

import pytest
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app
from fakes.players import adds_up
from fakes.scripted import scripted

SUM = "question -> answer: int"
OWN_CODE = """
import dspy
class Adder(dspy.Module):
    def forward(self, question):
        return dspy.Prediction(total=sum(map(int, question.split("+"))))
def nan_on_zero(example, pred):
    return float("nan") if example.answer == 0 else 1
"""


@pytest.fixture
def thoughts(monkeypatch, tmp_path):
    """Runs a command on sums, of which two have a gold answer that the model does not give."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sums.csv").write_text(
        "question,answer\n" + "".join(f"{n} + 1,{(n + 1) * (n > 1)}\n" for n in range(40))
    )
    (tmp_path / "own.py").write_text(OWN_CODE)
    lm = scripted(adds_up(0))
    monkeypatch.setattr(resolve, "make_lm", lambda *_: lm)

    def run(command, options):
        common = ["--data=sums.csv", "--model=scripted", "--method=cot", "--set=adapter=compact"]
        return CliRunner().invoke(app, [command, SUM, *common, *options.split()], catch_exceptions=False)

    run.lm = lm
    return run


@pytest.mark.parametrize(
    ("options", "status", "reason"),
    [
        ("--fail-under 0.8", 0, "Passed: the score on 10 problems is 0.80"),
        ("--fail-under 0.81", 3, "below --fail-under 0.81.\n2 of 10 problems scored less"),
        ("--fail-under 0.67 --limit 6", 3, "is 0.667"),
        ("--fail-under 0.5 --set calls=0", 3, "10 of 10 problems were stopped by the cap on calls"),
        ("--fail-under 0.9 --metric own.py:nan_on_zero", 3, "its score is nan"),
    ],
)
def test_the_gate_sets_the_exit_status_and_says_why(thoughts, options, status, reason):
    result = thoughts("eval", f"--limit 10 {options} --json")
    assert result.exit_code == status and reason in result.stderr
    assert json.loads(result.stdout)["passed"] is (status == 0)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("eval", "--fail-under 80", "scores from 0 to 1"),
        ("eval", "--fail-under nan", "a score of 0 or more"),
        ("eval", "--fail-under -1", "a score of 0 or more"),
        ("optimize", "--rival ours", "--rival takes"),
        ("optimize", "--rival absent.json", "absent.json"),
        ("optimize", "--rival own.py:nan_on_zero", "is not a dspy.Module"),
        ("optimize", "--rival a=own.py:Adder --rival a=own.py:Adder", "Two rivals"),
        ("optimize", "--rival direct=own.py:Adder", "has a row named"),
    ],
)
def test_a_bad_option_is_refused_before_any_call(thoughts, command, options, message):
    result = thoughts(command, options)
    assert result.exit_code == 1 and message in result.stderr and not thoughts.lm.engine.calls


def test_rivals_are_saved_programs_or_modules_and_none_is_overwritten(thoughts, tmp_path):
    dt.SelfConsistency(SUM, lm=thoughts.lm, adapter="compact").save(old := tmp_path / "tuned.json")
    before, options = old.read_bytes(), "--trials=2 --candidates=0 --no-baselines --rival tuned.json"
    assert "it is an input" in thoughts("optimize", options).stderr
    lines = thoughts("optimize", f"{options} --rival ours=own.py:Adder --out new.json").stdout.splitlines()
    assert {"tuned.json", "ours"} <= {line.partition(" ")[0] for line in lines} and len(lines) <= 24
    assert any(line.startswith("Keep ours") for line in lines)
    assert old.read_bytes() == before and not (tmp_path / "new.baseline.json").exists()
