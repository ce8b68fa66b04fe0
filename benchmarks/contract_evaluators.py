"""Compile a prompted evaluator on a REAL model, for the values that the fine-tuned generator of `contracts.py` gives.

SmolLM3-3B is the evaluator, and also writes MIPROv2's and GEPA's instructions. The generator stays as it is, and the
evaluator chooses among its values. Each evaluator is calibrated on the validation contracts, the untuned one too.

    python benchmarks/contract_evaluators.py $DATA labeled   # or untuned, mipro or gepa
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import dspy
import typer

import dspy_thoughts as dt
import nda
from contracts import SPACE, tune, without_evaluator
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.data.splits import split
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.eval.states import auroc_estimate, judged
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.optimize.finetuning import HELD_OUT
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Policy
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.roles.evaluators.base import ScoringContext
from programs import keep_program, load_program, scratch_folder
from recording import SMOL_3B, recording
from tables import table

Method = Literal["untuned", "labeled", "mipro", "gepa"]
PROBE, NONE = "The probe", "None"
BY_SCORE = {"effective_date": "best", "jurisdiction": "best", "parties": "dedupe", "term": "best"}
# Each value takes the evaluator over a second, so it is compiled on few contracts, and tested on the first half.
TRAIN, VAL, TEST, DEMOS = 4, 6, 42, 8
MIPRO_CANDIDATES, GEPA_CALLS = 3, 200


class ShortMIPRO(dspy.MIPROv2):
    """Its writer sums up neither the program nor the data, which would take longer than all the trials."""

    def compile(self, student: dspy.Module, *, trainset: Any, valset: Any, **options: Any) -> dspy.Module:
        summaries = {"program_aware_proposer": False, "data_aware_proposer": False}
        return super().compile(student, trainset=trainset, valset=valset, **options, **summaries)


def teleprompter(method: Method) -> Any:
    """These are smaller than the named `mipro` and `gepa`. The tuner gives each the role's own metric."""
    writer = make_lm(SMOL_3B).copy(max_tokens=600)
    if method == "mipro":
        sizes = {"auto": None, "num_candidates": MIPRO_CANDIDATES, "max_labeled_demos": DEMOS}
        return ShortMIPRO(nda.pair_f1, writer, writer, **sizes)
    if method == "gepa":
        return dspy.GEPA(lambda *_: 0, max_metric_calls=GEPA_CALLS, reflection_lm=writer)
    return "labeled" if method == "labeled" else dspy.LabeledFewShot(k=0)


def with_rules(graph: dt.GraphOfThoughts, rules: Mapping[str, str]) -> dt.GraphOfThoughts:
    graph = graph.deepcopy()
    graph.aggregator.configure(tuned_rules=rules)
    return graph


def with_prompted_evaluator() -> dt.GraphOfThoughts:
    graph = with_rules(load_program("contracts"), BY_SCORE)
    graph.evaluator = dt.PromptEvaluator()
    graph.evaluator.set_lm(make_lm(SMOL_3B))
    return graph


def labelled_values(graph: dt.GraphOfThoughts, rows: Sequence[nda.Row]) -> list[LabelledState]:
    """Return every value that a chunk gave, which is right if the gold record has it in that field."""
    labeller = Labeller(Scorer(nda.pair_f1), Policy(1, None), use_oracle=False)
    return labeller.label(SearchPath(graph, ""), "evaluator", examples_for(graph, rows)).states


def scores(data: Path) -> str:
    rows = nda.contracts(data)
    tested = rows[nda.TEST][:TEST]
    graphs = {f"`{method}`": load_program("contracts", method, nda.texts(rows)) for method in get_args(Method)}
    tuned = load_program("contracts")
    graphs[PROBE] = with_rules(tuned, BY_SCORE)
    found = {title: dt.evaluate(graph, tested, nda.pair_f1) for title, graph in graphs.items()}
    ruled = {title: with_rules(graph, tuned.aggregator.tuned_rules) for title, graph in graphs.items()}
    ruled[NONE] = without_evaluator(tuned)
    filtered = {title: dt.evaluate(graph, tested, nda.pair_f1) for title, graph in ruled.items()}
    with_learnt_rules = {title: f1 for title, (f1, _) in nda.f1_cells(filtered, tested, against=NONE).items()}
    cells, lines = nda.f1_cells(found, tested, against="`untuned`"), []
    states = labelled_values(graphs[PROBE], tested)
    for title, graph in graphs.items():
        if title == PROBE:  # It scored them as they were labelled.
            valued = [(state, state.thought.score) for state in states]
        else:
            with client_for(graph).open() as client:
                valued = judged(graph.evaluator, ScoringContext(client, graph), states)
        tokens = f"{found[title].tokens:,.0f}"
        lines.append([title, auroc_estimate(valued), *cells[title], with_learnt_rules[title], tokens])
    lines.append([NONE, "", "", "", with_learnt_rules[NONE], f"{filtered[NONE].tokens:,.0f}"])
    heading = f"Evaluator (n={len(tested)}, {len(states)} values)"
    return table([heading, "AUROC", "F1", "Difference", "F1 with the learnt rules", "Tokens"], lines)


def main(data: Path, method: Method) -> None:
    rows = nda.contracts(data)
    with scratch_folder(), recording("contracts", record=True):
        graph = with_prompted_evaluator()
        train, val, test = (examples_for(graph, rows[part]) for part in (nda.TRAIN, nda.VAL, nda.TUNERS_TEST))
        unseen = split(train, val, test).train[HELD_OUT - 1 :: HELD_OUT]  # The generator was fine-tuned on the others.
        # Nothing is chosen on the tuner's own test, and `scores` needs those replies anyway.
        sets = {"trainset": unseen[:TRAIN], "valset": val[:VAL], "testset": rows[nda.TEST][:2]}
        fixed = {"keep": [graph.settings.keep], "aggregator.min_score": [graph.aggregator.min_score]}
        space = SPACE | fixed | {"generator.prompt": ["untuned"], "aggregator.prompt": ["untuned"]}
        tuned = tune(graph, sets, teleprompter={"evaluator": teleprompter(method)}, demos=DEMOS, trials=2, space=space)
        # The tuner may keep the student on so few contracts. Its second trial has the best prompt, calibrated.
        keep_program("contracts", method, tuned.report.program(tuned.report.trials[1]), nda.texts(rows))


if __name__ == "__main__":
    typer.run(main)
