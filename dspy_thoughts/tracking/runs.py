"""Log to MLflow runs. If the store fails or times out, logging stops and the work continues."""

import asyncio
import logging
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from mlflow.entities import Metric, Param, RunStatus, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.loop import in_thread, wait
from dspy_thoughts.tracking.prompts import add_prompt, link_prompts
from dspy_thoughts.tracking.store import Experiment

logger = logging.getLogger(__name__)

T = TypeVar("T")

# One second is added per megabyte uploaded. MLflow's own retries can last for minutes.
TIMEOUT_SECONDS = 60
RESULTS = "results.json"
# The longest tag that every store takes.
MAX_DESCRIPTION = 5000


class Tracker:
    def __init__(self, experiment: str) -> None:
        self.experiment = Experiment(experiment)
        self.is_down = False
        """Set after a failure. No request is made until it is cleared."""
        self._opened: tuple[Any, str] | None = None

    @property
    def uri(self) -> str:
        return scrubbed(self.experiment.uri)

    @property
    def opened(self) -> tuple[Any, str]:
        # Not a `cached_property`: in Python 3.11 all instances share its lock, so one hung server would stop them all.
        self._opened = self._opened or self.experiment.open()
        return self._opened

    def attempt(self, work: Callable[[Any], T], size: int = 0) -> T | None:
        """Return `work(client)`, or None if MLflow fails or times out."""
        try:
            job = partial(in_thread, lambda: work(self.opened[0]))
            return None if self.is_down else wait(lambda: asyncio.wait_for(job(), TIMEOUT_SECONDS + size / 1e6))
        except Exception as error:
            original = getattr(error.__cause__, "orig", error)  # The database's message, without the SQL.
            self.is_down, cause = True, scrubbed(" ".join(str(original).split()))[:300] or "it does not answer"
            logger.warning("MLflow at %s has failed, and the work goes on without it: %s", self.uri, cause)
            return None

    def start(self, *words: str) -> "Run":
        """Start a run whose name is the words and a random four-character suffix."""
        return self.create(f"{slug('-'.join(words))}-{uuid.uuid4().hex[:4]}", self.experiment.parent_id)

    def create(self, name: str, parent_id: str | None) -> "Run":
        tags = {"mlflow.parentRunId": parent_id} if parent_id else {}
        id = self.attempt(lambda client: client.create_run(self.opened[1], run_name=name, tags=tags).info.run_id)
        return Run(self, id, name)

    def reopen(self, id: str) -> "Run | None":
        """Reopen a run. Returns None if this store does not have it, or it was deleted."""

        def name_of(client: Any) -> str | None:
            try:
                info = client.get_run(id).info
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                return None
            return info.run_name if info.lifecycle_stage == "active" else None

        return Run(self, id, name) if (name := self.attempt(name_of)) else None


class Run:
    """An MLflow run. As a context manager, it sets the final status. `id` is None if it could not be created."""

    def __init__(self, tracker: Tracker, id: str | None, name: str) -> None:
        self._tracker, self.id, self.name = tracker, id, name
        self.was_stopped = False
        """If set, the run ends as KILLED, like a pruned trial in Optuna's own MLflow logging."""

    def child(self, name: str) -> "Run":
        """Create a child run. Its own name comes first, since MLflow's table truncates long names."""
        return self._tracker.create(f"{slug(name)}/{self.name}", self.id)

    def log_prompts(self, prompts: Mapping[str, str]) -> None:
        """Add a new version of each prompt to the prompt registry, and link it to this run."""

        def register(client: Any) -> None:
            experiment_id = self._tracker.opened[1]
            with suppress(MlflowException):  # Not every store has a prompt registry.
                added = [
                    add_prompt(client, slug(name), text, self.name, experiment_id) for name, text in prompts.items()
                ]
                link_prompts(client, self.id, added)

        self._attempt(register)

    def params(self) -> dict[str, str]:
        return self._attempt(lambda client: client.get_run(self.id).data.params) or {}

    def log(
        self,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float | None] | None = None,
        tags: Mapping[str, Any] | None = None,
        curve: Sequence[Mapping[str, float]] = (),
    ) -> None:
        """`curve` holds metrics by step."""
        now = int(time.time() * 1000)
        steps = [*enumerate(curve), (0, metrics or {})]
        batch = {
            "params": [Param(_key(name), str(value)) for name, value in (params or {}).items()],
            "metrics": [Metric(_key(k), v, now, n) for n, step in steps for k, v in step.items() if v is not None],
            "tags": [RunTag(name, str(value)) for name, value in (tags or {}).items()],
        }
        self._attempt(lambda client: client.log_batch(self.id, **batch))

    def log_files(self, files: Mapping[str, bytes]) -> None:
        self._attempt(lambda client: upload(client, self.id, files), sum(map(len, files.values())))

    def log_table(self, file: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Log a table, unless it has no rows."""
        if rows:
            columns = {name: [row[name] for row in rows] for name in rows[0]}
            self._attempt(lambda client: client.log_table(self.id, columns, file))

    def describe(self, text: str) -> None:
        """Set the run's description. MLflow reads that as Markdown, so each line is indented as code."""
        code = "\n".join(f"    {line}" for line in text.splitlines())
        self.log(tags={MLFLOW_RUN_NOTE: code[:MAX_DESCRIPTION]})

    def __enter__(self) -> Self:
        self._attempt(lambda client: client.update_run(self.id, status="RUNNING"))
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        status = "FAILED" if kind else "FINISHED"
        if kind is KeyboardInterrupt or self.was_stopped:
            status = "KILLED"
        code, now = RunStatus.from_string(status), int(time.time() * 1000)
        # Not `set_terminated`, which prints the run's URL with any password in it.
        self._attempt(lambda client: client._tracking_client.store.update_run_info(self.id, code, now, None))

    def _attempt(self, work: Callable[[Any], T], size: int = 0) -> T | None:
        return self._tracker.attempt(work, size) if self.id else None


def upload(client: Any, run_id: str | None, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        client.log_artifacts(run_id, folder)


def slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-").lower()[:100]


def _key(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name)
