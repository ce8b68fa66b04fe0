"""Extract four fields from Kleister NDA's contracts, with a REAL small model that is fine-tuned on their chunks.

Each command keeps its program in `recordings/`, where `results.py` finds it. A command that is started again resumes
from its recording.

    python benchmarks/contracts.py $DATA tuned [--dry-run]   # a fine-tuned generator, merge rules and a probe
    python benchmarks/contracts.py $DATA one-call            # that generator, fine-tuned again on whole contracts
    python benchmarks/contracts.py $DATA demos               # the graph, with demos only
    python benchmarks/contracts.py $DATA whole-mipro         # the graph, compiled by MIPROv2 on its final answers
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import dspy
import typer

import dspy_thoughts as dt
import nda
from dspy_thoughts.cli.output import working
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.lm.models import make_lm
from nda import Row, Terms, contracts, graph, pair_f1
from programs import keep_program, load_program, scratch_folder
from recording import SMOL_3B, SMOL_135M, recording
from tables import table

TUNED = "The tuned graph"
KEPT = {
    "The graph, with demos only": "demos",
    "The graph, compiled by MIPROv2": "whole-mipro",
}
# The tuner's own baselines reason first, which the limit on a reply has no room for. The tables have the rivals.
OPTIONS: dict[str, Any] = {"rollouts": 1, "baselines": False, "ablations": False}
SPACE = {"chunk_size": [nda.CHUNK_SIZE]}
TRIALS, EPOCHS = 8, 3
# Demos need few contracts. On whole ones, fine-tuning and answering are slow.
DEMO_TRAIN, DEMO_VAL = 8, 6
ONE_CALL_TRAIN, ONE_CALL_VAL, ONE_CALL_TEST = 12, 3, 28
# Its writer repeats itself, so MIPROv2 needs more validation contracts to spend as many tokens as the demos do.
MIPRO_CANDIDATES, MIPRO_TRIALS, MIPRO_VAL = 12, 36, 9


def scores(data: Path) -> str:
    tuned, rows = load_program("contracts"), contracts(data)
    methods = {TUNED: tuned}
    for title, rule in {"the first chunk's values": "first", "a vote": "vote"}.items():
        rival = graph(make_lm(SMOL_135M), merge=dict.fromkeys(Terms.output_fields, rule))
        rival.generator = tuned.generator
        methods[f"Its generator, with {title}"] = rival
    methods["Its generator, with the learnt rules"] = without_evaluator(tuned)
    methods["The graph, untuned"] = graph(make_lm(SMOL_135M))
    methods |= {title: load_program("contracts", own, nda.texts(rows)) for title, own in KEPT.items()}
    return compared(methods, rows[nda.TEST])


def against_one_call(data: Path) -> str:
    methods = {TUNED: load_program("contracts"), "One fine-tuned call": load_program("contracts", "one-call")}
    return compared(methods, contracts(data)[nda.TEST][:ONE_CALL_TEST])


def without_evaluator(tuned: dt.GraphOfThoughts) -> dt.GraphOfThoughts:
    return tuned.replace(**{"keep": None, "aggregator.min_score": None})


def compared(methods: Mapping[str, dspy.Module], tested: Sequence[Row]) -> str:
    found = {title: dt.evaluate(program, tested, pair_f1) for title, program in methods.items()}
    cells = nda.f1_cells(found, tested, against=TUNED)
    lines = [[title, *cells[title], f"{own.calls:.1f}", f"{own.tokens:,.0f}"] for title, own in found.items()]
    return table([f"Method (n={len(tested)})", "F1", "Difference", "Calls", "Tokens"], lines)


def tune(student: dspy.Module, sets: Mapping[str, list[Row]], dry_run: bool = False, **options: Any) -> Any:
    with working() as progress:
        tuner = dt.ThoughtTuner(pair_f1, progress=progress, **OPTIONS, **options)
        found = tuner.estimate(student, **sets) if dry_run else tuner.compile(student, **sets)
    print(found if dry_run else found.report.details())
    return found


class WholeGraph(dspy.Module):
    """Shows a teleprompter the generator alone, so that it spends nothing on roles that are never reached."""

    def __init__(self, search: dt.GraphOfThoughts) -> None:
        super().__init__()
        self.search, self.generator = search, search.generator
        search._compiled = True

    def forward(self, contract: str) -> dspy.Prediction:
        return self.search(contract=contract)


def by_mipro(student: dt.GraphOfThoughts, sets: Mapping[str, list[Row]]) -> dt.GraphOfThoughts:
    """A whole contract is too long for a labelled demo, or for the writer's summary of the data."""
    writer = make_lm(SMOL_3B).copy(max_tokens=200)
    train, val = (examples_for(student, sets[name]) for name in ("trainset", "valset"))
    sizes = {"auto": None, "num_candidates": MIPRO_CANDIDATES, "max_labeled_demos": 0}
    mipro = dspy.MIPROv2(lambda row, pred, trace=None: pair_f1(row, pred), writer, student.lm, **sizes)
    options = {"minibatch": False, "program_aware_proposer": False, "data_aware_proposer": False}
    with dspy.context(adapter=dt.CompactAdapter()):
        return mipro.compile(WholeGraph(student), trainset=train, valset=val, num_trials=MIPRO_TRIALS, **options).search


def main(
    data: Path,
    method: Literal["tuned", "one-call", "demos", "whole-mipro"],
    dry_run: Annotated[bool, typer.Option("--dry-run")] = False,
) -> None:
    if dry_run and method == "whole-mipro":
        raise typer.BadParameter("MIPROv2 gives no estimate.")
    rows = contracts(data)

    def sets(train: int | None = None, val: int | None = None) -> dict[str, list[Row]]:
        return {"trainset": rows[nda.TRAIN][:train], "valset": rows[nda.VAL][:val], "testset": rows[nda.TUNERS_TEST]}

    with scratch_folder(), recording("contracts", record=True) as kept:
        kept.with_hidden_states = True
        student = graph(make_lm(SMOL_135M))
        if method == "tuned":
            teleprompter = {"generator": "finetune", "evaluator": "probe"}
            student = graph(student.lm.copy(train_kwargs={"epochs": EPOCHS}))
            tuned = tune(student, sets(), dry_run, teleprompter=teleprompter, candidates=0, trials=TRIALS, space=SPACE)
        elif method == "one-call":
            lm = load_program("contracts").generator.get_lm().copy(train_kwargs={"epochs": 1, "batch_size": 1})
            student = dt.Direct(Terms, truncate="contract", lm=lm, **nda.SETTINGS)
            options = {"teleprompter": {"generator": "finetune"}, "candidates": 0, "trials": 2}
            tuned = tune(student, sets(ONE_CALL_TRAIN, ONE_CALL_VAL), dry_run, **options)
            # On so few contracts the tuner cannot confirm a gain. Its second trial has the fine-tuned model.
            tuned = tuned if dry_run else tuned.report.program(tuned.report.trials[1])
        elif method == "demos":
            tuned = tune(student, sets(DEMO_TRAIN, DEMO_VAL), dry_run, candidates=2, trials=4, space=SPACE)
        else:
            tuned = by_mipro(student, sets(DEMO_TRAIN, MIPRO_VAL))
        if not dry_run:
            print(f"Its distinct requests had {sum(kept.tokens.values()):,} tokens.")
            keep_program("contracts", method, tuned, nda.texts(rows) if method in KEPT.values() else [])


if __name__ == "__main__":
    typer.run(main)
