"""Write invented contracts to `contracts/` as PDFs, and their right answers to `gold.csv`. The firms do not exist.

python examples/sample_contracts.py [COUNT]
"""

import csv
import json
import sys
import textwrap
from pathlib import Path
from random import Random
from typing import Any

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

FIRMS = ["Alder Freight", "Birch Foods", "Cedar Optics", "Hazel Paper", "Larch Metals", "Maple Textiles", "Rowan Glass"]
STATES = ["Ohio", "Texas", "Oregon", "Nevada", "Delaware", "Vermont"]
BOILERPLATE = [
    "Each party shall keep the other's business information confidential, and use it only to perform this agreement.",
    "Neither party is liable for a delay that is caused by events beyond its reasonable control.",
    "Notices must be in writing, and take effect on the day on which they are delivered.",
    "The customer shall inspect each delivery promptly, and report any defect within ten working days.",
    "Neither party may assign this agreement without the written consent of the other.",
    "A failure to enforce a right under this agreement is not a waiver of that right.",
]
CLAUSES, LINES_PER_PAGE = 40, 56


def invent(rng: Random) -> tuple[list[str], dict[str, Any]]:
    """Return a contract's paragraphs and its record. Some contracts have no fee, and all have misleading values."""
    (supplier, customer, carrier), (law, warehouse) = rng.sample(FIRMS, 3), rng.sample(STATES, 2)
    fee = rng.randrange(1000, 90_000, 50) if rng.random() < 0.75 else None
    clauses = [" ".join(rng.sample(BOILERPLATE, 4)) for _ in range(CLAUSES)] + [
        f"This agreement is governed by the laws of {law}.",
        f"The goods are carried by {carrier} to the customer's warehouse in {warehouse}.",
        f"Liability is limited to ${rng.randrange(100_000, 900_000, 1000):,}.",
        f"The customer shall pay an annual fee of ${fee:,}." if fee else "Prices are agreed for each order.",
    ]
    rng.shuffle(clauses)
    opening = f"This supply agreement is made between {supplier} and {customer}."
    numbered = [f"{number}. {clause}" for number, clause in enumerate(clauses, 1)]
    return ["INVENTED SAMPLE", opening, *numbered], {"parties": [supplier, customer], "law": law, "fee": fee}


def write_pdf(path: Path, paragraphs: list[str]) -> None:
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, 110)]
    with matplotlib.rc_context({"pdf.use14corefonts": True, "text.parse_math": False}), PdfPages(path) as pdf:
        for start in range(0, len(lines), LINES_PER_PAGE):
            page = Figure(figsize=(8.5, 11))
            page.text(0.1, 0.93, "\n".join(lines[start : start + LINES_PER_PAGE]), size=9, weight="medium", va="top")
            pdf.savefig(page)


def main(count: int = 60) -> None:
    if Path("contracts").exists() or Path("gold.csv").exists():
        sys.exit("contracts/ or gold.csv exists already, so nothing was written.")
    Path("contracts").mkdir()
    with Path("gold.csv").open("w", newline="") as file:
        gold = csv.DictWriter(file, ["file", "parties", "law", "fee"])
        gold.writeheader()
        for number in range(count):
            paragraphs, record = invent(Random(number))
            write_pdf(Path("contracts", name := f"{number:02}.pdf"), paragraphs)
            gold.writerow(record | {"file": name, "parties": json.dumps(record["parties"])})
    print(f"Wrote {count} invented contracts to contracts/, and their records to gold.csv.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
