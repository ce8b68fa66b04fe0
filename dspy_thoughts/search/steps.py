"""Steps on a plain signature, where a state is just the text written so far."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from dspy_thoughts.search.tasks import TreeTask

ANSWER = re.compile(r"(?:^|[.!?]\s)[*#_> ]*+(?:final )?answer[*_]*:[*_]*\s*+(.+)", re.I | re.MULTILINE | re.DOTALL)
# Matches the end of a line or a sentence. Blocks of code or mathematics are never split.
BREAK = re.compile(
    r"```.*?```|\$\$.*?\$\$|\\\[(?:(?!\\\[).)*?\\\]|(\n+|(?<=[.!?])(?<!^\d\.)(?<!^\d\d\.)(?= [A-Z]))", re.M | re.S
)
# The share of a step's words that another chain must have, to count as making the same step.
SHARED_WORDS = 0.7
# Each state holds all earlier steps, so a longer chain is cut with several lines in a step.
MAX_STEPS = 200


@dataclass(frozen=True)
class Steps:
    steps: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(self.steps)

    def then(self, step: str) -> "Steps":
        return Steps((*self.steps, step))


class StepByStep(TreeTask[Steps]):
    thought = "one short step of reasoning, or 'Answer: ...' once the steps so far settle it"
    stop = "\n\n"
    """The stop sequence for a small local model, which would otherwise write all the remaining steps."""

    def start(self, **inputs: Any) -> Steps:
        return Steps()

    def step(self, state: Steps, thought: str) -> Steps:
        return state.then(thought)

    def trimmed(self, thought: str) -> str:
        """Return the part of a reply that is the step."""
        return thought

    def done(self, state: Steps) -> bool:
        return bool(state.steps and stated_answer(state.steps[-1]))

    def key(self, state: Steps) -> str:
        return " ".join(str(state).split())


def stated_answer(step: str) -> str | None:
    """Return what follows "Answer:", where that opens a line or a sentence."""
    return found[1].strip() if (found := ANSWER.search(step)) else None


def cut_into_steps(reasoning: str) -> list[str]:
    """Split reasoning into lines and sentences, losing no text. A heading stays with the text after it."""
    ends = [found.end() for found in BREAK.finditer(reasoning.rstrip()) if found[1] is not None]
    cuts = [end for start, end in pairwise([0, *ends]) if _can_end_a_step(reasoning[start:end])]
    cuts = cuts[:: len(cuts) // MAX_STEPS + 1]
    return [reasoning[start:end] for start, end in pairwise([0, *cuts, len(reasoning)])] if reasoning.strip() else []


def _can_end_a_step(text: str) -> bool:
    return bool(re.search(r"\w", text)) and not text.rstrip("*\n ").endswith(":")


def agreed_steps(steps: Sequence[str], rival: str) -> int:
    """Count the leading steps that the rival chain shares: it has all their numbers, and most of their words."""
    known = _terms(rival)
    for count, terms in enumerate(map(_terms, steps)):
        if any(term[0].isdigit() for term in terms - known) or len(terms & known) < SHARED_WORDS * len(terms):
            return count
    return len(steps)


def _terms(text: str) -> set[str]:
    return set(re.findall(r"\d+(?:[.,]\d+)*|\w+", re.sub(r"(?m)^[^\w\n]*+(?:step )?\d+[.):] ", "", text.lower())))
