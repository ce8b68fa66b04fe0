"""Rebuild the tables of `docs/results.md` with the present code, from the recordings. A missing reply is an error.

python benchmarks/results.py $DATA
python benchmarks/results.py $DATA --table forks --record
"""

import contextlib
import logging
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import cards
import chains
import contract_evaluators
import contracts
import game24
import merging
import passages
import probe_on_chains
import reasoning
import stacking
import teaching
from recording import recording

PAGE = Path(__file__).parents[1] / "docs/results.md"

TABLES: dict[str, Callable[[Path], str]] = {
    "cards": cards.scores,
    "cards.sizes": cards.sizes,
    "cards.review": cards.review,
    "contracts": contracts.scores,
    "contracts.one-call": contracts.against_one_call,
    "contracts.evaluators": contract_evaluators.scores,
    "teaching": teaching.scores,
    "game24": game24.scores,
    "game24.ablations": game24.ablations,
    "aime": chains.scores,
    "stacking": stacking.scores,
    "passages": passages.scores,
    "merging": merging.scores,
    "reasoning": reasoning.tree_against_chain,
    "forks": reasoning.forks_against_fresh,
    "forks.probe": probe_on_chains.scores,
}
"""By the name that marks its place in the page, if it has one. Its recording is named by the part before any dot."""


def main(
    data: Path,
    tables: Annotated[list[str] | None, typer.Option("--table", help=f"Of: {', '.join(TABLES)}.")] = None,
    record: Annotated[bool, typer.Option(help="Ask the real model for the replies that are missing.")] = False,
) -> None:
    data = data.resolve()
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)  # It warns of each reply that is cut off.
    for name in tables or re.findall(r"<!-- (\S+) -->", PAGE.read_text()):
        # The folder takes any MLflow runs.
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work), recording(name.partition(".")[0], record):
            table = TABLES[name](data)
        print(f"{name}\n{table}\n", flush=True)
        PAGE.write_text(with_table(PAGE.read_text(), name, table))


def with_table(page: str, name: str, table: str) -> str:
    """Replace the table that follows `<!-- name -->`."""
    marked = re.search(rf"<!-- {re.escape(name)} -->\n((?:\|.*\n)*)", page)
    if not marked:
        return page
    return f"{page[: marked.start(1)]}{table}\n{page[marked.end(1) :]}"


if __name__ == "__main__":
    typer.run(main)
