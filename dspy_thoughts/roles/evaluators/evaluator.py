"""An evaluator that is called on one candidate at a time."""

from collections.abc import Mapping, Sequence
from itertools import product
from random import Random
from typing import ClassVar, Literal

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.roles.evaluators.base import BaseEvaluator, Candidate, Score, ScoringContext
from dspy_thoughts.roles.evaluators.tally import Tally
from dspy_thoughts.runtime.asks import UNSUPPORTED, Ask, content_key, model_of, sole_predictor
from dspy_thoughts.runtime.client import LOGPROBS, ModelClient
from dspy_thoughts.scoring.calibration import fingerprint
from dspy_thoughts.scoring.values import ASK_ON_SCALE, value_in
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.settings import Axes, Size
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.scales import Scale


class Evaluator(BaseEvaluator):
    """The base of your own evaluator. `forward` takes the role's inputs, and returns a `value` from 0 to 1.

    Annotated class attributes are its settings. The tuner compiles its predictors, calibrates it, and tries the values
    in `tuning_space`.

    Args:
        scale: How a predictor with the output `promising` is asked: `logprob` for the probability of Yes, `verdict`
            for sure, likely or impossible, and `rating` for 0 to 10. `auto` is `logprob` where the model has them, and
            otherwise `verdict`. `random` asks nothing, to show what the evaluator is worth.
        samples: How many replies are averaged, unless the scale is `logprob`.

    Example:
        class PreferShort(Evaluator):
            limit: int = 80

            def forward(self, candidate, **inputs):
                return dspy.Prediction(value=float(len(str(candidate)) <= self.limit))

            def tuning_space(self):
                return {"limit": [40, 80, 160]}

        tot = TreeOfThoughts("question -> answer", strategy="beam")
        tot.evaluator = PreferShort(limit=40)
    """

    keywords: ClassVar[Mapping[str, str]] = {"scale": "scoring", "samples": "value_samples"}

    scale: Literal["auto", "logprob", "verdict", "rating", "random"] = "auto"
    samples: Size = 1

    def score(self, context: ScoringContext, candidates: Sequence[Candidate], cutoff: Cutoff | None) -> list[Score]:
        if self.scale == "random" or not candidates:
            return [Score(Random(content_key(candidate.inputs)).random()) for candidate in candidates]
        client = context.client
        tallies = [Tally(candidate, self._calibration(context)) for candidate in candidates]
        scale = self._known_scale(client) or self._find_scale(client, tallies[0])
        samples = self._samples_on(scale)
        first = -(-samples // 2) if cutoff else samples
        self._sample(client, scale, [tally for tally in tallies if not tally.replies], range(first))
        if cutoff and first < samples:
            undecided = cutoff.undecided([tally.bounds(samples - first) for tally in tallies])
            still_open = [tally for tally, is_open in zip(tallies, undecided, strict=True) if is_open]
            self._sample(client, scale, still_open, range(first, samples))
        return [tally.score() for tally in tallies]

    def fingerprint(self, context: ScoringContext) -> str:
        settings = context.client.settings.model_copy(update=self.as_keywords())
        changed = self.schema.model_construct(**self.settings).model_dump(exclude_defaults=True, mode="json")
        own = {name: value for name, value in changed.items() if name not in self.keywords}
        return fingerprint(self, settings, context.client.lm, own)

    def is_stale(self, context: ScoringContext) -> bool:
        return self.scale != "random" and super().is_stale(context)

    def max_calls(self, candidates: int) -> int | None:
        if self.scale == "random" or not candidates:
            return 0
        if not sole_predictor(self.predictor):
            return None
        finding_the_scale = self.scale == "auto"
        return candidates * self._samples_on(self.scale) + finding_the_scale

    def early_asks(self, context: ScoringContext, questions: Sequence[Values]) -> list[Ask]:
        scale = self._known_scale(context.client)
        is_one_call = scale and self._samples_on(scale) == 1 and sole_predictor(self.predictor)
        return [self._ask(scale, inputs, 0) for inputs in questions] if scale and is_one_call else []

    def tuning_space(self) -> Axes:
        return {"samples": [1, 3]} if self.scale in ("verdict", "rating") else {}

    def _sample(self, client: ModelClient, scale: Scale, tallies: Sequence[Tally], samples: range) -> None:
        jobs = list(product(tallies, samples))
        replies = client.ask([self._ask(scale, tally.candidate.inputs, sample) for tally, sample in jobs])
        for (tally, _), reply in zip(jobs, replies, strict=True):
            tally.add(client, reply, value_in(reply))

    def _ask(self, scale: Scale, inputs: Values, sample: int) -> Ask:
        config = LOGPROBS if scale == "logprob" else {}
        return Ask("evaluator", self.predictor, inputs, sample, config, intercept=ASK_ON_SCALE.get(scale))

    def _samples_on(self, scale: str) -> int:
        """Log-probabilities are the whole distribution, so one sample is enough."""
        return 1 if scale == "logprob" else self.samples

    def _known_scale(self, client: ModelClient) -> Scale | None:
        if self.scale != "auto":
            return None if self.scale == "random" else self.scale
        lm = model_of(self.predictor, client.lm)
        gives_logprobs = True if lm is None or is_local(lm) else provider_of(lm).gives_logprobs
        if gives_logprobs is None:
            return None
        return "logprob" if gives_logprobs else "verdict"

    def _find_scale(self, client: ModelClient, first: Tally) -> Scale:
        """Ask for log-probabilities once, to learn whether the model has them. If so, the reply counts."""
        provider = provider_of(model_of(self.predictor, client.lm))
        [reply] = client.ask(
            [Ask("evaluator", self.predictor, first.candidate.inputs, config=LOGPROBS, tentative=True)]
        )
        if reply.logprobs:
            provider.gives_logprobs = True
        elif reply.fault in (None, UNSUPPORTED, "unparseable"):
            provider.gives_logprobs = False
            provider.say_once(
                "logprobs",
                "gives no log-probabilities, so values come from sure/likely/impossible verdicts. "
                "Set scoring=verdict to save the call that finds this out.",
            )
            return "verdict"
        first.add(client, reply, value_in(reply))
        return "logprob"
