"""What each role of a finished graph search was asked."""

from collections.abc import Iterator

from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values


def questions(role: str, graph: ThoughtGraph) -> Iterator[tuple[Values, Thought]]:
    """Yield the inputs of the role's calls, each with its thought. Every leaf problem counts as the generator's."""
    if role != "generator":
        answers = [thought for thought in graph.thoughts if thought.problem is not None]
        yield from ((answer.asked[role], answer) for answer in answers if role in answer.asked)
        return
    wholes = {thought.parents[0] for thought in graph.thoughts if thought.operation == "split"}
    for thought in graph.thoughts:
        if thought.problem is None and thought.inputs and thought.id not in wholes:
            yield thought.inputs, thought


def remarks(program: AnswerSearch, inputs: Values, reply: Values) -> str:
    """Return what code can say against a reply to a role's inputs: a failed check, and what a merge dropped."""
    task, names = program.rules, list(program.signature.output_fields)
    outputs = {name: reply.get(name) for name in names}
    if None in outputs.values():
        return ""
    found = [task.check({name: inputs[name] for name in program.signature.input_fields}, outputs)]
    parts = [part if names[1:] else {names[0]: part} for part in inputs.get("parts", [])]
    if "parts" not in program.signature.input_fields and parts and (lost := task.dropped(parts, outputs)):
        found.append(f"The merge dropped: {', '.join(map(str, lost))}.")
    return " ".join(filter(None, found))
