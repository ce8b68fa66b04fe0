"""Collect one role's labelled states: run the search, label what it met, and let the user's labels win."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import do_all, door_for
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.chain_steps import label_chains, sampling_chains
from dspy_thoughts.optimize.labels.graph_oracle import label_graph
from dspy_thoughts.optimize.labels.graph_rollouts import GraphRollouts
from dspy_thoughts.optimize.labels.rollouts import Labels, Policy
from dspy_thoughts.optimize.labels.run_rollouts import label_runs
from dspy_thoughts.optimize.labels.tree_oracle import label_tree
from dspy_thoughts.optimize.labels.tree_rollouts import TreeRollouts
from dspy_thoughts.optimize.site import Case, Site
from dspy_thoughts.search.tasks import defines
from dspy_thoughts.search.tree import lists_moves

# Each role's states come from a search that uses the roles before it.
ROLE_ORDER = ("planner", "generator", "answerer", "aggregator", "refiner", "evaluator")
PROBLEMS_AT_ONCE = 8
# After this many problems on which the rollouts all fail, or all win, more are unlikely to differ.
PATIENCE = 24


def has_oracle(program: dspy.Module) -> bool:
    """A search within a pipeline goes by the pipeline's metric, of which its oracle knows nothing."""
    return isinstance(program, TreeOfThoughts | GraphOfThoughts) and defines(program.rules, "oracle")


def has_job(search: SearchModule, role: str) -> bool:
    """False where it is known before any search that code does it, or that the strategy has no such job."""
    if search.settings.whole_chains:
        return role != "answerer"
    return not (
        role == "generator" and isinstance(search, TreeOfThoughts) and lists_moves(search.rules, search.settings)
    )


@dataclass(frozen=True)
class Labeller:
    scorer: Scorer
    policy: Policy
    use_oracle: bool

    def by_oracle(self, site: Site, role: str) -> bool:
        return self.use_oracle and has_oracle(site.program) and role != "answerer"

    def batches(
        self, site: Site, role: str, examples: Sequence[dspy.Example], stage: str, enough: int | None, capped: bool
    ) -> Iterator[Labels]:
        """The labels of a few problems at a time, until there are `enough` of each kind.

        A cap loses the batch in hand, so under one the batches are small.
        """
        found = Labels([])
        # An evaluator's labels take a whole search and a bisection each, so it looks sooner whether there are enough.
        fewest = PROBLEMS_AT_ONCE // (2 if role == "evaluator" else 1)
        step = 2 if capped else fewest
        for start in range(0, len(examples), step):
            self.scorer.progress(stage, start, len(examples))
            batch = self.label(site, role, examples[start : start + step])
            yield batch
            found = Labels.sum([found, batch])
            # A role that the first few searches never needed is not worth searching on for.
            if start + step >= fewest and not (found.states or found.won or found.lost):
                return
            plenty = useful_count(found.states) >= (enough or 0) and start + step >= fewest
            if enough and (start + step >= PATIENCE if found.flaw else plenty):
                return

    def label(self, site: Site, role: str, examples: Sequence[dspy.Example]) -> Labels:
        if not has_job(site.search, role):
            return Labels([])
        probe = self._probe(site, role)
        search = probe.search if isinstance(probe.search, GraphOfThoughts) else site.search
        jobs = [partial(self._label, search, role, case) for case in probe.cases(self.scorer, examples)]
        return Labels.sum(do_all(door_for(site.search), jobs, in_turn=self.by_oracle(site, role)))

    def _label(self, search: SearchModule, role: str, case: Case) -> Labels:
        graph, by_oracle = case.visit.pred.search.graph, self.by_oracle(case.site, role)
        if isinstance(search, TreeOfThoughts):
            if search.settings.whole_chains:
                return label_chains(search, role, case)
            if by_oracle:
                return Labels(label_tree(search, role, case.example, graph))
            return TreeRollouts(search, case, self.policy).label(role)
        if isinstance(search, GraphOfThoughts):
            if by_oracle:
                return Labels(label_graph(search, role, case.example, graph, self.scorer.metric))
            return GraphRollouts(search, case, self.policy).label(role)
        return label_runs(search, role, case, self.policy)

    def _probe(self, site: Site, role: str) -> Site:
        """The program, set so that its search meets the role's states at the least cost."""
        search = site.search
        if isinstance(search, TreeOfThoughts) and search.settings.whole_chains:
            return site.holding(sampling_chains(search, self.policy))
        if role == "generator" and self.by_oracle(site, role):
            if isinstance(search, GraphOfThoughts) or defines(search.task, "moves"):
                return site.holding(search.replace(calls=0))  # Splitting and listing take no model.
            return site
        if role in ("generator", "answerer"):
            return site.narrowed()
        if isinstance(search, GraphOfThoughts) and role != "aggregator":
            # The study may turn these up, so the evaluator has to have seen rivals, and the refiner drafts.
            settings = search.settings
            return site.holding(search.replace(samples=max(2, settings.samples), rounds=max(1, settings.rounds)))
        return site


def overruled(found: Sequence[LabelledState], given: Sequence[LabelledState]) -> list[LabelledState]:
    """The user's states, and those found that the user has not labelled."""
    known = {state.key: state for state in found}
    own = []
    for state in given:
        agrees = (twin := known.get(state.key)) is not None and twin.outputs == state.outputs
        own.append(state.model_copy(update={"grade": twin.grade}) if twin and agrees else state)
    taken = {state.key for state in given}
    return [*own, *(state for state in found if state.key not in taken)]


def useful_count(states: Sequence[LabelledState]) -> int:
    """Demos to learn from or, for an evaluator of values, states of the rarer label."""
    winners = sum(state.wins for state in states)
    return min(winners, len(states) - winners) if states and states[0].is_value else winners
