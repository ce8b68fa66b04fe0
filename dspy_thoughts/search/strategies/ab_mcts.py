"""Adaptive branching MCTS (Inoue et al., 2025): the variant AB-MCTS-A, with Beta posteriors on scores from 0 to 1."""

from collections.abc import Collection
from dataclasses import dataclass, field
from random import Random
from typing import Any

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.strategies.chains import ChainSet, WholeChains


@dataclass
class Posterior:
    """A Beta posterior over a mean score, starting from Jeffreys' prior."""

    alpha: float = 0.5
    beta: float = 0.5

    def sample(self, rng: Random) -> float:
        return rng.betavariate(self.alpha, self.beta)

    def update(self, score: float) -> None:
        self.alpha, self.beta = self.alpha + score, self.beta + 1 - score


@dataclass
class Node:
    answer: Thought | None
    children: list["Node"] = field(default_factory=list)
    wider: Posterior = field(default_factory=Posterior)
    """The scores of its children: the paper's GEN node."""
    deeper: Posterior = field(default_factory=Posterior)
    """The scores of its children's descendants: the paper's CONT node."""
    value: Posterior = field(default_factory=Posterior)
    """Its own score, and its descendants'."""


class AdaptiveBranching(WholeChains):
    """Decides at each turn between a new answer and a refinement of an earlier one, by Thompson sampling."""

    name = "ab_mcts"
    always_refines = True

    seed: int = 0

    def search(self, chains: ChainSet) -> None:
        root, rng = Node(None), chains.rng(self.seed)
        while chains.left():
            path = [node := root]
            while node.children and node.deeper.sample(rng) > node.wider.sample(rng):
                path.append(node := max(node.children, key=lambda child: child.value.sample(rng)))
            [answer] = chains.refine([node.answer]) if node.answer else chains.sample(1)
            chains.score([answer] if answer and not answer.complaint else [])
            score = (answer and answer.score) or 0.0
            node.wider.update(score)
            for ancestor in path[:-1]:
                ancestor.deeper.update(score)
            if answer:  # A bad reply counts against the choice, and leaves nothing to refine.
                node.children.append(new := Node(answer))
                path.append(new)
            for visited in path:
                visited.value.update(score)

    @classmethod
    def completed(cls, values: dict[str, Any], given: Collection[str], is_one_reply: bool) -> dict[str, Any]:
        return values | {"rounds": values.get("rounds") or 0}  # With `rounds`, a tree has a refiner.
