"""Read runs back from MLflow."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dspy_thoughts.tracking.runs import RESULTS, slug
from dspy_thoughts.tracking.store import as_value_errors, read_client

KIND = "thoughts.kind"
# Servers limit how many experiments one search may name.
EXPERIMENTS_PER_QUERY = 100


class Record(NamedTuple):
    id: str
    name: str
    params: dict[str, str]
    prompts: dict[str, str]
    results: list[dict[str, Any]]


def read_runs(names: Sequence[str]) -> list[Record]:
    """Read runs by id, the start of an id, name, or experiment."""
    with as_value_errors():
        runs, experiments = _all_runs(client := read_client())
        found = {run.info.run_id: run for name in names for run in _find_runs(name, runs, experiments)}
        return [_record(client, run) for run in found.values()]


class TuningArtifacts:
    """The artifacts of a tuning's run, and of its trials and baselines."""

    def __init__(self, name: str) -> None:
        with as_value_errors():
            self._client = read_client()
            runs, experiments = _all_runs(self._client)
        tunings = [run for run in _find_runs(name, runs, experiments) if run.data.tags[KIND] == "tuning"]
        if len(tunings) != 1:
            hint = (
                f"Give one's name, such as {tunings[-1].info.run_name}" if tunings else "`thoughts optimize` makes one"
            )
            raise ValueError(f"{name!r} stands for {len(tunings)} tunings. {hint}.")
        self.id, self.name, self.params = tunings[0].info.run_id, tunings[0].info.run_name, tunings[0].data.params
        # A study that was extended has its trials under its first run.
        own = [run for run in runs if run.data.params.get("study") == self.params["study"]]
        self._children = sorted(own, key=lambda run: run.data.tags.get("mlflow.parentRunId") == self.id)

    def names(self) -> list[str]:
        with as_value_errors():
            return [file.path for file in self._client.list_artifacts(self.id)]

    def read(self, file: str) -> bytes | None:
        return self._download(self.id, file) if file in self.names() else None

    def read_of_child(self, child: str, file: str) -> bytes:
        return self._download(self.child_id(child), file)

    def child_id(self, child: str) -> str:
        """Return the run of a trial, a baseline or an ablation."""
        names = slug(child), slug(f"ablation {child}")
        if not (found := [run for run in self._children if run.info.run_name.partition("/")[0] in names]):
            raise ValueError(f"MLflow has no run of {child} under {self.name}.")
        return found[-1].info.run_id

    def _download(self, run_id: str, file: str) -> bytes:
        with as_value_errors(), tempfile.TemporaryDirectory() as folder:
            return Path(self._client.download_artifacts(run_id, file, folder)).read_bytes()


def _all_runs(client: Any) -> tuple[list[Any], dict[str, str]]:
    """Return the finished runs, oldest first, and the experiments' ids by name."""
    experiments = {own.name: own.experiment_id for own in _all_pages(client.search_experiments)}
    ids, runs = list(experiments.values()), list[Any]()
    for start in range(0, len(ids), EXPERIMENTS_PER_QUERY):
        runs += _all_pages(
            partial(client.search_runs, ids[start : start + EXPERIMENTS_PER_QUERY], f"tags.`{KIND}` != ''")
        )
    return sorted(runs, key=lambda run: run.info.start_time), experiments


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def _find_runs(name: str, runs: list[Any], experiments: dict[str, str]) -> list[Any]:
    if name in experiments:
        own = [run for run in runs if run.info.experiment_id == experiments[name]]
        if not (found := [run for run in own if run.data.tags[KIND] in ("tuning", "evaluation")]):
            raise ValueError(f"The experiment {name!r} has no finished tuning or evaluation.")
        return found
    found = [run for run in runs if run.info.run_name == name] or [r for r in runs if r.info.run_id.startswith(name)]
    if len(found) > 1:
        raise ValueError(f"{name!r} fits {len(found)} runs. Give an id, such as {found[-1].info.run_id}.")
    if not found:
        latest = ", ".join(run.info.run_name for run in runs if "/" not in run.info.run_name)[-300:] or "none"
        raise ValueError(
            f"No experiment, and no finished run of dspy-thoughts, is called {name!r}. The latest: {latest}."
        )
    return found


def _record(client: Any, run: Any) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        table = json.loads(Path(client.download_artifacts(run.info.run_id, RESULTS, folder)).read_bytes())
        if client.list_artifacts(run.info.run_id, "prompts"):  # A user's rival has none.
            client.download_artifacts(run.info.run_id, "prompts", folder)
        texts = {file.stem: file.read_text("utf-8") for file in sorted(Path(folder, "prompts").glob("*.txt"))}
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    return Record(run.info.run_id, run.info.run_name, run.data.params, texts, rows)
