"""The `thoughts` command: arguments and printing, nothing else."""

from dspy_thoughts.cli.app import app


def main() -> None:
    app(prog_name="thoughts")
