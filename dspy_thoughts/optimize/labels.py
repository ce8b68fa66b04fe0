"""Collect labelled states: run a search, then ask the task's oracle about what it met."""

from collections.abc import Sequence

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.graph_labels import label_graph
from dspy_thoughts.optimize.runner import Runner
from dspy_thoughts.optimize.tree_labels import label_tree
from dspy_thoughts.search.tasks import defines
from dspy_thoughts.search.tree import lists_moves

PROBLEMS_AT_ONCE = 4


def has_oracle(program: SearchModule) -> bool:
    return isinstance(program, TreeOfThoughts | GraphOfThoughts) and defines(program.rules, "oracle")


def label(runner: Runner, program: SearchModule, examples: Sequence[dspy.Example], stage: str) -> list[LabelledState]:
    """Every role's states from a search of each example."""
    states = []
    for example, pred in zip(examples, runner.predict(program, examples, stage), strict=True):
        if isinstance(program, TreeOfThoughts):
            states += label_tree(program, example, pred.search.graph)
        elif isinstance(program, GraphOfThoughts):
            states += label_graph(program, example, pred.search.graph, runner.metric)
    return states


def collect(
    runner: Runner, program: SearchModule, role: str, examples: Sequence[dspy.Example], enough: int | None, stage: str
) -> list[LabelledState]:
    """One role's states, from as many of the examples as it takes to find `enough` of each label."""
    if role == "generator" and isinstance(program, TreeOfThoughts) and lists_moves(program.rules, program.settings):
        return []
    probe = probing(program, role)
    states: list[LabelledState] = []
    step = len(examples) if enough is None or probe.budget.calls == 0 else PROBLEMS_AT_ONCE
    for start in range(0, len(examples), step):
        states += [state for state in label(runner, probe, examples[start : start + step], stage) if state.role == role]
        winners = sum(state.wins for state in states)
        found = min(winners, len(states) - winners) if states and not states[0].grade else len(states)
        # A role that the first few searches never needed is not worth searching on for.
        if not states or (enough is not None and found >= enough):
            break
    return states


def probing(program: SearchModule, role: str) -> SearchModule:
    """The program, set so that it meets the role's states at the least cost."""
    if isinstance(program, TreeOfThoughts):
        return program.replace(calls=0) if role == "generator" and defines(program.rules, "moves") else program
    if role == "generator":
        return program.replace(calls=0)  # Splitting takes no model.
    if role == "aggregator":
        return program
    # The study may turn these up, so the evaluator has to have seen rivals, and the refiner drafts.
    return program.replace(samples=max(2, program.settings.samples), rounds=max(1, program.settings.rounds))
