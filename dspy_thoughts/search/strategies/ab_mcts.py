"""Adaptive branching MCTS (Inoue et al., 2025): the variant AB-MCTS-A, with Beta posteriors on scores from 0 to 1."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random

from dspy_thoughts.search.record import Thought


@dataclass
class Posterior:
    """Of a mean score. It starts as Jeffreys' prior."""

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
    """The scores of all that was made from its children: the paper's CONT node."""
    value: Posterior = field(default_factory=Posterior)
    """Its own score, and those of all below it."""


def ab_mcts(extend: Callable[[Thought | None], tuple[Thought | None, float]], rng: Random) -> Iterator[None]:
    """Add one answer at each turn. `extend` refines an answer or, given None, writes a new one, and scores it."""
    root = Node(None)
    while True:
        path = [node := root]
        while node.children and node.deeper.sample(rng) > node.wider.sample(rng):
            path.append(node := max(node.children, key=lambda child: child.value.sample(rng)))
        answer, score = extend(node.answer)
        node.wider.update(score)
        for ancestor in path[:-1]:
            ancestor.deeper.update(score)
        if answer:  # A bad reply counts against the choice, and leaves nothing to refine.
            node.children.append(new := Node(answer))
            path.append(new)
        for visited in path:
            visited.value.update(score)
        yield
