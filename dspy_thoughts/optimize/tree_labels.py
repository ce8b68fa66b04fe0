"""Label the states of a finished tree search with the task's oracle."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any

import dspy

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values, defines
from dspy_thoughts.search.tree import lists_moves
from dspy_thoughts.signatures.scales import write_value
from dspy_thoughts.signatures.tree import generator_inputs, value_inputs, vote_inputs


def label_tree(program: TreeOfThoughts, example: dspy.Example, graph: ThoughtGraph) -> list[LabelledState]:
    return [*_steps(program, example, graph), *_values(program, example, graph)]


def _steps(program: TreeOfThoughts, example: dspy.Example, graph: ThoughtGraph) -> Iterator[LabelledState]:
    """States with a known good child: among those proposed or, where the task lists moves, along a winning line."""
    task, settings, problem = program.rules, program.settings, example.inputs().toDict()
    listed = defines(task, "moves")
    if lists_moves(task, settings):
        return
    rng = Random(problem_id(example))
    tried: dict[int, list[str]] = {}
    for thought in graph.thoughts[1:]:
        tried.setdefault(thought.parents[0], []).append(thought.text)
    pending = [(graph[id].state, graph[id].depth, tried.get(id, [])) for id in sorted({0, *tried})]
    seen = {task.key(state) for state, _, _ in pending}
    for state, depth, steps in pending:
        children = _children(task, state, [*steps, *(task.moves(state) if listed else [])])
        good = [step for step, child in children.items() if task.oracle(child, example) >= 0.5]
        if not good:
            continue
        others = [step for step in children if step not in good]
        ordered = [*rng.sample(good, len(good)), *rng.sample(others, len(others))][: settings.branching]
        yield LabelledState(
            problem_id=problem_id(example),
            role="generator",
            inputs=generator_inputs(task, problem, state, settings),
            outputs={"step": ordered[0]} if settings.generation == "sample" else {"steps": ordered},
            label=1,
            depth=depth,
            group=digest([problem, str(state)]),
            key=task.key(state) if task.self_contained else None,
            grade=partial(_grade_steps, task, state, example, len(ordered)),
        )
        ahead = children[ordered[0]]
        if task.key(ahead) not in seen and not task.done(ahead) and depth + 1 < settings.max_depth:
            seen.add(task.key(ahead))
            pending.append((ahead, depth + 1, []))


def _children(task: TreeTask, state: Any, steps: list[str]) -> dict[str, Any]:
    """The legal steps that lead to distinct states."""
    distinct: dict[Any, tuple[str, Any]] = {}
    for step in filter(None, steps):
        with suppress(IllegalThought):
            child = task.step(state, step)
            distinct.setdefault(task.key(child), (step, child))
    return dict(distinct.values())


def _grade_steps(task: TreeTask, state: Any, example: dspy.Example, wanted: int, reply: Values) -> float:
    """Half for proposing legal, distinct steps, and half for a winner among those that a search would take."""
    steps, wanted = (reply["steps"], wanted) if "steps" in reply else ([reply.get("step", "")], 1)
    children = list(_children(task, state, steps).values())[:wanted]
    return (len(children) / wanted + any(task.oracle(child, example) >= 0.5 for child in children)) / 2


def _values(program: TreeOfThoughts, example: dspy.Example, graph: ThoughtGraph) -> Iterator[LabelledState]:
    task, problem, id = program.rules, example.inputs().toDict(), problem_id(example)

    def judged_by_code(state: Any) -> bool:
        proved = task.solved(state) or (defines(task, "solved") and task.done(state))
        return proved or (program.settings.use_score and task.score(state) is not None)

    beams: dict[int, dict[Thought, float]] = {}
    for thought in graph.thoughts[1:]:
        if thought.status in ("open", "pruned") and not judged_by_code(thought.state):
            beams.setdefault(thought.depth, {})[thought] = float(task.oracle(thought.state, example))
    for depth, labels in beams.items():
        row = partial(LabelledState, problem_id=id, role="evaluator", depth=depth, group=f"{id}/{depth}")
        if program.settings.evaluation == "value":
            for thought, label in labels.items():
                inputs = value_inputs(task, problem, graph[thought.parents[0]], thought)
                key = task.key(thought.state) if task.self_contained else None
                yield row(inputs=inputs, outputs=write_value(label, "logprob"), label=label, key=key)
        elif len(set(labels.values())) > 1:
            rng, best = Random(f"{id}/{depth}"), max(labels, key=labels.__getitem__)
            worse = [thought for thought in labels if labels[thought] < labels[best]]
            ballot = rng.sample(worse, min(len(worse), program.settings.ballot_size - 1))
            ballot.insert(rng.randint(0, len(ballot)), best)
            right = {"best": ballot.index(best) + 1}
            grade = partial(_grade_vote, right["best"])
            yield row(inputs=vote_inputs(task, problem, ballot), outputs=right, label=1, grade=grade)


def _grade_vote(best: int, reply: Values) -> float:
    return float(reply.get("best") == best)
