"""An evaluator that compares rivals."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Annotated, ClassVar

from pydantic import Field

from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.roles.evaluators.base import Candidate, Score, ScoringContext
from dspy_thoughts.roles.evaluators.prompt import PromptEvaluator
from dspy_thoughts.runtime.asks import NOT_SENT, Ask, Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.readability import record_verdict
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.settings import Axes
from dspy_thoughts.search.tasks import Values

Ballot = list[int]
"""The positions of the rivals that one call compares."""


class VoteEvaluator(PromptEvaluator):
    """Asks a model which of several rivals is best, in a step-wise tree.

    A rival's score is its share of the votes. More rivals than fit one ballot play a knock-out.

    Args:
        samples: How many votes are taken, each with the rivals in another order.
        ballot_size: The most rivals in one prompt.
        rubric, reasoning: See `PromptEvaluator`.

    Example:
        tot = TreeOfThoughts("brief -> slogan", strategy="beam")
        tot.evaluator = VoteEvaluator(samples=5, rubric="Which is the most memorable?")
    """

    keywords: ClassVar[Mapping[str, str]] = {**PromptEvaluator.keywords, "ballot_size": "ballot_size"}
    compares = True

    ballot_size: Annotated[int, Field(ge=2)] = 8

    def score(self, context: ScoringContext, candidates: Sequence[Candidate], cutoff: Cutoff | None) -> list[Score]:
        """A majority of the votes come first, and the rest only if they could change which rivals are kept."""
        if self.scale == "random":
            return super().score(context, candidates, cutoff)
        election, samples = _Election(self, context.client, candidates), self.samples
        first = samples // 2 + 1 if cutoff else samples
        if not (shares := election.shares(range(first))):
            return [Score(None, replies, NOT_SENT) for replies in election.replies]
        bounds = [(share * first / samples, (share * first + samples - first) / samples) for share in shares]
        is_undecided = cutoff and first < samples and any(cutoff.undecided(bounds))
        if is_undecided and (rest := election.shares(range(first, samples))):
            shares = [(a * first + b * (samples - first)) / samples for a, b in zip(shares, rest, strict=True)]
        unread = None if any(shares) else election.unread
        return [Score(round(share, 12), own, None, unread) for share, own in zip(shares, election.replies, strict=True)]

    def max_calls(self, candidates: int) -> int | None:
        """Each ballot knocks out at least one rival, and the finalists may be voted on a second time."""
        return super().max_calls(candidates) and 2 * candidates * self.samples

    def early_asks(self, context: ScoringContext, questions: Sequence[Values]) -> list[Ask]:
        return []

    def tuning_space(self) -> Axes:
        return {"samples": [1, 3]}

    def as_keywords(self) -> Values:
        return super().as_keywords() | {"evaluation": "vote"}


class _Election:
    def __init__(self, evaluator: VoteEvaluator, client: ModelClient, candidates: Sequence[Candidate]) -> None:
        self._evaluator, self._client, self._candidates = evaluator, client, candidates
        self.replies: list[list[Reply]] = [[] for _ in candidates]
        self.unread: str | None = None

    def shares(self, samples: range) -> list[float]:
        """Return each rival's share of the rounds that it could win, or nothing if the budget allowed no vote."""
        standing = {sample: self._order(sample) for sample in samples}
        wins, rounds = [0] * len(self._candidates), 0
        while any(len(rivals) > 1 for rivals in standing.values()):
            rounds += 1
            ballots = [(sample, ballot) for sample, rivals in standing.items() for ballot in self._deal(rivals)]
            contested = [(sample, ballot) for sample, ballot in ballots if len(ballot) > 1]
            replies = self._client.ask([self._ask(ballot, sample) for sample, ballot in contested])
            if rounds == 1 and all(reply.fault == NOT_SENT for reply in replies):
                return []
            winners = [(sample, ballot[0]) for sample, ballot in ballots if len(ballot) == 1]
            for (sample, ballot), reply in zip(contested, replies, strict=True):
                winners += [(sample, winner) for winner in self._winner(ballot, reply)]
            standing = {sample: [winner for own, winner in winners if own == sample] for sample in samples}
            for _, winner in winners:
                wins[winner] += 1
        return [won / (rounds * len(samples)) if rounds else 1.0 for won in wins]

    def _ask(self, ballot: Ballot, sample: int) -> Ask:
        rivals = [self._candidates[n].inputs for n in ballot]
        inputs = rivals[0] | {"candidates": [text for rival in rivals for text in rival["candidates"]]}
        return Ask("evaluator", self._evaluator.predictor, inputs, sample)

    def _winner(self, ballot: Ballot, reply: Reply) -> Ballot:
        self.replies[ballot[0]].append(reply)
        best = 0 if reply.fault else reply.outputs.get("best", 0)
        record_verdict(reply, is_readable := best in range(1, len(ballot) + 1))
        if is_readable:
            return [ballot[best - 1]]
        if not reply.fault:
            self._client.count_bad("out_of_range", reply)
        if reply.fault != NOT_SENT and self.unread is None:
            self.unread = scrubbed(reply.text)
        return []

    def _order(self, sample: int) -> Ballot:
        """Models favour some positions, so a shuffle is rotated until each rival has stood in each, and then redone."""
        count = len(self._candidates)
        cycle, turn = divmod(sample, max(1, count))
        texts = [own.thought and own.thought.text for own in self._candidates]
        shuffled = Random(repr((cycle, texts))).sample(range(count), count)
        return shuffled[turn:] + shuffled[:turn]

    def _deal(self, rivals: Ballot) -> list[Ballot]:
        """Deal the rivals into as few ballots as hold them, of nearly equal length."""
        count = -(-len(rivals) // self._evaluator.ballot_size)
        return [rivals[start::count] for start in range(count)]
