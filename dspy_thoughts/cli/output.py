"""What a command shows: its result on stdout, and progress and errors on stderr."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer
from pydantic_core import to_json
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show(*renderables: Any) -> None:
    from dspy_thoughts.eval.tables import as_text

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)
    for item in renderables:
        console.print(as_text(item) if isinstance(item, str) else item, soft_wrap=isinstance(item, str))


def show_json(value: Any) -> None:
    print(to_json(value, fallback=str).decode())


class Stages:
    """A progress bar for the stage in hand, and a line for each that is done. With no terminal, just the lines."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("Starting", total=None)
        self._stage, self._since = "", time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage:
            self.finish()
            self._stage, self._since = stage, time.monotonic()
            self._bar.reset(self._task, description=stage)
        self._bar.update(self._task, completed=done, total=total)
        if not errors.is_terminal and total >= 20 and done and done % (total // 4) == 0 and done < total:
            errors.print(f"{stage}: {done} of {total}")

    def finish(self) -> None:
        if self._stage:
            errors.print(f"{self._stage}: done in {time.monotonic() - self._since:.0f} s")


@contextmanager
def working() -> Iterator[Stages]:
    """Keep stdout for the result, and turn a failure into one line and an exit status."""
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("TQDM_DISABLE", "1")
    # DSPy warns of each reply that is cut off, and its teleprompters log each call that a cap or a failure ends.
    for name in ("clients.lm", "teleprompt", "evaluate", "utils.parallelizer", "propose"):
        logging.getLogger(f"dspy.{name}").setLevel(logging.CRITICAL)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=False)
    try:
        with bar, redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: errors.print(f"Warning: {message}")
            stages = Stages(bar)
            yield stages
            stages.finish()
    except Exception as error:
        from dspy.utils.exceptions import LMError

        from dspy_thoughts.eval.tables import as_text

        # Anything else is a bug, in a task or here, and its traceback is the way to it.
        if not isinstance(error, ValueError | OSError | ImportError | LMError):
            raise
        errors.print("Error: " + as_text(" ".join(str(error).split())))
        raise typer.Exit(1) from None
