"""The README and the tutorials run on a scripted model, with small jobs. `make test-package` runs them as written."""

import re

import openpyxl
import pytest

from fakes.hosted import follows_tutorials
from fakes.manual_pages import ROOT, run_page
from fakes.scripted import scripted

SMALL = "--trials 2 --candidates 1 --train 3 --val 2 --test 2 --no-baselines --no-ablations"


def smaller(code):
    code = code.replace("sample_contracts.py 60", "sample_contracts.py 16")
    code = code.replace("thoughts optimize", f"thoughts optimize {SMALL}")
    return re.sub(r"ThoughtTuner\((?=rivals)", "ThoughtTuner(trials=2, candidates=0, baselines=False, ", code)


def follow(page, folder, monkeypatch):
    """Follow the page with no adapter configured, so that each program gets a hosted model's default."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr("dspy_thoughts.CompactAdapter", lambda: None)
    return run_page(page, scripted(follows_tutorials), monkeypatch, smaller)


@pytest.fixture(scope="module")
def contracts(tmp_path_factory):
    """A folder in which the first tutorial has been followed."""
    folder = tmp_path_factory.mktemp("contracts")
    (folder / "examples").symlink_to(ROOT / "examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dspy_thoughts.tracking.runs.Tracker.attempt", lambda *_: None)
        follow("tutorial-pdfs", folder, patch)
    return folder


def test_the_first_tutorial_fills_a_sheet_from_pdfs(contracts):
    header, *rows = openpyxl.load_workbook(contracts / "terms.xlsx").active.values
    first = dict(zip(header, rows[0], strict=True))
    assert (len(rows), first["file"], first["law"], first["fee"]) == (16, "00.pdf", "Ohio", None)
    assert "Ohio" in first["law (quote)"]


def test_the_readme_compiles_compares_and_loads(contracts, monkeypatch):
    names = follow("README", contracts, monkeypatch)
    assert names["tuned"].report.test["one call"].score.mean == 1
    assert names["pred"].search.fields["law"].sources[0].page


def test_several_models_are_merged_and_picked_by_price(contracts, monkeypatch):
    pred = follow("tutorial-models", contracts, monkeypatch)["pred"]
    assert pred.law == "Ohio" and pred.search.cost <= 0.005


@pytest.mark.slow
@pytest.mark.tracked
def test_a_program_is_gated_run_registered_and_served(contracts, monkeypatch, capsys):
    assert follow("tutorial-deploy", contracts, monkeypatch)["pred"].parties == ["Alder Freight", "Birch Foods"]
    assert '"law":"Ohio"' in capsys.readouterr().out


def test_a_tree_is_tuned_on_the_users_own_task(tmp_path, monkeypatch):
    assert follow("tutorial-tree", tmp_path, monkeypatch)["pred"].search.calls_by_role["evaluator"]
