import gc
import os
from pathlib import Path

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "true"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["OMP_NUM_THREADS"] = "1"  # Each core has a worker already.

import dspy
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
dspy.configure_cache(enable_disk_cache=False)

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """Keep each worker on one core. Threads that take turns at the GIL are much slower across cores."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and hasattr(os, "sched_setaffinity") and config.option.markexpr != "slow":
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])


def pytest_collection_finish():
    """The libraries' millions of objects would make each full collection take a second."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_logfinish():
    """So would those of a library that a test imports later, and such a pause uses up a test's deadline."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _untracked(request, monkeypatch):
    """Runs and plots are half the time of a small tuning, so only the tests marked `tracked` reach MLflow."""
    if not request.node.get_closest_marker("tracked"):
        monkeypatch.setattr("dspy_thoughts.tracking.runs.Tracker.attempt", lambda *_: None)


@pytest.fixture(autouse=True)
def _no_default_training(request, monkeypatch):
    """It downloads an encoder, so only the tests marked `real_model` have it."""
    if not request.node.get_closest_marker("real_model"):
        monkeypatch.setattr("dspy_thoughts.optimize.training.step.has_torch", lambda: False)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("dspy_thoughts.lm.retries.FIRST_PAUSE", 0.02)


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the papers' data files are not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def _store(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


@pytest.fixture
def workdir(_store, monkeypatch):
    """One working folder for all tests that track, since a new MLflow store takes seconds to create."""
    monkeypatch.chdir(_store)
    return _store
