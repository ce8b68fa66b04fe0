"""Keep a tuning's programs beside its recording, so that their test rows replay with no model and no tuning."""

import contextlib
import json
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dspy_thoughts as dt
from dspy_thoughts.cli.app import app
from dspy_thoughts.tracking.runs import slug
from recording import FOLDER


def path_of(name: str, method: str = "tuned") -> Path:
    return FOLDER / (f"{name}.json" if method == "tuned" else f"{name}.{slug(method)}.json")


def load_program(name: str, method: str = "tuned", rows: Sequence[str] = (), **options: Any) -> Any:
    """`rows` are the texts of the public file's rows, from which the demos are filled in."""
    path = path_of(name, method)
    if not rows:
        return dt.load(path, **options)
    state = json.loads(path.read_text(), object_hook=lambda node: _quoted(node, rows))
    with tempfile.TemporaryDirectory() as folder:
        (filled := Path(folder, path.name)).write_text(json.dumps(state))
        for weights in FOLDER.glob("lora-*.safetensors"):
            Path(folder, weights.name).symlink_to(weights)
        return dt.load(filled, **options)


def keep_programs(name: str, report: Any, rows: Sequence[str] = ()) -> None:
    """Save every method of the test, and every ablation."""
    for method in [*report.test, *report.ablations]:
        if method != "empty answer":
            keep_program(name, method, report.program(method), rows)


def keep_program(name: str, method: str, program: Any, rows: Sequence[str] = ()) -> None:
    """Any text of a demo that stands in `rows` is kept as its place there."""
    program.save(path := path_of(name, method))
    if rows:
        state = json.loads(path.read_text())
        for role in (part for part in state.values() if "demos" in part):
            role["demos"] = _by_row_number(role["demos"], rows)
        path.write_text(json.dumps(state, separators=(",", ":")) + "\n")


def _by_row_number(node: Any, rows: Sequence[str]) -> Any:
    if isinstance(node, list):
        return [_by_row_number(item, rows) for item in node]
    if isinstance(node, dict):
        return {name: _by_row_number(value, rows) for name, value in node.items()}
    for number, row in enumerate(rows if isinstance(node, str) else ()):
        if (start := row.find(node)) >= 0:
            return {"row": number, "start": start, "end": start + len(node)}
    return node


def _quoted(node: dict[str, Any], rows: Sequence[str]) -> Any:
    return rows[node["row"]][node["start"] : node["end"]] if node.keys() == {"row", "start", "end"} else node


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
