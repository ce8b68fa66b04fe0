"""Keep a tuning's programs beside its recording, so that their test rows replay with no model and no tuning."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dspy_thoughts as dt
from dspy_thoughts.cli.app import app
from dspy_thoughts.tracking.runs import slug
from recording import FOLDER


def path_of(name: str, method: str = "tuned") -> Path:
    return FOLDER / (f"{name}.json" if method == "tuned" else f"{name}.{slug(method)}.json")


def load_program(name: str, method: str = "tuned", **options: Any) -> Any:
    return dt.load(path_of(name, method), **options)


def keep_programs(name: str, report: Any) -> None:
    """Save every method of the test, and every ablation."""
    for method in [*report.test, *report.ablations]:
        if method != "empty answer":
            report.program(method).save(path_of(name, method))


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """For MLflow's runs and the study. A tuning that is started again resumes from its recording."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def run_command(command: str) -> Any:
    """Run `thoughts optimize ...` in this process, where a recording can answer it. Returns the tuned program."""
    results = []
    compile_program = dt.ThoughtTuner.compile

    def compile_and_keep(*arguments: Any, **options: Any) -> Any:
        results.append(compile_program(*arguments, **options))
        return results[-1]

    with patch.object(dt.ThoughtTuner, "compile", compile_and_keep):
        app(shlex.split(command)[1:], standalone_mode=False)
    return results[0]
