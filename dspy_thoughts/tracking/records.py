"""Read runs back from MLflow."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dspy_thoughts.tracking.runs import RESULTS
from dspy_thoughts.tracking.store import client_to_read, plain_errors

KIND = "thoughts.kind"


class Record(NamedTuple):
    id: str
    name: str
    params: dict[str, str]
    prompts: dict[str, str]
    results: list[dict[str, Any]]


def read_runs(names: Sequence[str]) -> list[Record]:
    """Each name is a run's id, the start of one, a run's name, or an experiment: its tunings and evaluations."""
    with plain_errors():
        client = client_to_read()
        experiments = {experiment.name: experiment.experiment_id for experiment in client.search_experiments()}
        runs, page = [], None
        while experiments and (page is None or page.token):
            query = list(experiments.values()), f"tags.`{KIND}` != ''"
            runs += (page := client.search_runs(*query, order_by=["start_time"], page_token=page and page.token))
        found = {run.info.run_id: run for name in names for run in _named(name, runs, experiments)}
        return [_record(client, run) for run in found.values()]


def _named(name: str, runs: list[Any], experiments: dict[str, str]) -> list[Any]:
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
        results, prompts = (Path(client.download_artifacts(run.info.run_id, n, folder)) for n in (RESULTS, "prompts"))
        table = json.loads(results.read_bytes())
        texts = {file.stem: file.read_text("utf-8") for file in sorted(prompts.glob("*.txt"))}
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    return Record(run.info.run_id, run.info.run_name, run.data.params, texts, rows)
