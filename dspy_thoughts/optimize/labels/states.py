"""Turn the thoughts of a finished search into labelled states and grades. Oracles and rollouts share this."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from random import Random
from typing import Any

from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values, defines
from dspy_thoughts.signatures.tree import value_inputs, vote_inputs


def needs_evaluator(tree: TreeOfThoughts, thought: Thought) -> bool:
    task, state = tree.rules, thought.state
    if not thought.depth or thought.status not in ("open", "pruned"):
        return False
    proved = task.solved(state) or (defines(task, "solved") and task.done(state))
    return not proved and not (tree.settings.use_score and task.score(state) is not None)


def evaluator_states(
    tree: TreeOfThoughts, case: Case, graph: ThoughtGraph, labels: Mapping[Thought, Values]
) -> Iterator[LabelledState]:
    """Yield an evaluator state for each thought in `labels` or, for a vote, one ballot for each depth."""
    problem = case.visit.inputs
    for depth in sorted({thought.depth for thought in labels}):
        beam = {thought: facts["label"] for thought, facts in labels.items() if thought.depth == depth}
        state = partial(case.state, "evaluator", group=depth, depth=depth)
        if not tree.role("evaluator").compares:
            for thought in beam:
                inputs = value_inputs(tree.rules, problem, graph[thought.parents[0]], thought)
                yield state(inputs, thought=thought, **labels[thought])
        elif len(set(beam.values())) > 1:
            rng, best = Random(f"{case.problem_id}/{depth}"), max(beam, key=beam.__getitem__)
            worse = [thought for thought in beam if beam[thought] < beam[best]]
            ballot = rng.sample(worse, min(len(worse), tree.role("evaluator").ballot_size - 1))
            ballot.insert(rng.randint(0, len(ballot)), best)
            facts = labels[best] | {"label": 1, "outputs": {"best": ballot.index(best) + 1}}
            yield state(vote_inputs(tree.rules, problem, ballot), **facts)


def grade_steps(task: TreeTask, state: Any, wanted: int, can_win: Callable[[str, Any], bool], reply: Values) -> Grade:
    """Grade proposed steps: half for the share that are legal and distinct, and half if any of those can win."""
    steps, wanted = (reply["steps"], wanted) if "steps" in reply else ([reply.get("step", "")], 1)
    children: dict[Any, bool] = {}
    remarks = []
    for step in filter(None, steps or ()):
        if len(children) == wanted:
            break
        try:
            child = task.step(state, step)
        except IllegalThought as why:
            remarks.append(f"{step!r} is illegal: {why}.")
            continue
        if (key := task.key(child)) in children:
            remarks.append(f"{step!r} leads to the same state as an earlier step.")
        else:
            children[key] = can_win(step, child)
            remarks.append(f"{step!r} {'can lead' if children[key] else 'does not lead'} to a right answer.")
    return Grade((len(children) / wanted + any(children.values())) / 2, " ".join(remarks) or "The reply has no step.")


def role_calls(role: str, graph: ThoughtGraph) -> Iterator[tuple[Values, Thought]]:
    """Yield the inputs of a role's calls in a graph, with their thoughts. The generator gets the leaf problems."""
    if role != "generator":
        answers = [thought for thought in graph.thoughts if thought.problem is not None]
        yield from ((answer.asked[role], answer) for answer in answers if role in answer.asked)
        return
    wholes = {thought.parents[0] for thought in graph.thoughts if thought.operation == "split"}
    for thought in graph.thoughts:
        if thought.problem is None and thought.inputs and thought.id not in wholes:
            yield thought.inputs, thought


def code_feedback(program: AnswerSearch, inputs: Values, reply: Values) -> str:
    """Return feedback on a reply from the task's code: a failed check, and items that a merge dropped."""
    task, names = program.rules, list(program.signature.output_fields)
    outputs = {name: reply.get(name) for name in names}
    if None in outputs.values():
        return ""
    found = [task.check({name: inputs[name] for name in program.signature.input_fields}, outputs)]
    parts = [part if names[1:] else {names[0]: part} for part in inputs.get("parts", [])]
    if "parts" not in program.signature.input_fields and parts and (lost := task.dropped(parts, outputs)):
        found.append(f"The merge dropped: {', '.join(map(str, lost))}.")
    return " ".join(filter(None, found))
