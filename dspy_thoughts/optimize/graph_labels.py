"""Label the problems and answers of a finished graph search with the task's oracle."""

from collections.abc import Iterator
from functools import partial

import dspy

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.metrics import Metric, score_of
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values, defines
from dspy_thoughts.signatures.graph import aggregate_inputs, refine_inputs, score_inputs
from dspy_thoughts.signatures.scales import write_value


def label_graph(
    program: GraphOfThoughts, example: dspy.Example, graph: ThoughtGraph, metric: Metric
) -> list[LabelledState]:
    """The oracle's outputs are the target for every role that writes, and the metric against them grades a reply."""
    states = {}
    for role, inputs, thought in _questions(program, graph):
        truth = program.rules.oracle(thought.inputs, example)
        grade = partial(_grade, metric, example.copy(**thought.inputs, **truth))
        label = float(role != "evaluator" or grade(thought.outputs) == 1)
        key = digest([role, inputs])
        states[key] = LabelledState(
            problem_id=problem_id(example),
            role=role,
            inputs=inputs,
            outputs=write_value(label, "logprob") if role == "evaluator" else truth,
            label=label,
            depth=thought.depth,
            group=f"{problem_id(example)}/{thought.id if thought.problem is None else thought.problem}",
            key=key,
            grade=None if role == "evaluator" else grade,
        )
    return list(states.values())


def _questions(program: GraphOfThoughts, graph: ThoughtGraph) -> Iterator[tuple[str, Values, Thought]]:
    """What each role was asked, where code did not do its job. The generator is asked about every leaf."""
    task, settings = program.rules, program.settings
    wholes = {thought.parents[0] for thought in graph.thoughts if thought.operation == "split"}
    merged_by_code = wholes if settings.use_merge and defines(task, "merge") else set()
    for thought in graph.thoughts:
        if thought.problem is None:
            if thought.inputs and thought.id not in wholes:
                yield "generator", thought.inputs, thought
            continue
        parents = [graph[parent] for parent in thought.parents]
        if thought.operation == "aggregate" and thought.problem not in merged_by_code:
            yield "aggregator", aggregate_inputs(graph[thought.problem], parents), thought
        if thought.operation == "refine":
            yield "refiner", refine_inputs(parents[0]), thought
        scored_by_code = settings.use_score and task.score(thought.inputs, thought.outputs) is not None
        if thought.score is not None and not scored_by_code:
            yield "evaluator", score_inputs(thought), thought


def _grade(metric: Metric, truth: dspy.Example, reply: Values) -> float:
    return score_of(metric, truth, dspy.Prediction(**reply))
