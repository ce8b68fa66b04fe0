"""A linear evaluator on the generator's own call."""

import math
import warnings
from collections.abc import Sequence
from random import Random
from typing import Literal, NamedTuple

import dspy

from dspy_thoughts.roles.evaluators.base import BaseEvaluator, Candidate, Score, ScoringContext
from dspy_thoughts.roles.evaluators.trained import count_as_calls
from dspy_thoughts.runtime.asks import Reply, content_key, model_of
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import fingerprint
from dspy_thoughts.scoring.evidence import Evidence, Features, hidden_states, signals, support_features
from dspy_thoughts.search.cutoff import Cutoff

NO_EVIDENCE = "no_evidence"


class Observation(NamedTuple):
    features: Features
    replies: Sequence[Reply] = ()
    """The strong evaluator's, where its verdict is a feature."""


class ProbeEvaluator(BaseEvaluator):
    """A logistic model of the call that wrote each candidate. `ThoughtTuner` fits it, and until then it is random.

    It holds for the prompt and model that it was fitted on, and only for candidates that the generator wrote. So put
    it in a `Cascade`, whose strong evaluator scores the others. For one value of a chunk's record, it also reads
    whether the value stands in the chunk, how many chunks gave it, and where.

    Args:
        method: `probe` reads a local model's hidden states. `signals` reads log-probabilities, length, votes, checks
            and the strong evaluator's verdict, which any server gives.

    Example:
        got = GraphOfThoughts("question, passages: list[str] -> answer", split="passages")
        got.evaluator = Cascade(ProbeEvaluator(method="signals"), PromptEvaluator())
    """

    fitted = ("calibration", "logprobs", "weights", "bias", "paths", "fitted_on")
    may_block = True

    method: Literal["probe", "signals"] = "probe"
    logprobs: bool = False
    """Whether the generator is asked for log-probabilities."""
    weights: tuple[float, ...] = ()
    bias: float = 0.0
    paths: tuple[str, ...] = ()
    """The fields whose values it was fitted on, if it judges the records of a split input."""
    fitted_on: str = ""
    """The fingerprint of the prompts and models that it reads."""

    def score(self, context: ScoringContext, candidates: Sequence[Candidate], cutoff: Cutoff | None) -> list[Score]:
        if not self.is_usable(context):
            message = f"The {self.method} evaluator was fitted on another prompt or model, and gives no score."
            warnings.warn(f"{message} Tune again to restore it.", stacklevel=1)
            return [Score(None, fault=NO_EVIDENCE) for _ in candidates]
        count_as_calls(context, candidates)
        if not self.weights:
            return [Score(Random(content_key(candidate.inputs)).random()) for candidate in candidates]
        written = {n: own for n, own in enumerate(candidates) if own.thought and own.thought.evidence}
        scores = dict(zip(written, self._score_written(context, list(written.values())), strict=True))
        return [scores.get(n, Score(None, fault=NO_EVIDENCE)) for n in range(len(candidates))]

    def _score_written(self, context: ScoringContext, candidates: list[Candidate]) -> list[Score]:
        calibration = self._calibration(context)
        if self.method == "probe":
            values = self.probe(model_of(context.search.generator, context.client.lm), _evidence(candidates))
            return [Score(value, calibration=calibration) for value in values]
        seen = zip(self.observe(context, candidates), _evidence(candidates), strict=True)
        return [
            Score(self.value_of(own.features, evidence), own.replies, calibration=calibration) for own, evidence in seen
        ]

    def observe(self, context: ScoringContext, candidates: Sequence[Candidate]) -> list[Observation]:
        """Return the features of candidates that the generator wrote."""
        if self.method == "probe":
            lm = model_of(context.search.generator, context.client.lm)
            return list(map(Observation, hidden_states(lm, _evidence(candidates))))
        verdicts = (
            context.strong.score(context, candidates, None) if context.strong else [Score(None)] * len(candidates)
        )
        return [
            Observation(signals(own.thought, None if verdict.fault else verdict.value), verdict.replies)
            for own, verdict in zip(candidates, verdicts, strict=True)
            if own.thought
        ]

    def probe(self, lm: dspy.BaseLM, evidence: Sequence[Evidence]) -> list[float]:
        return list(map(self.value_of, hidden_states(lm, evidence), evidence))

    def with_support(self, observed: Features, evidence: Evidence) -> Features:
        return [*observed, *support_features(evidence.support, self.paths)]

    def value_of(self, observed: Features, evidence: Evidence) -> float:
        features = self.with_support(observed, evidence)
        if len(features) != len(self.weights):
            raise ValueError(f"The {self.method} has {len(self.weights)} weights for {len(features)} features.")
        log_odds = self.bias + math.fsum(weight * float(x) for weight, x in zip(self.weights, features, strict=True))
        return (1 + math.tanh(log_odds / 2)) / 2

    def prepare(self, client: ModelClient) -> None:
        client.keeps_requests, client.wants_logprobs = True, self.logprobs

    def trainer(self) -> str | None:
        return None if self.weights else self.method

    @property
    def checksum(self) -> str:
        return content_key([self.method, self.weights, self.bias]).hex()

    def fingerprint(self, context: ScoringContext | None = None) -> str:
        return self.checksum[:16]

    def source_fingerprint(self, context: ScoringContext) -> str:
        """Return a hash of the prompts and models that its features come from."""
        verdicts = context.strong.fingerprint(context) if context.strong and self.method == "signals" else ""
        return fingerprint(context.search.generator, context.client.settings, context.client.lm) + verdicts

    def is_usable(self, context: ScoringContext) -> bool:
        return not self.weights or self.fitted_on == self.source_fingerprint(context)


def _evidence(candidates: Sequence[Candidate]) -> list[Evidence]:
    return [own.thought.evidence for own in candidates if own.thought]
