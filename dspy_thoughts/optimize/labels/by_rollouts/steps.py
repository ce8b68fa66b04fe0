"""Label a tree's states by how the paths through them end (Wang et al., 2024; bisection as in Luo et al., 2024)."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.metrics import is_solved
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.by_rollouts.paths import PathFinisher
from dspy_thoughts.optimize.labels.labels import Labels, Policy, grade_answer, is_win
from dspy_thoughts.optimize.labels.states import evaluator_states, grade_steps, needs_evaluator
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.paths import Path, is_finished
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values, defines
from dspy_thoughts.signatures.tree import generator_inputs


class TreeRollouts:
    """All paths for one problem, from the search and from rollouts. A path's score counts for every state on it."""

    def __init__(self, tree: TreeOfThoughts, case: Case, policy: Policy) -> None:
        self._tree, self._task, self._case, self._policy = tree, tree.rules, case, policy
        self._graph = ThoughtGraph()
        self._root = self._graph.add("start", [], state=case.graph[0].state)
        self._children: defaultdict[Thought, dict[Any, Thought]] = defaultdict(dict)
        self._scores: defaultdict[Thought, list[float]] = defaultdict(list)
        self._ends: dict[Thought, tuple[float, Values]] = {}
        self._samples: defaultdict[Thought, int] = defaultdict(int)
        self._top = 0.0

    def label(self, role: str) -> Labels:
        self._take_search()
        # Start with half the rollouts, and go up to twice the number only while none has scored.
        count = self._policy.rollouts
        searched_paths, half = len(self._scores[self._root]), -(-count // 2)
        for more in (half, count, 2 * count):
            if more == half or not self._top:
                self._roll_out(self._root, searched_paths + more)
        won = self._wins(self._root)
        lost = len(self._scores[self._root]) - won
        # With no path that wins, a bad step cannot be told from a weak generator.
        if not won:
            return Labels([], won, lost)
        states = {"evaluator": self._values, "generator": self._steps}.get(role, self._answers)()
        return Labels(list(states), won, lost)

    def _take_search(self) -> None:
        """Copy the searched thoughts, and score the paths among them that are finished."""
        search, own = self._case.visit.pred.search, {0: self._root}
        for thought in search.graph.thoughts[1:]:
            if thought.status in ("open", "pruned", "solved") and thought.parents[0] in own:
                own[thought.id] = self._child(own[thought.parents[0]], thought.text, thought.state)
                own[thought.id].evidence = thought.evidence
        chosen = own[search.path[-1]]
        if chosen is not self._root:
            self._record(chosen, [Path(chosen.state, outputs=self._case.given_answer())])
        leaves = [thought for thought in own.values() if self._is_leaf(thought) and thought is not chosen]
        with client_for(self._tree).open() as client:
            answers = self._finisher(client).answered([Path(leaf.state) for leaf in leaves])
        for leaf, path in zip(leaves, answers, strict=True):
            self._record(leaf, [path])

    def _roll_out(self, thought: Thought, count: int) -> None:
        """Add rollouts until `count` paths go through the thought."""
        if (missing := count - len(self._scores[thought])) <= 0 or (self._is_leaf(thought) and self._scores[thought]):
            return
        samples = range(self._samples[thought], self._samples[thought] + missing)
        self._samples[thought] = samples.stop
        with client_for(self._tree).open() as client:
            self._record(thought, self._finisher(client).finish(thought.state, thought.depth, samples))

    def _record(self, start: Thought, paths: list[Path]) -> None:
        if self._case.scorer.metric is is_solved:
            scores = [self._case.score_path(path.end, path.outputs) for path in paths]
        else:
            scores = self._case.scores([path.outputs for path in paths])
        for path, score in zip(paths, scores, strict=True):
            end = start
            for step in path.steps:
                for other, state in step.passed_over.items():
                    self._child(end, other, state)
                end = self._child(end, step.text, step.state)
            self._top = max(self._top, score)
            if end not in self._ends or score > self._ends[end][0]:
                self._ends[end] = score, path.outputs
            for thought in self._graph.lineage(end):
                self._scores[thought].append(score)

    def _values(self) -> Iterator[LabelledState]:
        # Bisect the earliest failed path. The search's own come first, and are what the evaluator must prevent.
        if failed := [end for end in self._ends if not self._label(end)]:
            self._bisect(self._graph.lineage(min(failed, key=lambda end: end.id)))
        met = [t for t in self._graph.thoughts if needs_evaluator(self._tree, t)]
        labels = {t: {"label": self._label(t), **self._evidence(t)} for t in met if self._is_settled(t)}
        return evaluator_states(self._tree, self._case, self._graph, labels)

    def _bisect(self, path: list[Thought]) -> None:
        """Find the first bad step of a failed path by binary search, with rollouts from each midpoint."""
        good = max(depth for depth, thought in enumerate(path) if self._label(thought) >= 0.5)
        bad = len(path) - self._is_leaf(path[-1])
        while bad - good > 1:
            middle = (good + bad) // 2
            self._roll_out(path[middle], self._policy.rollouts // 2 + 1)
            if self._label(path[middle]) < 0.5:
                self._roll_out(path[middle], self._policy.rollouts)
            good, bad = (middle, bad) if self._label(path[middle]) >= 0.5 else (good, middle)

    def _steps(self) -> Iterator[LabelledState]:
        settings, problem = self._tree.settings, self._case.visit.inputs
        for parent, child in pairwise(self._graph.lineage(self._best_end())):
            inputs, steps = generator_inputs(self._task, problem, parent.state, settings), [child.text]
            if settings.generation == "propose":
                rivals = sorted(self._children[parent].values(), key=lambda rival: -self._wins(rival))
                steps = list(dict.fromkeys([*steps, *(rival.text for rival in rivals)]))[: settings.steps_per_ask]
                inputs["alternatives"] = len(steps)
            outputs = {"steps": steps} if settings.generation == "propose" else {"step": child.text}
            grade = partial(grade_steps, self._task, parent.state, len(steps), partial(self._can_win, parent))
            facts: Values = {"outputs": outputs, "score": self._top, "grade": grade, **self._evidence(child)}
            yield self._case.state("generator", inputs, parent.id, depth=parent.depth, **facts)

    def _answers(self) -> Iterator[LabelledState]:
        end = self._best_end()
        best, outputs = self._ends[end]
        outputs = {name: outputs[name] for name in self._tree.signature.output_fields}
        grade = partial(grade_answer, self._case, best, outputs)
        inputs = {**self._case.visit.inputs, "state": str(end.state)}
        facts: Values = {"outputs": outputs, "score": self._top, "grade": grade, **self._evidence(end)}
        yield self._case.state("answerer", inputs, end.id, depth=end.depth, **facts)

    def _best_end(self) -> Thought:
        """Return the end of the shortest top-scoring path. One-step paths come last, since they may be guesses."""
        return min(self._ends, key=lambda end: (-self._ends[end][0], end.depth < 2, len(str(end.state))))

    def _can_win(self, parent: Thought, step: str, state: Any) -> bool:
        child = self._child(parent, step, state)
        self._roll_out(child, 1)
        if not self._wins(child):
            self._roll_out(child, 2)
        return bool(self._wins(child))

    def _label(self, thought: Thought) -> float:
        """Return the thought's win rate relative to the root's. If the task verifies solutions, any win gives 1."""
        if not (wins := self._wins(thought)) or defines(self._task, "solved"):
            return float(bool(wins))
        at_start = self._wins(self._root) / len(self._scores[self._root])
        return round(min(1.0, wins / len(self._scores[thought]) / at_start), 3)

    def _is_settled(self, thought: Thought) -> bool:
        seen = len(self._scores[thought])
        return self._label(thought) >= 0.5 or seen >= (1 if self._is_leaf(thought) else self._policy.rollouts)

    def _evidence(self, thought: Thought) -> Values:
        return {"rollouts": len(self._scores[thought]), "won": self._wins(thought)}

    def _wins(self, thought: Thought) -> int:
        return sum(is_win(score, self._top) for score in self._scores[thought])

    def _is_leaf(self, thought: Thought) -> bool:
        return is_finished(self._task, thought.state, self._tree.settings.max_depth - thought.depth)

    def _child(self, parent: Thought, step: str, state: Any) -> Thought:
        if (key := self._task.key(state)) not in self._children[parent]:
            self._children[parent][key] = self._graph.add("generate", [parent], text=step, state=state)
        return self._children[parent][key]

    def _finisher(self, client: ModelClient) -> PathFinisher:
        return PathFinisher(self._tree, self._task, self._case.visit.inputs, client, self._policy.teacher)
