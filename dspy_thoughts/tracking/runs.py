"""MLflow runs, through a client of our own, so that the user's active run and settings stay as they are."""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

DEFAULT_STORE = Path("mlruns")


class Run:
    """One run. As a context manager, it ends as finished, failed or killed."""

    def __init__(self, client: Any, experiment_id: str, id: str) -> None:
        self._client, self._experiment_id, self.id = client, experiment_id, id
        # A server's URL may hold a password.
        self.tracking_uri: str = re.sub(r"//[^/]*@", "//", client.tracking_uri)

    @classmethod
    def start(cls, experiment: str, name: str) -> Self:
        """A run on the tracking server that the user has set or, with none, in `mlruns/` of the working folder."""
        client, artifacts = _connect()
        found = client.get_experiment_by_name(experiment)
        experiment_id = found.experiment_id if found else client.create_experiment(experiment, artifacts)
        return cls(client, experiment_id, client.create_run(experiment_id, run_name=name).info.run_id)

    @classmethod
    def reopen(cls, id: str) -> Self | None:
        """None if this tracking server does not have the run, or it was deleted."""
        client, _ = _connect()
        try:
            info = client.get_run(id).info
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if info.lifecycle_stage != "active":
            return None
        client.update_run(id, status="RUNNING")
        return cls(client, info.experiment_id, id)

    def child(self, name: str) -> "Run":
        run = self._client.create_run(self._experiment_id, run_name=name, tags={"mlflow.parentRunId": self.id})
        return Run(self._client, self._experiment_id, run.info.run_id)

    def params(self) -> dict[str, str]:
        return self._client.get_run(self.id).data.params

    def log(
        self,
        params: Mapping[str, Any],
        metrics: Mapping[str, float | None] | None = None,
        tags: Mapping[str, Any] | None = None,
        files: Mapping[str, str] | None = None,
    ) -> None:
        now = int(time.time() * 1000)
        known = {_plain(name): value for name, value in (metrics or {}).items() if value is not None}
        self._client.log_batch(
            self.id,
            params=[Param(_plain(name), str(value)) for name, value in params.items()],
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


def _plain(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name)


def _connect() -> tuple[Any, str | None]:
    """A client, and where a new experiment keeps its artifacts if that is not the server's choice."""
    if mlflow.is_tracking_uri_set():
        return mlflow.MlflowClient(), None
    store = DEFAULT_STORE.resolve()
    store.mkdir(exist_ok=True)
    return mlflow.MlflowClient(f"sqlite:///{store / 'mlflow.db'}"), (store / "artifacts").as_uri()
