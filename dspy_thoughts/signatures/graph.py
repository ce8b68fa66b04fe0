"""The roles of a graph search, and the inputs that fill them. Answers pass between roles as typed values."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Union

from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.lm.compact import Lines
from dspy_thoughts.lm.reasoning import WORKING
from dspy_thoughts.search.actions import observed
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.derive import Fields, Signature, derive, given, inputs_of, outputs_of, wanted
from dspy_thoughts.signatures.scales import scale_field

COMBINE = "The parts are answers to pieces of the problem, or rival answers to all of it. Combine them into one answer."


def answer_type(user: Signature) -> Any:
    """Return the type of one answer: that of a lone output, or else a dict of them all."""
    names, types = tuple(user.output_fields), tuple(field.annotation for field in user.output_fields.values())
    return types[0] if len(types) == 1 else dict[Literal[names], Union[types]]  # type: ignore  # noqa: UP007


def as_answer(answer: Thought) -> Any:
    return next(iter(answer.outputs.values())) if len(answer.outputs) == 1 else answer.outputs


def show(values: Values) -> str:
    return "\n".join(f"{name}: {serialize_for_json(value)}" for name, value in values.items())


def answer_fields(user: Signature, reasoning: bool) -> Fields:
    thinking = {"reasoning": wanted(str, WORKING)} if reasoning else {}
    return {**({} if "reasoning" in user.fields else thinking), **outputs_of(user)}


def generate_signature(user: Signature, reasoning: bool) -> Signature:
    return derive("Generator", user, "", inputs_of(user), answer_fields(user, reasoning))


def score_signature(user: Signature, observes: bool) -> Signature:
    return derive(
        "Evaluator",
        user,
        "Judge whether the candidate answer is correct and complete.",
        inputs_of(user),
        {"candidate": given(str if observes else answer_type(user), "the answer to judge")},
        scale_field("logprob"),
    )


def aggregate_signature(user: Signature, reasoning: bool) -> Signature:
    answers = Annotated[list[answer_type(user)], Lines()]  # type: ignore[misc,valid-type]
    return derive(
        "Aggregator",
        user,
        COMBINE,
        inputs_of(user),
        {"parts": given(answers, "the answers to combine")},
        answer_fields(user, reasoning),
    )


def refine_signature(user: Signature, reasoning: bool) -> Signature:
    return derive(
        "Refiner",
        user,
        "Correct and improve the draft answer, and deal with any complaint.",
        inputs_of(user),
        {"draft": given(answer_type(user), "the answer so far"), "complaint": given(str, "what a checker found")},
        answer_fields(user, reasoning),
    )


def problem_inputs(thought: Thought) -> Values:
    return thought.inputs if thought.role_inputs is None else thought.role_inputs


def score_inputs(answer: Thought, observes: bool) -> Values:
    """Where the task `observes` answers, the candidate is text, with the observation below it."""
    candidate = (
        observed(str(serialize_for_json(as_answer(answer))), answer.observation) if observes else as_answer(answer)
    )
    return {**problem_inputs(answer), "candidate": candidate}


def aggregate_inputs(problem: Thought, parts: Sequence[Thought]) -> Values:
    return {**problem_inputs(problem), "parts": [as_answer(part) for part in parts]}


def refine_inputs(draft: Thought, problem: Values) -> Values:
    return {**problem, "draft": as_answer(draft), "complaint": draft.complaint or ""}
