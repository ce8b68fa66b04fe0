"""Label the states of a finished search with the task's oracle."""

from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import dspy

from dspy_thoughts.data.examples import digest
from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.eval.running import Run
from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.labels import Labels
from dspy_thoughts.optimize.labels.states import (
    code_feedback,
    evaluator_states,
    grade_steps,
    needs_evaluator,
    role_calls,
)
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.search.paths import legal_children
from dspy_thoughts.search.tasks import Values, defines
from dspy_thoughts.signatures.graph import show
from dspy_thoughts.signatures.tree import generator_inputs


def label_by_oracle(search: AnswerSearch[Any] | TreeOfThoughts, role: str, case: Case) -> Labels:
    if isinstance(search, AnswerSearch):
        return Labels(list({state.key: state for state in _answers(search, role, case)}.values()))
    return Labels(list(_steps(search, case) if role == "generator" else _values(search, case)))


def _values(tree: TreeOfThoughts, case: Case) -> Iterator[LabelledState]:
    met = [thought for thought in case.graph.thoughts if needs_evaluator(tree, thought)]
    labels = {t: {"label": float(tree.rules.oracle(t.state, case.example)), "source": "oracle"} for t in met}
    return evaluator_states(tree, case, case.graph, labels)


def _steps(tree: TreeOfThoughts, case: Case) -> Iterator[LabelledState]:
    """Yield generator targets for each state with a winning child. With listed moves, follow a winning path too."""
    task, settings, problem, graph = tree.rules, tree.settings, case.visit.inputs, case.graph

    def can_win(step: str, child: object) -> bool:
        return task.oracle(child, case.example) >= 0.5

    rng = Random(case.problem_id)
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
            problem_id=case.problem_id,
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


def _answers(program: AnswerSearch[Any], role: str, case: Case) -> Iterator[LabelledState]:
    """Yield states whose target is the oracle's outputs. A reply is graded by the metric against those."""
    for inputs, thought in role_calls(role, case.graph):
        truth = program.rules.oracle(thought.inputs, case.example)
        grade = partial(_grade, program, case, inputs, thought.inputs, truth)
        group = thought.id if thought.problem is None else thought.problem
        state = partial(case.state, role, inputs, group, source="oracle", depth=thought.depth)
        if role == "evaluator":
            yield state(label=grade(thought.outputs).score == 1, thought=thought)
        else:
            yield state(outputs=truth, grade=grade)


def _grade(
    program: AnswerSearch[Any], case: Case, inputs: Values, problem: Values, truth: Values, reply: Values
) -> Grade:
    part = case.example.copy(**problem, **truth).with_inputs(*problem)
    pred = dspy.Prediction(**dict.fromkeys(truth) | reply)
    score, top = (case.scorer.score(program, part, Run(own, [], {})).score for own in (pred, dspy.Prediction(**truth)))
    share = min(score / max(top, 1), 1)
    wrong = f"{code_feedback(program, inputs, reply)} The right answer is:\n{show(truth)}".strip()
    return Grade(share, "That is right." if share == 1 else wrong, partial(case.scorer.feedback, program, part, pred))
