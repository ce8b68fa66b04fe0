"""Label every role's states on some problems, for a person to read and correct."""

from collections.abc import Sequence
from contextlib import closing

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.progress import Reporter
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.labels.collect import PROBLEMS_AT_ONCE, Labeller, labelled_roles
from dspy_thoughts.optimize.labels.labels import Labels
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.search.budget import Budget


def label_all(
    search: SearchModule, examples: Sequence[dspy.Example], labeller: Labeller, cap: Budget, reporter: Reporter
) -> tuple[list[LabelledState], list[str]]:
    """Return the states, and notes for the user. Roles take turns, so that each has some labels at a cap."""
    found: dict[str, list[Labels]] = {role: [] for role in labelled_roles(search)}
    with closing(Store(None, "labels")) as store:
        budget = TuningBudget(cap, store)
        reporter.spent = budget.settled
        with budget.share("Labelling"):
            for start in range(0, len(examples), PROBLEMS_AT_ONCE):
                reporter("Labelling", start, len(examples))
                batch = examples[start : start + PROBLEMS_AT_ONCE]
                for role, labels in found.items():
                    labels.append(labeller.label(SearchPath(search, ""), role, batch))
        reporter("Labelling", start if budget.cut_short else len(examples), len(examples))
    totals = {role: Labels.sum(labels) for role, labels in found.items()}
    notes = [f"For the {role}, {labels.flaw}." for role, labels in totals.items() if labels.flaw]
    if budget.cut_short:
        notes.append(f"The cap ended the labelling after {start} of {len(examples)} problems.")
    return [state for labels in totals.values() for state in labels.states], notes
