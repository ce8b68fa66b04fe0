"""Ask an evaluator about candidates, and read a number from 0 to 1 for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

import dspy

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.asks import NOT_SENT, UNSUPPORTED, Ask, Reply, content_key
from dspy_thoughts.runtime.client import LOGPROBS, ModelClient
from dspy_thoughts.scoring.batches import batch_ask, batches, can_batch, read_batch
from dspy_thoughts.scoring.readability import record_verdict
from dspy_thoughts.search.choice import Bounds
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.scales import (
    FIELD,
    Scale,
    on_scale,
    opens_with_verdict,
    read_value,
    write_value,
    yes_probability,
)


class Valuation(NamedTuple):
    value: float | None
    """None if the budget left the candidate unasked, and 0 if no reply could be read."""
    replies: list[Reply]
    fault: str | None
    """Why no reply could be read."""
    unread: str | None = None
    """The last of those replies."""


def model_of(role: dspy.Module, default: dspy.BaseLM | None) -> dspy.BaseLM | None:
    """Return the model that serves a role, or None if the role is all code."""
    predictors = [role] if type(role) is dspy.Predict else role.predictors()
    return next((predictor.lm or default for predictor in predictors), None)


def value(
    client: ModelClient,
    evaluator: dspy.Module,
    questions: Sequence[Values],
    undecided: Callable[[list[Bounds]], list[bool]] | None = None,
) -> list[Valuation]:
    """Value each question. With `undecided`, half of the samples come first, and the rest only where they matter."""
    if not questions:
        return []
    if client.settings.scoring == "random":
        return [Valuation(Random(content_key(question)).random(), [], None) for question in questions]
    known = _known_scale(client, evaluator)
    scale, probed = (known, []) if known else _probe(client, evaluator, questions[0])
    samples, tallies = _samples(client, scale), [_Tally() for _ in questions]
    for reply in probed:
        tallies[0].add(client, reply, value_in(reply))
    first = -(-samples // 2) if undecided else samples
    _sample(client, evaluator, scale, questions[len(probed) :], tallies[len(probed) :], range(first))
    if undecided and first < samples:
        still = [
            index for index, is_open in enumerate(undecided([t.bounds(samples - first) for t in tallies])) if is_open
        ]
        _sample(
            client, evaluator, scale, [questions[n] for n in still], [tallies[n] for n in still], range(first, samples)
        )
    return [tally.valuation() for tally in tallies]


def certain_asks(client: ModelClient, evaluator: dspy.Module, questions: Sequence[Values]) -> list[Ask]:
    """Return the call that `value` will make for each question, if each gets one of its own whatever the others are."""
    scale = _known_scale(client, evaluator)
    if (
        not scale
        or client.settings.value_batch > 1
        or _samples(client, scale) > 1
        or type(evaluator) is not dspy.Predict
    ):
        return []
    return _asks(evaluator, scale, questions, range(1))


@dataclass
class _Tally:
    values: list[float] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    asked: bool = False
    fault: str | None = None
    text: str = ""

    def add(self, client: ModelClient, reply: Reply, found: float | None, bears_cost: bool = True) -> None:
        record_verdict(reply, found is not None)
        self.asked |= reply.fault != NOT_SENT
        if bears_cost:
            self.replies.append(reply)
        self.fault, self.text = reply.fault or "unparseable", reply.text or self.text
        if found is not None:
            self.values.append(found)
        elif bears_cost and not reply.fault:
            client.count_bad("unparseable", reply)

    def bounds(self, more: int) -> Bounds:
        total, count = sum(self.values), len(self.values) + more
        return total / count, (total + more) / count

    def valuation(self) -> Valuation:
        if self.values:
            return Valuation(fmean(self.values), self.replies, None)
        return (
            Valuation(0.0, self.replies, self.fault, scrubbed(self.text))
            if self.asked
            else Valuation(None, self.replies, self.fault)
        )


def _sample(
    client: ModelClient,
    evaluator: dspy.Module,
    scale: Scale,
    questions: Sequence[Values],
    tallies: list[_Tally],
    samples: range,
) -> None:
    size = client.settings.value_batch
    if size == 1 or not can_batch(evaluator):
        replies = client.ask(_asks(evaluator, scale, questions, samples))
        for (tally, _), reply in zip(product(tallies, samples), replies, strict=True):
            tally.add(client, reply, value_in(reply))
        return
    lm, config = model_of(evaluator, client.lm), LOGPROBS if scale == "logprob" else {}
    ask = partial(batch_ask, evaluator, scale, size=size, config=config, local=lm is not None and is_local(lm))
    jobs = list(product(batches(questions, size), samples))
    replies = client.ask([ask([questions[index] for index in batch], sample=sample) for batch, sample in jobs])
    for (batch, _), reply in zip(jobs, replies, strict=True):
        for index, found in zip(batch, read_batch(reply, scale, len(batch)), strict=True):
            tallies[index].add(client, reply, found, bears_cost=index == batch[0])


def _asks(evaluator: dspy.Module, scale: Scale, questions: Sequence[Values], samples: range) -> list[Ask]:
    module, config = _asking_on(evaluator, scale), LOGPROBS if scale == "logprob" else {}
    return [Ask("evaluator", module, inputs, sample, config) for inputs in questions for sample in samples]


def _samples(client: ModelClient, scale: Scale) -> int:
    """Log-probabilities are the whole distribution already, so one sample is enough."""
    return 1 if scale == "logprob" else client.settings.value_samples


def _known_scale(client: ModelClient, evaluator: dspy.Module) -> Scale | None:
    if client.settings.scoring != "auto":
        return None if client.settings.scoring == "random" else client.settings.scoring
    lm = model_of(evaluator, client.lm)
    gives = True if lm is None or is_local(lm) else provider_of(lm).gives_logprobs
    if gives is None:
        return None
    return "logprob" if gives else "verdict"


def _probe(client: ModelClient, evaluator: dspy.Module, question: Values) -> tuple[Scale, list[Reply]]:
    """Find out the scale to ask on. If that valued the question too, its reply comes with it."""
    provider = provider_of(model_of(evaluator, client.lm))
    [reply] = client.ask([Ask("evaluator", evaluator, question, config=LOGPROBS, tentative=True)])
    if reply.logprobs:
        provider.gives_logprobs = True
    elif reply.fault in (None, UNSUPPORTED, "unparseable"):
        provider.gives_logprobs = False
        provider.say_once(
            "logprobs",
            "gives no log-probabilities, so values come from sure/likely/impossible verdicts. "
            "Set scoring=verdict to save the call that finds this out.",
        )
        return "verdict", []
    return "logprob", [reply]


def _asking_on(evaluator: dspy.Module, scale: Scale) -> Any:
    """Return the evaluator with its question and demos put on `scale`. A user's own module is asked as it is."""
    if scale == "logprob" or type(evaluator) is not dspy.Predict or FIELD["logprob"] not in evaluator.signature.fields:
        return evaluator
    known = [(demo, read_value(demo)) for demo in evaluator.demos]
    demos = [{**demo, **write_value(value, scale)} for demo, value in known if value is not None]
    return partial(evaluator, signature=on_scale(evaluator.signature, scale), demos=demos)


def value_in(reply: Reply) -> float | None:
    if reply.fault == "refused" or (reply.fault == "cut_off" and not opens_with_verdict(reply.text)):
        return None
    # A module that computes its own `value` is taken at its word.
    found = None if "value" in reply.outputs else yes_probability(reply.logprobs)
    return read_value(reply.outputs) if found is None else found
