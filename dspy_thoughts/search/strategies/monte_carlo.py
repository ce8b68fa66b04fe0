"""Monte Carlo tree search with UCT (Kocsis and Szepesvári, 2006), and reflection as in LATS (Zhou et al., 2023)."""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveInt

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import Axes
from dspy_thoughts.search.strategies.base import Strategy
from dspy_thoughts.search.tree import Tree

# A finished path with a lower reward counts as a failure, for reflection.
PASS_MARK = 0.5


class MonteCarlo(Strategy):
    """Balances promising paths against unexplored ones, for `iterations` rounds."""

    name = "mcts"

    iterations: PositiveInt = 16
    exploration: NonNegativeFloat = 0.5
    simulation: Literal["value", "rollout"] = "value"

    def search(self, tree: Tree) -> None:
        visits = Visits(tree, self.exploration)
        for _ in range(self.iterations):
            if not (path := visits.select()):
                return
            tree.expand(path[-1:])
            if self.simulation == "rollout":
                while choices := visits.choices(path[-1]):
                    path.append(choices[0])
                    tree.expand(path[-1:])
            last = path[-1]
            tree.evaluate([last] if tree.is_leaf(last) else tree.children(last))
            reward = max(map(visits.value, [last] if tree.is_leaf(last) else tree.children(last)), default=0.0)
            visits.back_up(path, reward)
            if not tree.children(last) and reward < PASS_MARK:
                tree.reflect(last)

    def expansion_limit(self) -> int:
        per_iteration = self.max_depth if self.simulation == "rollout" else 1
        return min(super().expansion_limit(), self.iterations * per_iteration)

    def tuning_space(self) -> Axes:
        return {"iterations": range(4, 17, 4), "exploration": [0.25, 0.5, 0.75, 1.0]}

    def model_post_init(self, _: Any) -> None:
        if self.simulation == "rollout":
            self._refuse_votes("a rollout")


class Visits:
    """UCT statistics, with rewards kept by state and visit counts by edge.

    So a merged state has the same value under every parent, and its exploration bonus depends only on
    the visits made from that parent.
    """

    def __init__(self, tree: Tree, exploration: float) -> None:
        self._tree, self._exploration = tree, exploration
        self._rewards: defaultdict[Thought, float] = defaultdict(float)
        self._visits: Counter[Thought] = Counter()
        self._edge_visits: Counter[tuple[Thought, Thought]] = Counter()
        self._exhausted: set[Thought] = set()

    def select(self) -> list[Thought]:
        """Return the path by UCT to a thought that is not yet expanded, or none if the whole tree is."""
        path = [self._tree.root]
        while path and self._visits[path[-1]]:
            if choices := self.choices(path[-1]):
                path.append(max(choices, key=lambda child: self._uct(path[-1], child)))
            else:
                self._exhausted.add(path.pop())
        return path

    def choices(self, parent: Thought) -> list[Thought]:
        return [child for child in self._tree.children(parent) if child not in self._exhausted]

    def value(self, thought: Thought) -> float:
        return self._rewards[thought] / visits if (visits := self._visits[thought]) else self._tree.value(thought)

    def back_up(self, path: list[Thought], reward: float) -> None:
        """Backpropagate along the selected path, which may differ from the path that first reached these states."""
        self._visits.update(path)
        self._edge_visits.update(pairwise(path))
        for thought in path:
            self._rewards[thought] += reward

    def _uct(self, parent: Thought, child: Thought) -> float:
        if not self._visits[child] and child.score is None:
            return math.inf
        bonus = math.sqrt(math.log(self._visits[parent] + 1) / (self._edge_visits[parent, child] + 1))
        return self.value(child) + self._exploration * bonus
