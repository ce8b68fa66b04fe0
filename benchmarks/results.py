"""Rebuild the tables of `docs/results.md` with the present code, from the recordings. A missing reply is an error.

python benchmarks/results.py $DATA
python benchmarks/results.py $DATA --table forks --record
"""

import contextlib
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import reasoning
from recording import recording

PAGE = Path(__file__).parents[1] / "docs/results.md"

TABLES: dict[str, Callable[[Path], str]] = {
    "reasoning": reasoning.tree_against_chain,
    "forks": reasoning.forks_against_fresh,
}
"""By the name that marks the table in the page. Its recording is named by the part before any dot."""


def main(
    data: Path,
    tables: Annotated[list[str] | None, typer.Option("--table", help=f"Of: {', '.join(TABLES)}.")] = None,
    record: Annotated[bool, typer.Option(help="Ask the real model for the replies that are missing.")] = False,
) -> None:
    data = data.resolve()
    for name in tables or TABLES:
        # The folder takes any MLflow runs.
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work), recording(name.partition(".")[0], record):
            table = TABLES[name](data)
        print(f"{name}\n{table}\n", flush=True)
        PAGE.write_text(with_table(PAGE.read_text(), name, table))


def with_table(page: str, name: str, table: str) -> str:
    """Replace the table that follows `<!-- name -->`."""
    marked = re.search(rf"<!-- {re.escape(name)} -->\n((?:\|.*\n)*)", page)
    if not marked:
        raise ValueError(f"{PAGE.name} has no place for the table {name}.")
    return f"{page[: marked.start(1)]}{table}\n{page[marked.end(1) :]}"


if __name__ == "__main__":
    typer.run(main)
