"""What the generator's own call says about a candidate: its hidden states, or signals that any server gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean
from typing import Self

import dspy
from dspy.lm15 import Request, TokenLogprob

from dspy_thoughts.documents.support import Support
from dspy_thoughts.runtime.asks import Reply
from dspy_thoughts.scoring.calibration import log_odds
from dspy_thoughts.search.record import Thought

Features = Sequence[float]

# Some servers give -9999 for a token that they think impossible.
MIN_LOGPROB = -20.0


@dataclass
class Evidence:
    request: Request
    text: str
    """The reply, up to the candidate's end."""
    start: int
    """Where the candidate starts in it."""
    logprobs: Sequence[TokenLogprob]
    """Of the candidate's tokens."""
    votes: int = 1
    support: Support | None = None
    """For one value of a chunk's record."""
    hidden: Features | None = field(default=None, repr=False)

    @classmethod
    def of(cls, reply: Reply, step: str = "") -> Self | None:
        """Make the evidence of a whole reply, or of one step within it. Returns None unless the request was kept."""
        if reply.request is None:
            return None
        start = reply.text.find(step) if step else -1
        if start < 0:
            return cls(reply.request, reply.text, 0, reply.logprobs)
        end, ends = start + len(step), accumulate(len(token.token) for token in reply.logprobs)
        tokens = [token for token, at in zip(reply.logprobs, ends, strict=True) if start < at < end + len(token.token)]
        return cls(reply.request, reply.text[:end], start, tokens)


def hidden_states(lm: dspy.BaseLM, evidence: Sequence[Evidence]) -> list[Features]:
    """Ask the embedded engine, which still has most of them in its cache."""
    unread = [own for own in evidence if own.hidden is None]
    found = lm.engine.load().hidden_states([(own.request, own.text, own.start) for own in unread]) if unread else []
    for own, features in zip(unread, found, strict=True):
        own.hidden = features
    return [own.hidden for own in evidence if own.hidden is not None]


def signals(thought: Thought, verdict: float | None) -> Features:
    """`verdict` is the prompted evaluator's value. The order is part of a saved program."""
    evidence: Evidence = thought.evidence
    logprobs = [max(token.logprob, MIN_LOGPROB) for token in evidence.logprobs] or [0.0]
    entropies = [_entropy(token) for token in evidence.logprobs] or [0.0]
    return [
        fmean(logprobs),
        min(logprobs),
        math.log1p(-sum(logprobs)) if sum(logprobs) < 0 else 0.0,
        entropies[0],
        max(entropies),
        math.log1p(len(evidence.text) - evidence.start),
        log_odds(0.5 if verdict is None else verdict),
        math.log(evidence.votes),
        float(bool(thought.complaint)),
    ]


def support_features(support: Support | None, fields: Sequence[str]) -> Features:
    """Return a value's support, and again in its own field's columns, so that each field has weights of its own."""
    if not (support and fields):
        return []
    own = (1.0, *support.features)
    return [*support.features, *(number * (name == support.field) for name in fields for number in own)]


def _entropy(token: TokenLogprob) -> float:
    """Return the entropy over the few rivals that the server lists."""
    logprobs = [max(rival.logprob, MIN_LOGPROB) for rival in token.top]
    return -sum(math.exp(logprob) * logprob for logprob in logprobs)
