"""The result type, rollout policy and grading that all labellers share."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import dspy

from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.graph import show

# With partial credit, a rollout wins if it reaches this fraction of the best score on its problem.
WIN_RATIO = 0.9


class Policy(NamedTuple):
    rollouts: int
    """The number of rollouts from each state."""
    teacher: dspy.BaseLM | None


class Labels(NamedTuple):
    states: list[LabelledState]
    won: int = 0
    lost: int = 0
    """The numbers of rollouts that won and lost, over all states."""

    @classmethod
    def sum(cls, parts: Iterable["Labels"]) -> "Labels":
        parts = list(parts)
        states = [state for part in parts for state in part.states]
        return cls(states, sum(part.won for part in parts), sum(part.lost for part in parts))

    @property
    def flaw(self) -> str | None:
        """Why the labels are useless, if all rollouts had the same outcome. A gold reply needs no rollout to win."""
        if self.lost and not self.won and all(state.is_value for state in self.states):
            return f"every one of {self.lost} rollouts failed; try a stronger teacher or a metric with partial credit"
        if self.won and not self.lost:
            return f"every one of {self.won} rollouts won, so there is nothing to learn"
        return None


def with_teacher(role: dspy.Module, teacher: dspy.BaseLM | None) -> dspy.Module:
    """Return a copy of the role that uses the teacher's model or, with no teacher, the role itself."""
    if teacher:
        role = copy_of(role)
        role.set_lm(teacher)
    return role


def is_win(score: float, top: float) -> bool:
    return score > 0 and score >= WIN_RATIO * top


def grade_answer(case: Case, best: float, best_outputs: Values, final: Values) -> Grade:
    """Grade a reply by the score of its `final` answer, relative to the best known score."""
    score, from_metric = case.score(final), partial(case.feedback, final)
    leads = f"This answer leads to a final score of {score:.2f}"
    if score >= best:
        return Grade(1.0, f"{leads}, the best that is known.", from_metric)
    answer = show({name: value for name, value in best_outputs.items() if name != "reasoning"})
    return Grade(score / best, f"{leads}. For {best:.2f}, give:\n{answer}", from_metric)
