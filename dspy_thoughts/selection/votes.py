"""Count votes for answers, and tell how many more could settle the vote."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Task, Values
from dspy_thoughts.search.tree import UNKNOWN
from dspy_thoughts.selection.equality import Equality

# How many samples it takes to add one to an answer's lead.
SAMPLES_A_LEAD = 1.7


class Group(NamedTuple):
    """Answers that are equal, and their votes together."""

    answers: list[Thought]
    votes: float


class Poll:
    """The vote on one problem. It can be counted again as answers come, and compares each pair only once."""

    def __init__(self, task: Task, inputs: Values) -> None:
        self._equality = Equality(task, inputs)
        self._keys: dict[Thought, Any] = {}
        self._group_of: dict[Thought, Thought] = {}
        self._firsts: list[Thought] = []

    def count(self, votes: Mapping[Thought, float]) -> list[Group]:
        """Group the votes, the most first and of equals the earliest. Answers that abstain are in no group."""
        self._place(votes)
        groups: dict[Thought, list[Thought]] = {}
        for answer in filter(self._group_of.__contains__, votes):
            groups.setdefault(self._group_of[answer], []).append(answer)
        counted = [Group(own, round(sum(votes[answer] for answer in own), 9)) for own in groups.values()]
        return sorted(counted, key=lambda group: -group.votes)

    def is_free_text(self, answers: Sequence[Thought]) -> bool:
        """Return whether the answers are all too long for a majority to be hoped for."""
        self._place(answers)
        return bool(answers) and all(self._is_long(answer) and not answer.deferred for answer in answers)

    def _is_long(self, answer: Thought) -> bool:
        return self._equality.is_free_text(self._keys[answer])

    def _agree(self, a: Thought, b: Thought) -> bool:
        """Answers that would act differently differ. Beside the same actions, long texts are passed over."""
        if list(map(str, a.deferred)) != list(map(str, b.deferred)):
            return False
        if a.deferred and self._is_long(a) and self._is_long(b):
            return True
        return self._equality.same_vote(self._keys[a], self._keys[b])

    def _place(self, answers: Iterable[Thought]) -> None:
        for answer in (answer for answer in answers if answer not in self._keys):
            self._keys[answer] = key = self._equality.key(answer.outputs)
            if key is not None:
                # Equality is not transitive: 5 equals both 5 km and 5 miles. So a group's first answer speaks for it.
                equal = (first for first in self._firsts if self._agree(answer, first))
                self._group_of[answer] = first = next(equal, answer)
                if first is answer:
                    self._firsts.append(answer)


def weighted(votes: Mapping[Thought, float]) -> dict[Thought, float]:
    """Return the same total of votes, shared out by the answers' scores."""
    values = {answer: UNKNOWN if answer.score is None else answer.score for answer in votes}
    mean = fmean(values.values(), list(votes.values())) if votes else 0
    return {answer: votes[answer] * (values[answer] / mean if mean else 1) for answer in votes}


def votes_to_settle(groups: Sequence[Group], lead: int | None, left: int) -> int:
    """Return the fewest of the samples that are `left` which could put an answer `lead` votes ahead. 0 once one is."""
    first, second, *_ = [*(group.votes for group in groups), 0, 0]
    return left if lead is None else max(0, min(left, math.ceil(round(lead - first + second, 6))))


def typical_votes(samples: int, lead: int | None) -> float:
    return min(samples, (lead or math.inf) * SAMPLES_A_LEAD)


def agreement(groups: Sequence[Group]) -> float:
    """Return the chance that one more vote would go to the first group, by Laplace's rule of succession."""
    return (groups[0].votes + 1) / (sum(group.votes for group in groups) + 2)
