"""Count votes for answers, and tell how many more could settle the vote."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from dspy_thoughts.parsing.restatement import Unread
from dspy_thoughts.runtime.client import ModelClient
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
    """The vote on one problem. It can be counted again as answers come.

    With a `client`, an answer that code cannot read and that might equal a rival is restated by the model, once.
    """

    def __init__(self, task: Task, inputs: Values, client: ModelClient | None = None) -> None:
        self._equality, self._inputs, self._client = Equality(task, inputs), inputs, client
        self._restated: set[Thought] = set()
        self._restatements: dict[tuple[Unread, ...], list[str | None]] = {}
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
        new = {answer: self._equality.key(answer.outputs) for answer in answers if answer not in self._keys}
        self._keys |= new
        self._group(new)
        while new and self._client and (doubts := self._doubts()):
            self._restate(self._client, doubts)

    def _group(self, answers: Iterable[Thought]) -> None:
        for answer in (answer for answer in answers if self._keys[answer] is not None):
            # Equality is not transitive: 5 equals both 5 km and 5 miles. So a group's first answer speaks for it.
            equal = (first for first in self._firsts if self._agree(answer, first))
            self._group_of[answer] = first = next(equal, answer)
            if first is answer:
                self._firsts.append(answer)

    def _doubts(self) -> dict[Thought, tuple[Unread, ...]]:
        """Return the first answer of each group that might join another, with its texts to restate."""
        doubts = {}
        for first in (first for first in self._firsts if first not in self._restated):
            rivals = [self._keys[other] for other in self._firsts if other is not first]
            if found := self._equality.doubts(self._keys[first], rivals):
                doubts[first] = tuple(found)
        return doubts

    def _restate(self, client: ModelClient, doubts: Mapping[Thought, tuple[Unread, ...]]) -> None:
        """Have the answers restated, and group all answers again."""
        if new := [own for own in dict.fromkeys(doubts.values()) if own not in self._restatements]:
            self._restatements |= zip(new, client.restate(self._inputs, new), strict=True)
        for first, own in doubts.items():
            key = self._equality.restated(self._keys[first], own, self._restatements[own])
            same = [answer for answer in self._keys if self._keys[answer] == self._keys[first]]
            self._keys |= dict.fromkeys(same, key)
            self._restated.update(same)
        self._firsts.clear()
        self._group(self._keys)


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
