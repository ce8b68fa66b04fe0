"""One run's use of its evaluator."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

from dspy_thoughts.roles.evaluators.base import BaseEvaluator, Candidate, Score, ScoringContext
from dspy_thoughts.runtime.asks import Ask, content_key
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class Judge:
    """Puts the evaluator's scores on thoughts, and asks no question twice.

    Args:
        unreadable: The score of a thought on which no verdict could be read.
    """

    def __init__(self, client: ModelClient, search: Any, unreadable: Literal[0] | None = 0) -> None:
        self._evaluator: BaseEvaluator = search.role("evaluator")
        self._unreadable = unreadable
        self._known: dict[bytes, Score] = {}
        self.stale = self._evaluator.is_stale(ScoringContext(client, search))
        self._context = ScoringContext(client, search, calibrated=not self.stale)
        self.compares = self._evaluator.compares
        if self.stale:
            warnings.warn(
                "The evaluator's prompt, model or scoring has changed since it was calibrated, so thoughts are ranked "
                "without a threshold. Tune again to restore it.",
                stacklevel=1,
            )

    def score(self, thoughts: Sequence[Thought], questions: Sequence[Values], cutoff: Cutoff | None = None) -> None:
        if self.compares:  # A share of one vote says nothing about the next.
            self._known.clear()
        keys = list(map(content_key, questions))
        new: dict[bytes, Thought] = {}
        candidates = []
        for key, question, thought in zip(keys, questions, thoughts, strict=True):
            if key not in self._known and key not in new:
                new[key] = thought
                candidates.append(Candidate(question, thought.depth, thought))
        scores = self._evaluator.score(self._context, candidates, cutoff if len(new) == len(keys) else None)
        for (key, thought), score in zip(new.items(), scores, strict=True):
            for reply in score.replies:
                reply.charge(thought)
            if score.fault == "too_long":  # Whatever follows it would be longer still.
                thought.status, thought.reason = "pruned", "too_long"
            elif score.value is not None:
                self._known[key] = score._replace(replies=())  # They are a quarter of a run's memory.
        for thought, key in zip(thoughts, keys, strict=True):
            known = self._known.get(key)
            is_known = known and not (known.fault and self._unreadable is None)
            thought.score = known.at(thought.depth) if known and is_known else None
            thought.unjudged = known.unread if known else None

    def early_asks(self, questions: Sequence[Values], asked: set[bytes]) -> list[Ask]:
        """Return the calls that `score` is certain to make for questions not in `asked`, and add those to it."""
        new = {key: own for own in questions if (key := content_key(own)) not in asked and key not in self._known}
        asked.update(new)
        return self._evaluator.early_asks(self._context, list(new.values()))
