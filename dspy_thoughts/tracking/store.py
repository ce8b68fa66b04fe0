"""Select the MLflow store. A separate client is used, so that the user's global MLflow settings are not changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from dspy_thoughts.lm.secrets import scrubbed

DEFAULT_FOLDER = Path("mlruns")
DEFAULT_EXPERIMENT = "dspy-thoughts"
# `mlflow.set_experiment` sets this too.
ACTIVE_EXPERIMENT = "MLFLOW_EXPERIMENT_ID"


def is_default() -> bool:
    return not (mlflow.is_tracking_uri_set() or mlflow.active_run() or os.environ.get(ACTIVE_EXPERIMENT))


def store_uri() -> str:
    """Return the user's tracking URI if one is configured, or else a database in `./mlruns`."""
    return f"sqlite:///{DEFAULT_FOLDER.resolve() / 'mlflow.db'}" if is_default() else mlflow.get_tracking_uri()


def read_client() -> Any:
    """Return a client for a store that must already exist."""
    if is_default() and not (DEFAULT_FOLDER / "mlflow.db").exists():
        raise ValueError(f"There is no {DEFAULT_FOLDER}/mlflow.db in this folder, and MLFLOW_TRACKING_URI is not set.")
    return mlflow.MlflowClient(store_uri())


class Experiment:
    """The experiment to log to. If the user has an active run, new runs become its children, in its experiment."""

    def __init__(self, name: str) -> None:
        is_chosen = name != DEFAULT_EXPERIMENT
        self._id = None if is_chosen else os.environ.get(ACTIVE_EXPERIMENT)
        name = name if is_chosen else os.environ.get("MLFLOW_EXPERIMENT_NAME", name)
        self.uri, self._name, self._active = store_uri(), name, mlflow.active_run()
        self._folder = DEFAULT_FOLDER.resolve() if is_default() else None
        self.parent_id: str | None = self._active and self._active.info.run_id

    def open(self) -> tuple[Any, str]:
        """Return a client, and the experiment's id."""
        if self._folder:
            self._folder.mkdir(exist_ok=True)
        client = mlflow.MlflowClient(self.uri)
        if self._active:
            return client, self._active.info.experiment_id
        if self._id:
            return client, self._id
        if self.uri.startswith("databricks") and not self._name.startswith("/"):
            raise ValueError(
                f"Databricks names an experiment by its path, unlike {self._name!r}. Start a run there first."
            )
        if not client.get_experiment_by_name(self._name):
            with exist_ok():
                client.create_experiment(self._name, self._folder and (self._folder / "artifacts").as_uri())
        return client, client.get_experiment_by_name(self._name).experiment_id


@contextmanager
def exist_ok() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def bad_request(message: str) -> Exception:
    """Return the error that MLflow's model server answers with a 400."""
    return MlflowException.invalid_parameter_value(message)


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise ValueError(f"MLflow: {scrubbed(error.message)}") from None
