"""Checkpoints and spend of a tuning, stored in the same database as its Optuna study."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from math import isfinite
from typing import Any, TypeVar

import optuna
import sqlalchemy as sql
from pydantic import TypeAdapter
from pydantic_core import to_json
from sqlalchemy.dialects.mysql import LONGTEXT

T = TypeVar("T")

# A worker that has missed this many heartbeats is considered dead.
MISSED_BEATS = 3
POLL_SECONDS = 0.25
FIGURES = ("calls", "tokens", "dollars")
ACCOUNT_COLUMNS = (*FIGURES, "counted_calls", "counted_tokens")

_tables = sql.MetaData()
_stages = sql.Table(
    "thoughts_stages",
    _tables,
    sql.Column("study", sql.String(200), primary_key=True),
    sql.Column("name", sql.String(200), primary_key=True),
    sql.Column("result", sql.Text().with_variant(LONGTEXT(), "mysql", "mariadb")),
    sql.Column("worker", sql.String(32)),
    sql.Column("heartbeat", sql.DateTime),
)
_is_finished = _stages.c.result.is_not(None)
_accounts = sql.Table(
    "thoughts_accounts",
    _tables,
    sql.Column("study", sql.String(200), primary_key=True),
    *(sql.Column(name, sql.Double, nullable=False, default=0) for name in ACCOUNT_COLUMNS),
)


class Store:
    """One study's stage results and spend, shared by its workers. With no URL, it is held in memory."""

    def __init__(self, url: str | None, study: str, heartbeat: int = 10) -> None:
        self.study, self.heartbeat = study, heartbeat
        self._worker, self._lock = uuid.uuid4().hex, threading.Lock()
        self.optuna, self._engine = _connect(url, heartbeat)
        with suppress(sql.exc.IntegrityError):
            self._do(sql.insert(_accounts).values(study=study))

    def close(self) -> None:
        self._engine.dispose()

    def once(self, name: str, kind: type[T], work: Callable[[], T]) -> T:
        """Return a stage's stored result, waiting if another worker is computing it. Otherwise run `work()`."""
        while not (stored := self._results(_stages.c.name == name)):
            if not self._claim(name):
                time.sleep(POLL_SECONDS)
                continue
            with self._keep_claim(name) as mine:
                result = work()
                text = to_json(result, fallback=str, bytes_mode="base64").decode()
                # If another worker has taken over the stage, no row is updated, and the loop waits for its result.
                if self._do(sql.update(_stages).where(mine).values(result=text)):
                    return result
        return TypeAdapter(kind).validate_json(stored[0])

    def all(self, prefix: str, kind: type[T]) -> list[T]:
        stored = self._results(_stages.c.name.startswith(prefix, autoescape=True))
        return list(map(TypeAdapter(kind).validate_json, stored))

    def count(self, prefix: str) -> int:
        done = self._in_study(_stages) & _stages.c.name.startswith(prefix, autoescape=True) & _is_finished
        return self._do(sql.select(sql.func.count()).where(done))[0][0]

    def in_other_studies(self, name: str, unless: str) -> dict[str, Any]:
        """Return this stage's result in each other study that has no stage beginning with `unless`."""
        ended = sql.select(_stages.c.study).where(_stages.c.name.startswith(unless), _is_finished)
        wanted = ~self._in_study(_stages) & (_stages.c.name == name) & _is_finished
        rows = self._do(sql.select(_stages.c.study, _stages.c.result).where(wanted, _stages.c.study.not_in(ended)))
        return {study: json.loads(result) for study, result in rows}

    def result_in(self, study: str, name: str) -> Any:
        """Return this stage's result in any tuning, or None."""
        rows = self._do(sql.select(_stages.c.result).where(_stages.c.study == study, _stages.c.name == name))
        return json.loads(rows[0][0] or "null") if rows else None

    def account(self) -> dict[str, float]:
        return dict(self._do(sql.select(_accounts).where(self._in_study(_accounts)))[0]._mapping)

    def draw(self, amount: Sequence[float], limit: Sequence[float] = (), counted: Sequence[int] = (0, 0)) -> bool:
        """Atomically add to the spend, or return False if it would exceed the limit. A negative amount refunds."""
        changes = dict(zip(ACCOUNT_COLUMNS, map(float, (*amount, *counted)), strict=True))
        totals = {name: _accounts.c[name] + change for name, change in changes.items()}
        fits = [totals[name] <= float(most) for name, most in zip(FIGURES, limit, strict=False) if isfinite(most)]
        return bool(self._do(sql.update(_accounts).where(self._in_study(_accounts), *fits).values(totals)))

    def _claim(self, name: str) -> bool:
        now = self._now()
        with suppress(sql.exc.IntegrityError):
            if not self._do(sql.select(_stages.c.name).where(self._in_study(_stages), _stages.c.name == name)):
                self._do(sql.insert(_stages).values(study=self.study, name=name, worker=self._worker, heartbeat=now))
                return True
        cutoff = now - timedelta(seconds=MISSED_BEATS * self.heartbeat)
        dead = _stages.c.result.is_(None) & (_stages.c.heartbeat < cutoff)
        take_over = sql.update(_stages).where(self._in_study(_stages), _stages.c.name == name, dead)
        return bool(self._do(take_over.values(worker=self._worker, heartbeat=now)))

    @contextmanager
    def _keep_claim(self, name: str) -> Iterator[Any]:
        mine = self._in_study(_stages) & (_stages.c.name == name) & (_stages.c.worker == self._worker)
        done = threading.Event()

        def beat() -> None:
            while not done.wait(self.heartbeat):
                with suppress(sql.exc.OperationalError):  # The next heartbeat may succeed.
                    self._do(sql.update(_stages).where(mine).values(heartbeat=self._now()))

        threading.Thread(target=beat, daemon=True, name="thoughts-heartbeat").start()
        try:
            yield mine
        finally:
            done.set()
            self._do(sql.delete(_stages).where(mine, _stages.c.result.is_(None)))

    def _results(self, which: Any) -> list[str]:
        query = sql.select(_stages.c.result).where(self._in_study(_stages), which, _is_finished)
        return [result for (result,) in self._do(query)]

    def _now(self) -> Any:
        """Return the time by the database's clock, since the workers' may differ."""
        return self._do(sql.select(sql.func.now()))[0][0].replace(tzinfo=None)

    def _in_study(self, table: sql.Table) -> Any:
        return table.c.study == self.study

    def _do(self, statement: Any) -> Any:
        """Return a query's rows, or how many rows were changed."""
        with self._lock, self._engine.begin() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else result.rowcount


