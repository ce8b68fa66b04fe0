"""Label the states of a finished tree search with the task's oracle."""

from collections.abc import Iterator
from functools import partial
from random import Random

import dspy

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.playouts import legal_children
from dspy_thoughts.optimize.labels.tree_states import evaluator_states, grade_steps, needs_evaluator
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.tasks import defines
from dspy_thoughts.signatures.tree import generator_inputs


def label_tree(tree: TreeOfThoughts, role: str, example: dspy.Example, graph: ThoughtGraph) -> list[LabelledState]:
    if role == "generator":
        return list(_steps(tree, example, graph))
    met = [thought for thought in graph.thoughts if needs_evaluator(tree, thought)]
    labels = {t: {"label": float(tree.rules.oracle(t.state, example)), "source": "oracle"} for t in met}
    return list(evaluator_states(tree, example.inputs().toDict(), problem_id(example), graph, labels))


def _steps(tree: TreeOfThoughts, example: dspy.Example, graph: ThoughtGraph) -> Iterator[LabelledState]:
    """States with a known good child: among those proposed or, where the task lists moves, along a winning line."""
    task, settings, problem = tree.rules, tree.settings, example.inputs().toDict()

    def can_win(step: str, child: object) -> bool:
        return task.oracle(child, example) >= 0.5

    rng = Random(problem_id(example))
    tried: dict[int, list[str]] = {}
    for thought in graph.thoughts[1:]:
        tried.setdefault(thought.parents[0], []).append(thought.text)
    pending = [(graph[id].state, graph[id].depth, tried.get(id, [])) for id in sorted({0, *tried})]
    seen = {task.key(state) for state, _, _ in pending}
    for state, depth, steps in pending:
        children = legal_children(task, state, [*steps, *(task.moves(state) if defines(task, "moves") else [])])
        if not (good := [step for step, child in children.items() if can_win(step, child)]):
            continue
        others = [step for step in children if step not in good]
        ordered = [*rng.sample(good, len(good)), *rng.sample(others, len(others))][: settings.steps_per_ask]
        yield LabelledState(
            problem_id=problem_id(example),
            role="generator",
            inputs=generator_inputs(task, problem, state, settings),
            outputs={"step": ordered[0]} if settings.generation == "sample" else {"steps": ordered},
            label=1,
            source="oracle",
            depth=depth,
            group=digest([problem, str(state)]),
            grade=partial(grade_steps, task, state, len(ordered), can_win),
        )
        ahead = children[ordered[0]]
        if task.key(ahead) not in seen and not task.done(ahead) and depth + 1 < settings.max_depth:
            seen.add(task.key(ahead))
            pending.append((ahead, depth + 1, []))
