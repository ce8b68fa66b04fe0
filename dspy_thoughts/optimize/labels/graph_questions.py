"""What each role of a finished graph search was asked."""

from collections.abc import Iterator

from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values, defines
from dspy_thoughts.signatures.graph import aggregate_inputs, refine_inputs, score_inputs


def merges_by_code(program: AnswerSearch) -> bool:
    return program.run_settings.use_merge and defines(program.rules, "merge")


def scored_by_code(program: AnswerSearch, inputs: Values, outputs: Values) -> bool:
    return program.settings.use_score and program.rules.score(inputs, outputs) is not None


def questions(program: AnswerSearch, role: str, graph: ThoughtGraph) -> Iterator[tuple[Values, Thought]]:
    """The role's inputs, with the thought in question, where code did not do its job. Every leaf counts as asked."""
    wholes = {thought.parents[0] for thought in graph.thoughts if thought.operation == "split"}
    for thought in graph.thoughts:
        parents = [graph[parent] for parent in thought.parents]
        if thought.problem is None:
            if role == "generator" and thought.inputs and thought.id not in wholes:
                yield thought.inputs, thought
        elif role == "aggregator" and thought.operation == "aggregate":
            if not (merges_by_code(program) and thought.problem in wholes):
                yield aggregate_inputs(graph[thought.problem], parents), thought
        elif role == "refiner" and thought.operation == "refine":
            yield refine_inputs(parents[0]), thought
        elif role == "evaluator" and thought.score is not None:
            by_code = scored_by_code(program, thought.inputs, thought.outputs)
            yield from [] if by_code else [(score_inputs(thought), thought)]


def remarks(program: AnswerSearch, inputs: Values, reply: Values) -> str:
    """What code can say against a reply to a role's inputs: a failed check, and what a merge dropped."""
    task, names = program.rules, list(program.signature.output_fields)
    outputs = {name: reply.get(name) for name in names}
    if None in outputs.values():
        return ""
    found = [task.check({name: inputs[name] for name in program.signature.input_fields}, outputs)]
    parts = [part if names[1:] else {names[0]: part} for part in inputs.get("parts", [])]
    if "parts" not in program.signature.input_fields and parts and (lost := task.dropped(parts, outputs)):
        found.append(f"The merge dropped: {', '.join(map(str, lost))}.")
    return " ".join(filter(None, found))
