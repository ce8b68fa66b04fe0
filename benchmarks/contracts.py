"""Extract four fields from Kleister NDA's contracts, with a REAL small model that is fine-tuned on their chunks.

Each command keeps its program in `recordings/`, and `results.py` scores those on the last 84 contracts. A command that is
started again resumes from its recording.

    python benchmarks/contracts.py $DATA tuned [--dry-run]   # a fine-tuned generator, merge rules and a probe
    python benchmarks/contracts.py $DATA one-call            # that generator, fine-tuned again on whole contracts
    python benchmarks/contracts.py $DATA demos               # the same graph, with demos only
"""

import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import dspy
import typer

import dspy_thoughts as dt
from dspy_thoughts.cli.output import working
from dspy_thoughts.lm.models import make_lm
from nda import (
    CHUNK_SIZE,
    SETTINGS,
    TEST,
    TRAIN,
    TUNERS_TEST,
    VAL,
    Row,
    Terms,
    contracts,
    f1_cells,
    graph,
    pair_f1,
    texts,
)
from programs import keep_program, load_program, path_of, scratch_folder
from recording import SMOL_135M, recording
from tables import table

TUNED = "The tuned graph"
KEPT = {"The graph, with demos only": "demos", "One fine-tuned call, on as much as fits": "one-call"}


def scores(data: Path) -> str:
    rows = contracts(data)
    tuned = load_program("contracts")
    methods = {TUNED: tuned}
    for title, rule in {"the first chunk's values": "first", "a vote": "vote"}.items():
        rival = graph(make_lm(SMOL_135M), merge=dict.fromkeys(Terms.output_fields, rule))
        rival.generator = tuned.generator
        methods[f"Its generator, with {title}"] = rival
    found = {title: dt.evaluate(program, rows[TEST], pair_f1) for title, program in methods.items()}
    cells = f1_cells(found, rows[TEST], against=TUNED)
    lines = [[title, *cells[title], f"{own.calls:.1f}", f"{own.tokens:,.0f}"] for title, own in found.items()]
    return table([f"Method (n={len(rows[TEST])})", "F1", "Difference", "Calls", "Tokens"], lines)
