"""Where a chain of thought is best continued from."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from dspy_thoughts.runtime.asks import Reply
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.steps import agreed_steps
from dspy_thoughts.search.strategies.chains import VALUED_STEPS


class Chain(NamedTuple):
    reply: Reply
    texts: list[str]
    """The reasoning as it was written, cut into steps."""
    steps: list[Thought]
    leaf: Thought
    forked_at: Thought | None
    refinements: int
    """How many times over it is a refinement."""


class Fork(NamedTuple):
    promise: float
    prefix: Thought
    start: str
    """The reply up to the end of that step."""


def steps_to_value(chain: Chain) -> list[Thought]:
    """Return a few of the steps, evenly spread."""
    stride = math.ceil(len(chain.steps) / VALUED_STEPS) or 1
    return chain.steps[stride - 1 : -1 : stride]


def before_the_drop(chain: Chain) -> Fork | None:
    """Fork after the last step before the value drops most."""
    valued = [(n, t.score) for n, t in enumerate([*chain.steps, chain.leaf], 1) if t.score is not None]
    drops = [(before - after, n, before) for (n, before), (_, after) in pairwise(valued) if after < before]
    _, depth, promise = max(drops, default=(0, 0, 0))
    return _fork(chain, depth, promise)


def before_the_disagreement(chain: Chain, rivals: Iterable[Thought]) -> Fork | None:
    """Fork after the last step that a chain with another answer makes too."""
    depth = max((agreed_steps(chain.texts, str(rival.state)) for rival in rivals), default=0)
    return _fork(chain, depth, depth)


def _fork(chain: Chain, depth: int, promise: float) -> Fork | None:
    if (depth := min(depth, len(chain.steps) - 1)) < 1:
        return None
    before, prefix, _ = chain.reply.text.partition("".join(chain.texts[:depth]))
    # A provider that is held to JSON cannot begin in the middle of it.
    return Fork(promise, chain.steps[depth - 1], before + prefix) if prefix and "{" not in before else None
