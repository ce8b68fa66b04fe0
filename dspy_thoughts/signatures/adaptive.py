"""The roles of an adaptive graph, and how a planner's line is read."""

import re
from typing import Annotated

from dspy_thoughts.lm.compact import Lines
from dspy_thoughts.signatures.derive import Fields, Signature, derive, given, inputs_of, wanted
from dspy_thoughts.signatures.graph import answer_fields
from dspy_thoughts.signatures.scales import scale_field

USES = re.compile(r"[\[(]uses\b([^\])]{0,200})[\])]", re.IGNORECASE)
WHOLE_PROBLEM = "the whole problem"


def _findings() -> Fields:
    return {"findings": given(Annotated[list[str], Lines(numbered=True)], "sub-questions and their answers so far")}


def _goal() -> Fields:
    return {"goal": given(str, "the sub-question in hand, or the whole problem")}


def difficulty_signature(user: Signature) -> Signature:
    instruction = "Judge whether the goal is simple enough to settle in one short chain of thought."
    return derive("Evaluator", user, instruction, inputs_of(user), _goal(), scale_field("logprob"))


def plan_signature(user: Signature) -> Signature:
    lines = "the sub-questions, one a line, each ending in the findings that it needs, such as [uses 1, 3]"
    return derive(
        "Planner",
        user,
        "Break the goal down. List the sub-questions to answer next, none of which depends on another in the list. "
        "If the findings already settle the goal, write none.",
        inputs_of(user),
        _goal(),
        _findings(),
        {"at_most": given(int, "how many to list"), "subquestions": wanted(Annotated[list[str], Lines()], lines)},
    )


def finding_signature(user: Signature) -> Signature:
    finding = {"finding": wanted(str, "a short answer to the goal, with its working")}
    return derive("Generator", user, "Answer only the goal given.", inputs_of(user), _findings(), _goal(), finding)


def conclusion_signature(user: Signature) -> Signature:
    instruction = "Give the final answer, with the help of any findings."
    return derive("Answerer", user, instruction, inputs_of(user), _findings(), answer_fields(user, reasoning=True))


def read_subquestion(line: str) -> tuple[str, list[int]]:
    """The question, which is empty where the planner has finished, and the numbers of the findings that it uses."""
    numbers = [int(number) for uses in USES.findall(line) for number in re.findall(r"-?\d+", uses)]
    question = USES.sub("", line).strip()
    return question if re.sub(r"\W", "", question).lower() not in ("", "none", "done") else "", numbers
