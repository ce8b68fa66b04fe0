"""The roles of a tree search: their signatures, and the inputs that fill them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

from dspy_thoughts.lm.compact import Lines
from dspy_thoughts.lm.reasoning import REMAINING_WORKING
from dspy_thoughts.runtime.asks import Call
from dspy_thoughts.search.actions import observed
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import TreeTask, Values, defines
from dspy_thoughts.signatures.derive import Fields, Signature, derive, given, inputs_of, outputs_of, wanted
from dspy_thoughts.signatures.graph import answer_fields
from dspy_thoughts.signatures.scales import scale_field


def _situation(user: Signature, task: TreeTask) -> list[Fields]:
    return [{} if task.self_contained else inputs_of(user), {"state": given(str, "the work so far")}]


def _request(task: TreeTask, reflect: bool) -> Fields:
    fields = {"instruction": given(str, "the kind of step wanted")} if defines(task, "instruction") else {}
    return fields | ({"lessons": given(str, "what went wrong in earlier attempts")} if reflect else {})


def sample_signature(user: Signature, task: TreeTask, reflect: bool) -> Signature:
    """Ask for one next step a call."""
    step = {"step": wanted(str, task.thought)}
    request = _request(task, reflect)
    return derive("Generator", user, "Write the next step only.", *_situation(user, task), request, step)


def propose_signature(user: Signature, task: TreeTask, reflect: bool) -> Signature:
    """Ask for several rival next steps in one call."""
    steps = wanted(Annotated[list[str], Lines()], f"the alternatives, one a line, each {task.thought}")
    return derive(
        "Generator",
        user,
        "List alternatives for the very next step, the most promising first. Each starts from the state given.",
        *_situation(user, task),
        _request(task, reflect),
        {"alternatives": given(int, "how many to list"), "steps": steps},
    )


def value_signature(user: Signature, task: TreeTask) -> Signature:
    """Judge one candidate by itself."""
    if task.self_contained:
        instruction = "Judge whether the state can still lead to a solution."
        context, candidate = [], given(str, "the state to judge")
    else:
        instruction = "Judge whether the candidate step is correct and can lead to a solution."
        context, candidate = _situation(user, task), given(str, "the step to judge")
    return derive("Evaluator", user, instruction, *context, {"candidate": candidate}, scale_field("logprob"))


def vote_signature(user: Signature, task: TreeTask) -> Signature:
    """Pick the best of several candidates."""
    return derive(
        "Evaluator",
        user,
        "Vote for the candidate that is most likely to lead to the best solution.",
        {} if task.self_contained else inputs_of(user),
        {
            "candidates": given(Annotated[list[str], Lines(numbered=True)], "rival states"),
            "best": wanted(int, "the position of the best candidate, counting from 1"),
        },
    )


def reflect_signature(user: Signature) -> Signature:
    """Draw a lesson from a failed path."""
    return derive(
        "Reflector",
        user,
        "The attempt failed. Find the step where it went wrong, and say what to do differently.",
        inputs_of(user),
        {"attempt": given(str, "the steps taken"), "critique": wanted(str, "a critique of one or two sentences")},
    )


def answer_signature(user: Signature) -> Signature:
    """Turn the winning path into the user's typed outputs."""
    state = {"state": given(str, "the work so far")}
    return derive(
        "Answerer", user, "Give the final answer from the work shown.", inputs_of(user), state, outputs_of(user)
    )


def finish_first(call: Call, signature: Any, demos: list[Any], inputs: Values) -> list[Values]:
    """Have the answerer reason on to the end of a path that was cut. Its demos show finished paths, so none is sent."""
    if "state" not in signature.input_fields:
        return call(signature, demos, inputs)
    return call(_reasoning_on(signature), [], inputs)


@lru_cache(maxsize=256)
def _reasoning_on(answerer: Signature) -> Signature:
    instructions = f"{answerer.instructions}\nThe work is unfinished, so first carry it on to the end."
    if "reasoning" not in answerer.fields:
        kind, field = wanted(str, REMAINING_WORKING, default="")
        answerer = answerer.prepend("reasoning", field, kind)
    return answerer.with_instructions(instructions)


def finish_signature(user: Signature) -> Signature:
    """Carry a path through to its answer in one call, as a rollout does."""
    state = {"state": given(str, "the work so far")}
    instruction = "Carry on from the work shown, taking it as right, to the answer."
    return derive("Generator", user, instruction, inputs_of(user), state, answer_fields(user, reasoning=True))


def generator_inputs(task: TreeTask, problem: Values, state: Any, settings: Any, lessons: str = "") -> Values:
    inputs = {**({} if task.self_contained else problem), "state": str(state)}
    if defines(task, "instruction"):
        inputs["instruction"] = task.instruction(state)
    if settings.reflect:
        inputs["lessons"] = lessons
    if settings.generation == "propose":
        inputs["alternatives"] = settings.steps_per_ask
    return inputs


def value_inputs(task: TreeTask, problem: Values, parent: Thought, child: Thought) -> Values:
    if task.self_contained:
        return {"candidate": observed(task.question(child.state), task.observation(child.state))}
    observation = child.observation if child.outputs else task.observation(child.state)
    return {**problem, "state": str(parent.state), "candidate": observed(child.text, observation)}


def vote_inputs(task: TreeTask, problem: Values, rivals: Sequence[Thought]) -> Values:
    return {**({} if task.self_contained else problem), "candidates": [str(rival.state) for rival in rivals]}
