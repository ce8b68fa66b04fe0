"""What a command shows: its result on stdout, and progress and errors on stderr."""

import logging
import os
import re
import sqlite3
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import Any

import typer
from pydantic_core import to_json
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from dspy_thoughts.search.views.terminal import as_text

# The interval between progress lines when stderr is not a terminal.
LOG_INTERVAL_SECONDS = 15
# Error messages name both the Python and the CLI form, as in "task= or --task". The CLI removes the first.
PYTHON_FORM = re.compile(r"\b\w+(?:=|\(\)) or (?=--)")

errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show(*renderables: Any) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)
    for item in renderables:
        console.print(as_text(item) if isinstance(item, str) else item, soft_wrap=isinstance(item, str))


def show_json(value: Any) -> None:
    print(to_json(value, fallback=str, ensure_ascii=True).decode())


class ProgressDisplay:
    """Shows a progress bar for the current stage and a line for each finished one. Without a terminal, only lines."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("Starting", total=None, details="")
        self._status: Any = None
        self._since = self._last_line = time.monotonic()
        self._first_done: tuple[float, int] | None = None
        """The stage's first progress, and its time. A stage that resumes did not do that much by then."""

    def __call__(self, status: Any) -> None:
        now = time.monotonic()
        if not self._status or status.stage != self._status.stage:
            self.finish(status)
            self._since = self._last_line = now
            self._first_done = None
            self._bar.reset(self._task, description=status.stage)
        self._status, details = status, _details(status)
        if status.done and not self._first_done:
            self._first_done = now, status.done
        start, done = self._first_done or (now, 0)
        if done < status.done < status.total:
            left = (now - start) * (status.total - status.done) / (status.done - done)
            details.append(f"about {timedelta(seconds=round(left))} left in this stage")
        self._bar.update(self._task, completed=status.done, total=status.total, details="; ".join(details))
        if not errors.is_terminal and now - self._last_line > LOG_INTERVAL_SECONDS:
            self._last_line = now
            errors.print("; ".join([f"{status.stage}: {status.done} of {status.total}", *details]))

    def finish(self, latest: Any = None) -> None:
        if self._status:
            done = f"{self._status.stage}: done in {time.monotonic() - self._since:.0f} s"
            errors.print("; ".join([done, *_details(latest or self._status)]))


def _details(status: Any) -> list[str]:
    dollars = f", ${status.dollars:.2f}" if status.dollars else ""
    best = [] if status.best is None else [f"best score {status.best:.2f}"]
    return [*best, f"spent {status.calls:,} calls, {status.tokens:,} tokens{dollars}"]


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        errors.print(as_text(record.getMessage()))


@contextmanager
def working() -> Iterator[ProgressDisplay]:
    """Keep stdout for the result, and turn a failure into one line and an exit status."""
    from dspy_thoughts.lm.cache import scope_until_finished

    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("TQDM_DISABLE", "1")
    # DSPy warns of each reply that is cut off, and its teleprompters log each call that a cap or a failure ends.
    for name in ("clients.lm", "teleprompt", "evaluate", "utils.parallelizer", "propose"):
        logging.getLogger(f"dspy.{name}").setLevel(logging.CRITICAL)
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # It logs a traceback, and then raises.
    # A storage failure also raises in Optuna's heartbeat thread. Suppress that second traceback.
    previous_hook = threading.excepthook
    threading.excepthook = lambda event: _storage_failure(event.exc_value) or previous_hook(event)
    texts = [TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[details]}")]
    columns = texts[0], BarColumn(12), MofNCompleteColumn(), texts[1]
    bar = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=False)
    logging.getLogger("dspy_thoughts").addHandler(handler := _LogHandler())
    command = [str(Path.cwd()), *sys.argv[1:]]
    try:
        with bar, redirect_stdout(sys.stderr), warnings.catch_warnings(), scope_until_finished(command):
            warnings.showwarning = lambda message, *_, **__: errors.print(as_text(f"Warning: {message}"))
            display = ProgressDisplay(bar)
            yield display
            display.finish()
    except KeyboardInterrupt:
        errors.print("Interrupted. The replies so far are cached, so the same command goes on from here.")
        raise typer.Exit(130) from None
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        errors.print("Error: " + as_text(PYTHON_FORM.sub("", " ".join(message.split()))))
        raise typer.Exit(1) from None
    finally:
        logging.getLogger("dspy_thoughts").removeHandler(handler)
        threading.excepthook = previous_hook


def _message(error: BaseException | None) -> str | None:
    """Return an error's message for the user, or None for a bug, which needs its traceback."""
    from dspy.utils.exceptions import LMError

    from dspy_thoughts.eval.metric_errors import BROKEN
    from dspy_thoughts.lm.secrets import scrubbed

    if notes := [note for note in getattr(error, "__notes__", ()) if note.startswith(BROKEN)]:
        return notes[0]
    if isinstance(error, ValueError | OSError | ImportError | LMError):
        return scrubbed(str(error))
    if cause := _storage_failure(error):
        return scrubbed(f"The storage failed: {getattr(cause, 'orig', cause)}. Mend that, and run this again.")
    return None


def _storage_failure(error: BaseException | None) -> BaseException | None:
    """Return the underlying database error, if any. Optuna and MLflow wrap it in their own."""
    from sqlalchemy.exc import DBAPIError

    while error and not isinstance(error, DBAPIError | sqlite3.Error):
        error = error.__cause__ or error.__context__
    return error
