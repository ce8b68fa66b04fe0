"""Collect one role's labelled states by running the search. The user's labels override those found."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import client_for, do_all
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.by_oracle import label_by_oracle
from dspy_thoughts.optimize.labels.by_rollouts.chains import label_chains, sampling_chains
from dspy_thoughts.optimize.labels.by_rollouts.chunks import ChunkLabeller, quoted_outputs
from dspy_thoughts.optimize.labels.by_rollouts.moves import MoveRollouts, has_free_rollouts
from dspy_thoughts.optimize.labels.by_rollouts.parts import GraphRollouts
from dspy_thoughts.optimize.labels.by_rollouts.runs import label_module, label_runs
from dspy_thoughts.optimize.labels.by_rollouts.steps import TreeRollouts
from dspy_thoughts.optimize.labels.labels import Labels, Policy
from dspy_thoughts.optimize.search_path import Case, SearchPath
from dspy_thoughts.search.tasks import defines

# Each role's states come from a search that uses the roles before it.
ROLE_ORDER = ("planner", "generator", "answerer", "aggregator", "refiner", "evaluator")
PROBLEMS_AT_ONCE = 8
# Used when every problem is labelled, to keep a model that batches its requests busy.
LARGE_BATCH = 32
# Stop after this many problems if all rollouts have failed, or all have succeeded.
PATIENCE = 24


def labelled_roles(search: SearchModule) -> list[str]:
    """Return the roles to label, in compilation order. Labelling by whole runs also covers custom roles."""
    others = [name for name in search.roles() if name not in ROLE_ORDER and search.labelling == "runs"]
    return others + [name for name in ROLE_ORDER if name in search.roles()]


def has_oracle(program: dspy.Module) -> bool:
    """Return whether an oracle can label states. In a pipeline it cannot, since it ignores the pipeline's metric."""
    return isinstance(program, SearchModule) and program.has_oracle


@dataclass(frozen=True)
class Labeller:
    scorer: Scorer
    policy: Policy
    use_oracle: bool

    def by_oracle(self, target: SearchPath, role: str) -> bool:
        is_user_module = role == "generator" and target.search.searches_a_module  # It has unknown fields.
        return self.use_oracle and has_oracle(target.program) and role != "answerer" and not is_user_module

    def is_free(self, target: SearchPath) -> bool:
        """Return whether code can list a tree's states and label them, with no model."""
        if target.search.labelling != "steps" or not defines(target.search.task, "moves"):
            return False
        return self.by_oracle(target, "evaluator") or has_free_rollouts(target, self.scorer)

    def batches(
        self,
        target: SearchPath,
        role: str,
        examples: Sequence[dspy.Example],
        stage: str,
        enough: int | None,
        capped: bool,
    ) -> Iterator[Labels]:
        """Yield labels for one batch of problems at a time, until there are `enough` of each label.

        Batches are small under a budget cap, since reaching it discards the current batch.
        """
        found = Labels([])
        # Evaluator labels cost a whole search and a bisection each, so its batches are smaller.
        fewest = PROBLEMS_AT_ONCE // (2 if role == "evaluator" else 1)
        uncapped_step = fewest if enough else LARGE_BATCH
        step = 2 if capped else uncapped_step
        has_gold_chunks = role == "generator" and target.search.labelling == "chunks" and not target.path
        quoted = quoted_outputs(target.search, examples) if has_gold_chunks else set()
        for start in range(0, len(examples), step):
            self.scorer.progress(stage, start, len(examples))
            batch = self.label(target, role, examples[start : start + step], quoted)
            yield batch
            found = Labels.sum([found, batch])
            # Stop if the first few searches never called this role.
            if start + step >= fewest and not (found.states or found.won or found.lost):
                return
            plenty = useful_count(found.states) >= (enough or 0) and start + step >= fewest
            if enough and (start + step >= PATIENCE if found.flaw else plenty):
                return

    def label(
        self, target: SearchPath, role: str, examples: Sequence[dspy.Example], quoted: Set[str] = frozenset()
    ) -> Labels:
        search, by_oracle = target.search, self.by_oracle(target, role)
        if not search.has_job(role):
            return Labels([])
        is_chains = search.labelling == "chains"
        # A gold record labels chunks as an oracle would.
        is_known = by_oracle or (search.labelling == "chunks" and not target.path)
        cheapest = sampling_chains(search, role, self.policy) if is_chains else search.for_labelling(role, is_known)
        labelled = cheapest if search.labelling == "parts" else search
        label = label_by_oracle if by_oracle else partial(self._label_by_rollouts, quoted)
        jobs = [partial(label, labelled, role, case) for case in target.holding(cheapest).cases(self.scorer, examples)]
        return Labels.sum(do_all(client_for(search), jobs, in_turn=by_oracle))

    def _label_by_rollouts(self, quoted: Set[str], search: Any, role: str, case: Case) -> Labels:
        if search.searches_a_module and role == "generator":
            return label_module(search, case, self.policy)
        match search.labelling:
            case "chains":
                return label_chains(search, role, case)
            case "steps" if search.lists_moves and has_free_rollouts(case.target, case.scorer):
                return MoveRollouts(search, case, self.policy).label()
            case "steps":
                return TreeRollouts(search, case, self.policy).label(role)
            case "parts":
                return GraphRollouts(search, case, self.policy).label(role)
            case "chunks":
                return ChunkLabeller(search, case, quoted).label(role)
        return label_runs(search, role, case, self.policy)


def overruled(found: Sequence[LabelledState], given: Sequence[LabelledState]) -> list[LabelledState]:
    """Merge found states with the user's. Where both have the same inputs, keep the user's."""
    known = {state.key: state for state in found}
    own = []
    for state in given:
        twin = known.get(state.key)
        if twin and twin.outputs == state.outputs:
            state = state.model_copy(update={"grade": twin.grade, "thought": twin.thought, "group": twin.group})
        own.append(state)
    taken = {state.key for state in given}
    return [*own, *(state for state in found if state.key not in taken)]


def useful_count(states: Sequence[LabelledState]) -> int:
    """Count the demos to learn from or, for an evaluator of values, the states of the rarer label."""
    winners = sum(state.wins for state in states)
    return min(winners, len(states) - winners) if states and states[0].is_value else winners
