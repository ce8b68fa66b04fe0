"""The `thoughts` command: arguments and printing, nothing else."""

import io
import sys

from dspy_thoughts.cli.app import app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows cannot encode most characters.
    app(prog_name="thoughts")
