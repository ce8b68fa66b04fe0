"""Label a tree's states by random rollouts over the task's listed moves. No model is called."""

from collections.abc import Hashable
from random import Random
from typing import Any

from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.labels import Labels, Policy, is_win
from dspy_thoughts.optimize.labels.states import evaluator_states, needs_evaluator
from dspy_thoughts.optimize.search_path import Case, SearchPath
from dspy_thoughts.search.paths import is_finished, legal_children
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import defines

# These rollouts are free, so each state gets this many times more of them.
FREE_FACTOR = 64


def has_free_rollouts(target: SearchPath, scorer: Scorer) -> bool:
    """Return whether a finished path can be answered and scored with no model call."""
    return defines(target.search.task, "answer") and not target.path and not scorer.asks_a_judge(target.program)


class MoveRollouts:
    """Depth-first random rollouts for one problem. Fully explored states are cached."""

    def __init__(self, tree: TreeOfThoughts, case: Case, policy: Policy) -> None:
        self._tree, self._task, self._case = tree, tree.rules, case
        self._limit = policy.rollouts * FREE_FACTOR
        self._rng = Random(case.problem_id)
        self._explored: dict[tuple[Hashable, int], float] = {}
        """The best reachable score, by state and depth."""
        self._leaf_scores: list[float] = []

    def label(self) -> Labels:
        graph = self._case.graph
        met = [thought for thought in graph.thoughts if needs_evaluator(self._tree, thought)]
        # Deepest first, so that shallower rollouts reuse their cached results.
        best: dict[Thought, float] = {}
        counts: dict[Thought, int] = {}
        for thought in sorted(met, key=lambda thought: -thought.depth):
            before = len(self._leaf_scores)
            best[thought] = self._roll_out(thought.state, thought.depth, before + self._limit)
            counts[thought] = max(1, len(self._leaf_scores) - before)
        top = max(self._leaf_scores, default=0)
        labels = {}
        for thought in met:
            won = int(is_win(best[thought], top))
            labels[thought] = {"label": won, "rollouts": counts[thought], "won": won}
        states = evaluator_states(self._tree, self._case, graph, labels)
        won = sum(is_win(score, top) for score in self._leaf_scores)
        return Labels(list(states), won, len(self._leaf_scores) - won)

    def _roll_out(self, state: Any, depth: int, limit: int) -> float:
        """Return the best score found from the state. Stop once the problem has `limit` finished paths."""
        task, key = self._task, (self._task.key(state), depth)
        if key in self._explored:
            return self._explored[key]
        is_leaf = is_finished(task, state, self._tree.settings.max_depth - depth)
        children = [] if is_leaf else list(legal_children(task, state, list(task.moves(state))).values())
        best = 0.0
        if not children:
            best = self._case.score_path(state, self._tree.as_outputs(task.answer(state)))
            self._leaf_scores.append(best)
        for child in self._rng.sample(children, len(children)):
            best = max(best, self._roll_out(child, depth + 1, limit))
            if best == 1:
                break
            if len(self._leaf_scores) >= limit:
                return best
        self._explored[key] = best
        return best
