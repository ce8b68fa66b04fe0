"""MLflow runs, through a client of our own, so that the user's active run and settings stay as they are."""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import mlflow
from mlflow.entities import Metric, Param, RunTag

DEFAULT_STORE = Path("mlruns")


class Run:
    """One run. As a context manager, it ends as finished, failed or killed."""

    def __init__(self, client: Any, experiment_id: str, name: str, parent: str | None = None) -> None:
        self._client, self._experiment_id = client, experiment_id
        tags = {"mlflow.parentRunId": parent} if parent else {}
        self.id: str = client.create_run(experiment_id, run_name=name, tags=tags).info.run_id
        # A server's URL may hold a password.
        self.tracking_uri: str = re.sub(r"//[^/]*@", "//", client.tracking_uri)

    @classmethod
    def start(cls, experiment: str, name: str) -> Self:
        """A run on the tracking server that the user has set or, with none, in `mlruns/` of the working folder."""
        uri = artifacts = None
        if not mlflow.is_tracking_uri_set():
            store = DEFAULT_STORE.resolve()
            store.mkdir(exist_ok=True)
            uri, artifacts = f"sqlite:///{store / 'mlflow.db'}", (store / "artifacts").as_uri()
        client = mlflow.MlflowClient(uri)
        found = client.get_experiment_by_name(experiment)
        return cls(client, found.experiment_id if found else client.create_experiment(experiment, artifacts), name)

    def child(self, name: str) -> "Run":
        return Run(self._client, self._experiment_id, name, parent=self.id)

    def log(
        self,
        params: Mapping[str, Any],
        metrics: Mapping[str, float | None] | None = None,
        tags: Mapping[str, Any] | None = None,
        files: Mapping[str, str] | None = None,
    ) -> None:
        now = int(time.time() * 1000)
        known = {re.sub(r"[^\w.]", "_", name): value for name, value in (metrics or {}).items() if value is not None}
        self._client.log_batch(
            self.id,
            params=[Param(name, str(value)) for name, value in params.items()],
            metrics=[Metric(name, value, now, 0) for name, value in known.items()],
            tags=[RunTag(name, str(value)) for name, value in (tags or {}).items()],
        )
        for name, text in (files or {}).items():
            self._client.log_text(self.id, text, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        status = "FINISHED" if kind is None else "KILLED" if kind is KeyboardInterrupt else "FAILED"
        self._client.set_terminated(self.id, status)
