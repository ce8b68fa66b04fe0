"""Chains that, while the vote is in doubt, continue promising prefixes. This has shown no gain over fresh chains."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from pydantic import PositiveInt

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import Axes, Size, around
from dspy_thoughts.search.steps import agreed_steps
from dspy_thoughts.search.strategies.chains import Chain, Chains, ChainSet

# The evaluator scores at most this many steps of a chain.
SCORED_STEPS = 4


class Fork(NamedTuple):
    priority: float
    prefix: Thought
    start: str
    """The reply up to the end of that step."""


class ForkingChains(Chains):
    """The class behind the name `chains`. With `forks` off, it is a plain vote."""

    forks: bool = False
    branching: Size = 3
    beam_width: PositiveInt | None = 2

    def draw(self, chains: ChainSet, wanted: int) -> None:
        """Fork the best prefixes, or else sample fresh chains. A prefix has one vote, and a chain is forked once."""
        width = min(wanted, self.beam_width or wanted, chains.left() // self.branching)
        if self.forks and width and chains.in_doubt() and (best := _ranked_forks(chains)[:width]):
            chains.sample_after({fork.prefix: fork.start for fork in best}, self.branching)
        else:
            chains.sample(wanted)

    def max_scored(self) -> int:
        return super().max_scored() * (1 + SCORED_STEPS if self.forks and self.use_evaluator else 1)

    def tuning_space(self) -> Axes:
        if not self.forks:
            return super().tuning_space()
        shape = {"branching": around(self.branching, 2, 2), "beam_width": around(self.beam_width or 2, 1, 2)}
        return {**super().tuning_space(), "forks": [False, True], **shape}

    @classmethod
    def completed(cls, values: dict[str, Any], given: Collection[str], is_one_reply: bool) -> dict[str, Any]:
        if not is_one_reply and values.get("forks"):
            raise ValueError("Only a chain that is one reply can be forked.")
        is_shaped = "branching" in given or "beam_width" in given
        return values | {"forks": True} if is_one_reply and is_shaped and "forks" not in given else values

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        if name in ("forks", "branching", "beam_width"):
            return values["samples"] > 1 and (name == "forks" or values["forks"])
        return super().is_used(name, values)


def _ranked_forks(chains: ChainSet) -> list[Fork]:
    standing = [chains.chains[leaf] for leaf in chains.standing()]
    unforked = [chain for chain in standing if not chain.prefix and chains.prefixes.keys().isdisjoint(chain.steps)]
    if chains.trusts_evaluator:
        chains.score([step for chain in unforked for step in _steps_to_score(chain)])
        forks = list(map(_before_the_drop, unforked))
    else:
        forks = [_before_the_disagreement(chain, chains.rivals_of(chain.leaf)) for chain in unforked]
    distinct = {fork.prefix: fork for fork in forks if fork}
    return sorted(distinct.values(), key=lambda fork: -fork.priority)


def _steps_to_score(chain: Chain) -> list[Thought]:
    """Return a few of the steps, evenly spread."""
    stride = math.ceil(len(chain.steps) / SCORED_STEPS) or 1
    return chain.steps[stride - 1 : -1 : stride]


def _before_the_drop(chain: Chain) -> Fork | None:
    """Fork just before the score drops most."""
    scored = [(n, t.score) for n, t in enumerate([*chain.steps, chain.leaf], 1) if t.score is not None]
    drops = [(before - after, n, before) for (n, before), (_, after) in pairwise(scored) if after < before]
    _, depth, priority = max(drops, default=(0, 0, 0))
    return _fork(chain, depth, priority)


def _before_the_disagreement(chain: Chain, rivals: Iterable[Thought]) -> Fork | None:
    """Fork after the last step that is shared with a chain that has another answer."""
    depth = max((agreed_steps(chain.texts, str(rival.state)) for rival in rivals), default=0)
    return _fork(chain, depth, depth)


def _fork(chain: Chain, depth: int, priority: float) -> Fork | None:
    if (depth := min(depth, len(chain.steps) - 1)) < 1:
        return None
    before, prefix, _ = chain.reply.partition("".join(chain.texts[:depth]))
    # A provider in JSON mode cannot continue from the middle of an object.
    return Fork(priority, chain.steps[depth - 1], before + prefix) if prefix and "{" not in before else None