def _connect(url: str | None, heartbeat: int) -> tuple[optuna.storages.BaseStorage, sql.Engine]:
    if url is None:
        engine = sql.create_engine("sqlite://", poolclass=sql.StaticPool, connect_args={"check_same_thread": False})
        _tables.create_all(engine)
        return optuna.storages.InMemoryStorage(), engine
    try:
        address = sql.make_url(url)
    except (sql.exc.ArgumentError, ValueError):
        raise ValueError("The storage is not a database URL, such as sqlite:///tunings.db.") from None
    options = {"connect_args": {"timeout": 60}} if address.get_backend_name() == "sqlite" else {"pool_pre_ping": True}
    for tries_left in (2, 1, 0):
        try:
            storage = optuna.storages.RDBStorage(
                url,
                options,
                heartbeat_interval=heartbeat,
                grace_period=MISSED_BEATS * heartbeat,
                heartbeat_stale_trial_callback=optuna.storages.RetryHeartbeatStaleTrialCallback(),
            )
            _tables.create_all(storage.engine)
            break
        except ImportError as error:
            raise ImportError(
                f"The storage needs a driver ({error.__cause__}). PostgreSQL's is in [postgres]."
            ) from None
        except (sql.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            # Workers that start together on a new database race to create its tables.
            if not tries_left:
                cause = str(getattr(error, "orig", error)).splitlines()[0]
                raise ValueError(f"Cannot open the storage {address.set(query={})}: {cause}") from None
            time.sleep(1)
    return storage, storage.engine
