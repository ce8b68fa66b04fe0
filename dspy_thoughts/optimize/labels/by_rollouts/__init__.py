"""Label states by the final metric. Each kind of search has its own way to finish a state and see what it scores."""

from typing import Any

from dspy_thoughts.optimize.labels.by_rollouts.chains import label_chains
from dspy_thoughts.optimize.labels.by_rollouts.chunks import ChunkLabeller
from dspy_thoughts.optimize.labels.by_rollouts.moves import MoveRollouts, has_free_rollouts
from dspy_thoughts.optimize.labels.by_rollouts.parts import GraphRollouts
from dspy_thoughts.optimize.labels.by_rollouts.runs import label_module, label_runs
from dspy_thoughts.optimize.labels.by_rollouts.steps import TreeRollouts
from dspy_thoughts.optimize.labels.labels import Labels, Policy
from dspy_thoughts.optimize.search_path import Case


def label_by_rollouts(search: Any, role: str, case: Case, policy: Policy) -> Labels:
    if search.searches_a_module and role == "generator":
        return label_module(search, case, policy)
    match search.labelling:
        case "chains":
            return label_chains(search, role, case)
        case "steps" if search.lists_moves and has_free_rollouts(case.target, case.scorer):
            return MoveRollouts(search, case, policy).label()
        case "steps":
            return TreeRollouts(search, case, policy).label(role)
        case "parts":
            return GraphRollouts(search, case, policy).label(role)
        case "chunks":
            return ChunkLabeller(search, case).label(role)
    return label_runs(search, role, case, policy)
