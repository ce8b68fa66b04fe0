"""One run's view of its evaluators: scores on one scale, and a threshold only while it means what it was tuned to."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from dspy_thoughts.runtime.asks import Ask, Reply, content_key
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import Calibration, fingerprint
from dspy_thoughts.scoring.cascade import CheapEvaluator, unsure
from dspy_thoughts.scoring.values import Valuation, certain_asks, value
from dspy_thoughts.search.choice import Bounds, Choice
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class _Raw(NamedTuple):
    """A value, and the calibration of the evaluator that gave it."""

    found: Valuation
    calibration: Calibration | None

    def at(self, depth: int) -> float:
        return _scaled(self.calibration, self.found.value or 0.0, depth)

    def with_replies(self, replies: list[Reply]) -> "_Raw":
        return self._replace(found=self.found._replace(replies=replies))


def _scaled(calibration: Calibration | None, raw: float, depth: int) -> float:
    return calibration.probability(raw, depth) if calibration else raw


class Judge:
    def __init__(self, client: ModelClient, search: Any, unreadable: Literal[0] | None = 0) -> None:
        """With `unreadable=None`, a thought on which no verdict can be read is left with no score."""
        self._unreadable = unreadable
        evaluator, tuning = getattr(search, "evaluator", None), search.tuning
        self._client, self._search, self._evaluator = client, search, evaluator
        is_random = client.settings.scoring == "random"
        calibration = None if is_random else tuning.calibration
        cheap: CheapEvaluator | None = None if is_random or client.settings.band == 1 else tuning.cheap_evaluator
        if cheap and cheap.linear and not cheap.linear.suits(search, client.lm):
            warnings.warn(
                f"The trained evaluator ({cheap.linear.method}) was fitted on another prompt or model, so the "
                "prompted one serves in its place. Tune again to restore it.",
                stacklevel=1,
            )
            cheap = None
        self._cheap_evaluator = cheap
        self.stale = bool(calibration and calibration.fingerprint != fingerprint(evaluator, client.settings, client.lm))
        if cheap and cheap.calibration:
            self.stale |= cheap.calibration.fingerprint != cheap.fingerprint(evaluator, client.settings)
        self._calibration = None if self.stale else calibration
        self._known: dict[bytes, _Raw] = {}
        if self.stale:
            warnings.warn(
                "The evaluator's prompt, model or scoring has changed since it was calibrated, so thoughts are ranked "
                "without a threshold. Tune again to restore it.",
                stacklevel=1,
            )

    def score(self, thoughts: Sequence[Thought], questions: Sequence[Values], choice: Choice | None = None) -> None:
        """Score the thoughts. A question that this run has put before is not put again."""
        keys = list(map(content_key, questions))
        places = sorted({key: n for n, key in reversed(list(enumerate(keys))) if key not in self._known}.values())
        choice = choice if len(places) == len(thoughts) else None
        new = [thoughts[n] for n in places]
        found = self._raw([questions[n] for n in places], [thought.depth for thought in new], new, choice)
        for index, raw in zip(places, found, strict=True):
            for reply in raw.found.replies:
                reply.charge(thoughts[index])
            if raw.found.fault == "too_long":  # Whatever follows it would be longer still.
                thoughts[index].status, thoughts[index].reason = "pruned", "too_long"
            elif raw.found.value is not None:
                self._known[keys[index]] = raw.with_replies([])  # They are a quarter of a run's memory.
        for thought, key in zip(thoughts, keys, strict=True):
            known = self._known.get(key)
            is_known = known and not (known.found.fault and self._unreadable is None)
            thought.score = known.at(thought.depth) if known and is_known else None
            thought.unjudged = known.found.unread if known else None

    def values(
        self, questions: Sequence[Values], depths: Sequence[int], thoughts: Sequence[Thought | None]
    ) -> list[float]:
        return [raw.at(depth) for raw, depth in zip(self._raw(questions, depths, thoughts, None), depths, strict=True)]

    def _raw(
        self,
        questions: Sequence[Values],
        depths: Sequence[int],
        thoughts: Sequence[Thought | None],
        choice: Choice | None,
    ) -> list[_Raw]:
        if not (cheap_evaluator := self._cheap_evaluator) or not questions:
            return self._by_evaluator(questions, depths, choice)
        found = [
            _Raw(cheap, cheap_evaluator.calibration)
            for cheap in cheap_evaluator.values(self._client, self._search, questions, thoughts)
        ]
        scaled = [None if raw.found.fault else raw.at(depth) for raw, depth in zip(found, depths, strict=True)]
        passed = unsure(scaled, self._client.settings, choice)
        strong = self._by_evaluator([questions[n] for n in passed], [depths[n] for n in passed], None)
        for n, raw in zip(passed, strong, strict=True):
            kept = found[n] if raw.found.fault else raw  # A cheap value is better than none.
            found[n] = kept.with_replies(found[n].found.replies + raw.found.replies)
        return found

    def _by_evaluator(self, questions: Sequence[Values], depths: Sequence[int], choice: Choice | None) -> list[_Raw]:
        def undecided(bounds: list[Bounds]) -> list[bool]:
            scale = partial(_scaled, self._calibration)
            scaled = [(scale(low, d), scale(high, d)) for (low, high), d in zip(bounds, depths, strict=True)]
            return choice.undecided(scaled) if choice else []

        found = value(self._client, self._evaluator, questions, undecided if choice else None)
        return [_Raw(valuation, self._calibration) for valuation in found]

    def certain_asks(self, questions: Sequence[Values], asked: set[bytes]) -> list[Ask]:
        """Return the calls that `score` will make for these, where that can be told already. `asked` gains them."""
        if self._cheap_evaluator:
            return []
        new = {key: q for q in questions if (key := content_key(q)) not in asked and key not in self._known}
        asked.update(new)
        return certain_asks(self._client, self._evaluator, list(new.values()))
