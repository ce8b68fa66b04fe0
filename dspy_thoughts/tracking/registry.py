"""Programs in MLflow's model registry, as their JSON. MLflow's own DSPy flavour would pickle them, key and all."""

import re
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.saving.identity import changes_since, changes_since_test
from dspy_thoughts.modules.saving.manifest import json_and_files
from dspy_thoughts.tracking.records import TuningArtifacts
from dspy_thoughts.tracking.runs import upload
from dspy_thoughts.tracking.store import DEFAULT_EXPERIMENT, Experiment, as_value_errors, exist_ok, read_client

PROGRAM = "data/program.json"
LINEAGE = (
    "run_name",
    "score",
    "score_low",
    "score_high",
    "tokens",
    "metric",
    "split",
    "problems",
    "train_digest",
    "val_digest",
    "test_digest",
)
COLUMN_TYPES = {str: "string", int: "long", float: "double", bool: "boolean"}


def register(program: SearchModule, name: str, *, run_id: str | None = None) -> str:
    """Add the program to MLflow's registry as a new version of `NAME` or `NAME@ALIAS`, and return the version's URI.

    The version links to the run of the program's tuning or trial, or to `run_id`, and is tagged with its score and
    data. A program that has changed since then gets no score.

    Example:
        register(tuned, "sums@champion")
        tot = load("models:/sums@champion")
    """
    if not isinstance(program, SearchModule):
        raise ValueError("Only a search can be registered. Save a pipeline with DSPy's own save.")
    name, alias = _name_and_alias(name)
    state, weights = json_and_files(program)
    files = {"MLmodel": _manifest(program), PROGRAM: state} | {f"data/{file}": own for file, own in weights.items()}
    folder = f"model-{uuid.uuid4().hex[:8]}"
    with as_value_errors():
        if _is_unity_catalog() and name.count(".") != 2:
            raise ValueError(f"Unity Catalog names a model CATALOG.SCHEMA.NAME, and {name!r} is not of that form.")
        client, experiment_id = Experiment(DEFAULT_EXPERIMENT).open()
        is_unchanged = not _changes(program)
        linked = _find_run(client, run_id or (_own_run_id(program) if is_unchanged else None))
        run = linked.info if linked else _new_run(client, experiment_id, name)
        upload(client, run.run_id, {f"{folder}/{file}": content for file, content in files.items()})
        with exist_ok():
            client.create_registered_model(name)
        source = f"{run.artifact_uri}/{folder}"
        tags = _lineage(linked) if linked and is_unchanged else {}
        version = client.create_model_version(name, source, run.run_id, tags=tags).version
        if alias:
            client.set_registered_model_alias(name, alias, version)
    return f"models:/{name}/{version}"


def _name_and_alias(name: str) -> tuple[str, str | None]:
    if not (found := re.fullmatch(r"([\w.-]+)(?:@(?!latest$|v\d+$)([\w-]+))?", name)):
        raise ValueError(
            f"{name!r} is not NAME or NAME@ALIAS, in letters, digits and dashes. MLflow keeps `latest` and `v1`."
        )
    return found[1], found[2]


def download(uri: str, folder: str) -> Path:
    """Return the program's file, with its weights beside it."""
    if not (found := re.fullmatch(r"models:/([^/@']+)(?:@(.+)|/(\d+|latest))", uri)):
        raise ValueError(f"{uri} is not models:/NAME@ALIAS, models:/NAME/VERSION or models:/NAME/latest.")
    with as_value_errors():
        client = read_client()
        version = found[3] or client.get_model_version_by_alias(found[1], found[2]).version
        if version == "latest":
            client.get_registered_model(found[1])  # It raises for a name that is not there.
            versions = [int(own.version) for own in client.search_model_versions(f"name = '{found[1]}'")]
            version = str(max(versions, default=1))
        # Unity Catalog gives the credentials for a version's files only through its models:/ URI.
        by_name = f"models:/{found[1]}/{version}"
        source = by_name if _is_unity_catalog() else client.get_model_version_download_uri(found[1], version)
        model = Path(mlflow.artifacts.download_artifacts(source, dst_path=folder, tracking_uri=client.tracking_uri))
    if not (model / PROGRAM).is_file():
        raise ValueError(f"{uri} was not registered by dspy-thoughts.")
    return model / PROGRAM


def _is_unity_catalog() -> bool:
    return mlflow.get_registry_uri().startswith(("databricks-uc", "uc:"))


def _changes(program: SearchModule) -> list[str]:
    """Return what has changed since the program was scored. A version holds no address, so a server does not count."""
    origin = program.tuning.origin
    changes = changes_since(program, origin.program) if origin else changes_since_test(program)
    return [name for name in changes if name != "server"]


def _own_run_id(program: SearchModule) -> str | None:
    """Return the run of the trial that the program was picked from, or of the tuning that tested it."""
    if origin := program.tuning.origin:
        with suppress(ValueError):  # It was tuned with another store.
            return origin.run_id if origin.name == "tuned" else TuningArtifacts(origin.run_id).child_id(origin.name)
        return None
    return program.tuning.test.run_id if program.tuning.test else None


def _find_run(client: Any, run_id: str | None) -> Any:
    with suppress(MlflowException):
        return client.get_run(run_id) if run_id else None
    return None


def _lineage(run: Any) -> dict[str, str]:
    facts = {**run.data.params, **run.data.metrics, "run_name": run.info.run_name}
    return {name: str(facts[name]) for name in LINEAGE if name in facts}


def _new_run(client: Any, experiment_id: str, name: str) -> Any:
    run = client.create_run(experiment_id, run_name=f"register-{name}").info
    client.update_run(run.run_id, status="FINISHED")
    return run


def _column(name: str, annotation: Any, required: bool) -> ColSpec:
    return ColSpec(COLUMN_TYPES.get(annotation) or AnyType(), name, required)


def _manifest(program: SearchModule) -> bytes:
    """Return the MLmodel file. It lists no requirements: this is not on PyPI, where anyone could take its name."""
    inputs = [_column(name, f.annotation, f.is_required()) for name, f in program.signature.input_fields.items()]
    # Unity Catalog requires an output schema. Any output may be None.
    types = {name: field.annotation for name, field in program.signature.output_fields.items()}
    outputs = [_column(name, kind, False) for name, kind in {"reasoning": str, **types, "search": dict}.items()]
    model = Model(signature=ModelSignature(Schema(inputs), Schema(outputs)))
    mlflow.pyfunc.add_to_model(model, loader_module="dspy_thoughts.serving", data=PROGRAM)
    return model.to_yaml().encode()
