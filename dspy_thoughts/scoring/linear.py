"""A linear evaluator on the generator's own call: a probe on its hidden states, or a model of a server's signals."""

import math
from collections.abc import Sequence
from functools import cached_property
from random import Random
from typing import Any, Literal, NamedTuple, Protocol

import dspy
from pydantic import BaseModel, ConfigDict, Field

from dspy_thoughts.runtime.asks import Reply, content_key
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import fingerprint
from dspy_thoughts.scoring.evidence import Evidence, Features, hidden_states, signals
from dspy_thoughts.scoring.values import Valuation, model_of, value
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values

Method = Literal["probe", "signals"]

NO_EVIDENCE = "no_evidence"


class Roles(Protocol):
    generator: dspy.Module
    evaluator: dspy.Module

    @property
    def settings(self) -> Any: ...


class Observed(NamedTuple):
    features: Features
    replies: list[Reply]
    """The prompted evaluator's, where its verdict is a feature."""


class LinearEvaluator(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    method: Method
    logprobs: bool = False
    """Whether the generator is asked for log-probabilities."""
    weights: tuple[float, ...] = Field(default=(), repr=False)
    """There are none while its states are being labelled, and then its values are random."""
    bias: float = 0.0
    fitted_on: str = ""
    """The fingerprint of the prompts and models that it reads."""

    @cached_property
    def checksum(self) -> str:
        return content_key([self.method, self.weights, self.bias]).hex()

    def fingerprint(self, search: Roles, default: dspy.BaseLM | None) -> str:
        roles = [search.generator] if self.method == "probe" else [search.generator, search.evaluator]
        return "".join(fingerprint(role, search.settings, default) for role in roles)

    def suits(self, search: Roles, default: dspy.BaseLM | None) -> bool:
        return not self.weights or self.fitted_on == self.fingerprint(search, default)

    def observe(
        self, client: ModelClient, search: Roles, questions: Sequence[Values], thoughts: Sequence[Thought]
    ) -> list[Observed]:
        """Each thought must have its evidence."""
        if self.method == "probe":
            found = hidden_states(model_of(search.generator, client.lm), [thought.evidence for thought in thoughts])
            return [Observed(features, []) for features in found]
        verdicts = value(client, search.evaluator, questions)
        return [
            Observed(signals(thought, None if verdict.fault else verdict.value), verdict.replies)
            for thought, verdict in zip(thoughts, verdicts, strict=True)
        ]

    def value_of(self, features: Features) -> float:
        if len(features) != len(self.weights):
            raise ValueError(f"The {self.method} has {len(self.weights)} weights for {len(features)} features.")
        log_odds = self.bias + math.fsum(weight * float(x) for weight, x in zip(self.weights, features, strict=True))
        return (1 + math.tanh(log_odds / 2)) / 2

    def probe(self, lm: dspy.BaseLM, evidence: Sequence[Evidence]) -> list[float]:
        return [self.value_of(features) for features in hidden_states(lm, evidence)]

    def values(
        self, client: ModelClient, search: Roles, questions: Sequence[Values], thoughts: Sequence[Thought | None]
    ) -> list[Valuation]:
        """A candidate that the generator did not write gets a fault, which leaves it to the prompted evaluator."""
        if not self.weights:
            return [Valuation(Random(content_key(question)).random(), [], None) for question in questions]
        written = {n: thought for n, thought in enumerate(thoughts) if thought and thought.evidence}
        if self.method == "probe":
            values = self.probe(model_of(search.generator, client.lm), [own.evidence for own in written.values()])
            found = [Valuation(own, [], None) for own in values]
        else:
            observed = self.observe(client, search, [questions[n] for n in written], list(written.values()))
            found = [Valuation(self.value_of(features), replies, None) for features, replies in observed]
        by_place = dict(zip(written, found, strict=True))
        return [by_place.get(n, Valuation(None, [], NO_EVIDENCE)) for n in range(len(questions))]
