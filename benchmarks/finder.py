"""The share of Kleister NDA's gold values that the finder finds in their documents. No model is used.

python benchmarks/finder.py [--misses 20]
"""

import lzma
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Annotated

import typer

from dspy_thoughts.documents.finder import Finder
from tables import table

ESCAPES = {"n": "\n", "f": "\f", "t": "\t", "\\": "\\"}


def read_nda(folder: Path) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Yield each document's name, its text, and its gold fields and values."""
    rows = lzma.decompress((folder / "in.tsv.xz").read_bytes()).decode().rstrip("\n").split("\n")
    golds = (folder / "expected.tsv").read_text(encoding="utf-8").splitlines()
    for row, gold in zip(rows, golds, strict=True):
        name, *_, text = row.split("\t")
        pairs = [pair.split("=", 1) for pair in gold.split()]
        text = re.sub(r"\\([nft\\])", lambda escape: ESCAPES[escape[1]], text)
        yield name, text, [(field, value.replace("_", " ")) for field, value in pairs]


def main(
    data: Annotated[Path, typer.Argument(help="The folder of Kleister NDA.")] = Path("../shared/data/nda"),
    misses: Annotated[int, typer.Option(help="How many misses to list, drawn at random.")] = 0,
) -> None:
    documents = list(read_nda(data))
    start = time.process_time()
    finders = [Finder(text) for _, text, _ in documents]
    seconds = time.process_time() - start
    results, missed = defaultdict(list), []
    for n, (name, text, gold) in enumerate(documents):
        for field, value in gold:
            is_found = bool(finders[n].find(value))
            result = value.casefold() in text.casefold(), is_found, bool(finders[n - 1].find(value))
            results[field].append(result)
            if not is_found:
                missed.append([name, field, value])
    fields = dict(sorted(results.items())) | {"All": [result for own in results.values() for result in own]}
    rows = [
        [field, len(own), *(f"{sum(column) / len(own):.1%}" for column in zip(*own, strict=True))]
        for field, own in fields.items()
    ]
    print(table(["Field", "Gold values", "As a substring", "By the finder", "In another document"], rows))
    print(f"\nIndexing took {seconds:.1f} CPU seconds for {sum(len(text) for _, text, _ in documents):,} characters.")
    if misses:
        print("\n" + table(["Document", "Field", "Value"], Random(0).sample(missed, min(misses, len(missed)))))


if __name__ == "__main__":
    typer.run(main)
