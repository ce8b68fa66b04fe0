"""Samples of one prompt that go in one request: the first asks for them all, and the others take theirs from it."""

import asyncio
from collections.abc import Sequence
from itertools import groupby

import dspy
from dspy.lm15 import Response

from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.runtime.asks import Ask


class MultiSample:
    def __init__(self, size: int) -> None:
        self.size = size
        self.ready = asyncio.Event()
        self.responses: Sequence[Response] = ()
        """Any that do not come are left to requests of their own."""


def multi_samples(asks: Sequence[Ask], default: dspy.BaseLM | None) -> dict[int, tuple[MultiSample, int]]:
    """By an ask's position, its request and its place there. Sample 0 has other settings, so it goes alone."""
    found: dict[int, tuple[MultiSample, int]] = {}
    later = [(position, ask) for position, ask in enumerate(asks) if ask.sample and not ask.config]
    for _, group in groupby(later, key=lambda pair: (pair[1].module, pair[1].inputs, pair[1].lm)):
        positions, (first, *others) = zip(*group, strict=True)
        lm = first.predictor and (first.predictor.lm or first.lm or default)
        if others and lm and provider_of(lm).takes_n(lm):
            shared = MultiSample(len(positions))
            found |= {position: (shared, place) for place, position in enumerate(positions)}
    return found
