"""A growing tree of thoughts: the few operations that every strategy is written in."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.step_settings import StepSettings
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.tasks import IllegalThought, TreeTask, call_each, checked_score, defines

# The default value of a free-form step when the evaluator's verdict cannot be parsed.
UNKNOWN = 0.5
OUTSIDE_THE_BEAM = "outside the beam"


class Proposal(NamedTuple):
    text: str
    fault: str | None = None
    call: Any = None
    """The call that produced it, which is passed back in `Roles.credit`."""


Preview = Callable[[Thought, list[Proposal]], list[Thought]]


class Roles(Protocol):
    """The model calls that a tree search needs."""

    compares: bool
    """Whether a score only ranks the thoughts that were scored together."""

    def propose(self, samples: Mapping[Thought, range], preview: Preview | None = None) -> list[list[Proposal]]:
        """Return next steps for each parent, from the given sample numbers. Score early what `preview` returns."""

    def propose_again(self, parent: Thought, rejected: Sequence[Thought]) -> list[Proposal]:
        """Propose steps again, showing the generator why these were illegal."""

    def credit(self, thought: Thought, proposal: Proposal) -> None:
        """Attribute the proposal's call and cost to the thought."""

    def value(self, rivals: Sequence[Thought], cutoff: Cutoff | None = None) -> None:
        """Score the thoughts. With a `cutoff`, stop sampling once it is known which are kept."""

    def reflect(self, failure: Thought) -> None:
        """Critique the path to this thought, and show the critique in later proposals."""

    def threshold(self) -> float | None:
        """Return the pruning threshold, or None if there is none or scores are only relative."""

    def check_budget(self) -> None:
        """Raise `OutOfBudget` if a call has been refused or time is up."""


class Finished(Exception):
    """Ends a strategy from within: the task has confirmed a solution, or `max_expansions` are used up."""


class Tree:
    """One run's tree. A strategy calls `expand`, `evaluate` and `keep_best` until it has nothing left to try.

    Those calls raise when a solution is proved or a limit is reached, so a strategy checks for neither. The answer is
    the best open leaf or, with none, the best of the deepest open thoughts.
    """

    def __init__(self, task: TreeTask, state: Any, settings: StepSettings, roles: Roles, graph: ThoughtGraph) -> None:
        self.task, self.settings, self.graph = task, settings, graph
        self.by_code: set[str] = set()
        self.root = graph.add("start", [], text=str(state), state=state)
        self.solution: Thought | None = None
        self.provable = defines(task, "solved")
        """Whether the task can confirm a solution, so that a leaf without that is no answer."""
        self.out_of_expansions = False
        self._roles, self._unknown = roles, UNKNOWN if isinstance(task, StepByStep) else 0.0
        self._children: dict[Thought, list[Thought]] = {}
        self._asked: Counter[Thought] = Counter()
        self._found: defaultdict[Thought, set[Hashable]] = defaultdict(set)
        """The keys of the states that each thought's legal steps lead to."""
        self._stepped: dict[tuple[int, str], Any] = {}
        self._last_vote: set[Thought] = set()
        self._seen: dict[Hashable, Thought] = {task.key(state): self.root}
        self._check_solved(self.root)

    @property
    def has_no_legal_step(self) -> bool:
        """Whether first steps were proposed, and none of them could be taken."""
        steps = self.graph.thoughts[1:]
        return bool(steps) and all(thought.status in ("illegal", "bad_reply") for thought in steps)

    def is_leaf(self, thought: Thought) -> bool:
        return thought.depth >= self.settings.max_depth or self.task.done(thought.state)

    def value(self, thought: Thought) -> float:
        """Return its score or, if it has none, the value to rank it by."""
        return self._unknown if thought.score is None else thought.score

    def is_near_proof(self, thought: Thought) -> bool:
        """Return whether the thought is one step from the end, so that each child is a solution or a dead end."""
        return self.provable and (
            thought.depth + 1 == self.settings.max_depth or self.task.one_step_left(thought.state)
        )

    def expand(self, parents: Sequence[Thought], to_keep: int | None = None) -> list[Thought]:
        """Expand each parent once, and return the new children: legal, distinct, and in the order proposed.

        Pass `to_keep` if only that many will be kept, so that each child can be scored as soon as it exists.
        """
        self._roles.check_budget()
        parents = [p for p in dict.fromkeys(parents) if not self.is_leaf(p) and p not in self._children]
        if parents and self.settings.max_expansions:
            if len(self._children) == self.settings.max_expansions:
                self.out_of_expansions = True
                raise Finished
            parents = parents[: self.settings.max_expansions - len(self._children)]
        if self.settings.lists_moves(self.task):
            self.by_code.add("moves")
            moves = [[Proposal(move) for move in self.task.moves(parent.state)] for parent in parents]
            children = self._grow_all(parents, "move", moves)
        else:
            children = self._fill_branching(parents, self._preview(to_keep) if to_keep else None)
        return self._checked(children)

    def resample(self, parent: Thought) -> list[Thought]:
        """Sample next steps once more, and return the open children that they lead to. Listed moves give none."""
        if self.settings.lists_moves(self.task):
            self.expand([parent])
            return []
        self._roles.check_budget()
        known = len(self._children.get(parent, []))
        self._generate({parent: 1}, limit=None)
        return self._checked([child for child in self._children[parent][known:] if child.status == "open"])

    def children(self, parent: Thought) -> list[Thought]:
        """Return the parent's open children, including those merged with another parent's at the same depth."""
        return [child for child in dict.fromkeys(self._children.get(parent, [])) if child.status == "open"]

    def evaluate(self, rivals: Sequence[Thought]) -> list[Thought]:
        """Score the thoughts that have no score, prune those below the threshold, and return the rest, best first."""
        self._score(rivals)
        if (threshold := self._roles.threshold()) is not None:
            low = [t for t in rivals if t.status == "open" and t.score is not None and t.score < threshold]
            self.prune(low, "below the threshold")
        return sorted((thought for thought in rivals if thought.status == "open"), key=lambda t: -self.value(t))

    def best_of(self, rivals: Sequence[Thought], n: int | None) -> list[Thought]:
        """Return the best `n`, and leave the others open. Those that would be kept anyway are not evaluated."""
        if self._roles.threshold() is None and (n is None or len(rivals) <= n):
            return list(rivals)
        return self.evaluate(rivals)[:n]

    def keep_best(self, rivals: Sequence[Thought], n: int | None) -> list[Thought]:
        """Prune all but the best `n`, which are found with as few calls as that takes."""
        if self._roles.threshold() is not None or (n is not None and len(rivals) > n):
            self._score(rivals, len(rivals) if n is None else n)
        kept = set(best := self.best_of(rivals, n))
        self.prune([t for t in rivals if t.status == "open" and t not in kept], OUTSIDE_THE_BEAM)
        return best

    def prune(self, thoughts: Sequence[Thought], reason: str) -> None:
        for thought in thoughts:
            thought.status, thought.reason = "pruned", reason

    def reflect(self, failure: Thought) -> None:
        """Mark the end of a failed path. With `reflect=True`, a critique of it reaches later proposals."""
        if self.settings.reflect:
            self._roles.reflect(failure)

    def rank_finalists(self) -> None:
        """Score the finalists, if there is a choice to make among them."""
        finalists = self.finalists()
        if len(finalists) < 2 or (self.provable and not self.is_leaf(finalists[0])):
            return
        if self._roles.compares and not self._last_vote.issuperset(finalists):
            # Vote shares from different ballots are not comparable, so vote again.
            self._roles.value(self._without_task_score(finalists))
        self._score(finalists)

    def best(self) -> Thought:
        """Return the solution, or else the best of the finalists, or else the start."""
        if self.solution:
            return self.solution
        finalists = self.finalists()
        # After a cap the evaluator cannot be called, but the task's own score is free.
        with suppress(OutOfBudget):
            self._apply_task_scores(finalists if len(finalists) > 1 else [])
        return max(finalists, key=self.value, default=self.root)

    def finalists(self) -> list[Thought]:
        """Return the open leaves or, with none, the deepest open thoughts."""
        standing = [thought for thought in self.graph.thoughts[1:] if thought.status == "open"]
        deepest = max((thought.depth for thought in standing), default=0)
        return [t for t in standing if self.is_leaf(t)] or [t for t in standing if t.depth == deepest]

    def _checked(self, children: list[Thought]) -> list[Thought]:
        if self.solution:
            raise Finished
        self._roles.check_budget()
        return children

    def _fill_branching(self, parents: list[Thought], preview: Preview | None) -> list[Thought]:
        """Ask until each parent has `branching` distinct legal steps, or a round of fresh samples adds none."""
        settings = self.settings
        children = self._generate(dict.fromkeys(parents, settings.first_asks), settings.branching, preview)
        if parents == [self.root] and (rejected := self._rejected_starts()):
            self._roles.check_budget()
            again = self._by_confidence(self._roles.propose_again(self.root, rejected))
            children = self._grow_all(parents, "generate", [again], settings.branching)
            self._asked[self.root] += settings.first_asks
        while parents and not self.solution:
            self._roles.check_budget()
            found = {parent: len(self._found[parent]) for parent in parents}
            asks = {parent: settings.further_asks(self.task, self._asked[parent], found[parent]) for parent in parents}
            children += self._generate({parent: count for parent, count in asks.items() if count}, settings.branching)
            parents = [parent for parent in parents if len(self._found[parent]) > found[parent]]
        return children

    def _generate(
        self, asks: Mapping[Thought, int], limit: int | None, preview: Preview | None = None
    ) -> list[Thought]:
        samples = {parent: range(self._asked[parent], self._asked[parent] + count) for parent, count in asks.items()}
        self._asked.update(asks)
        proposed = self._roles.propose(samples, preview)
        return self._grow_all(list(asks), "generate", list(map(self._by_confidence, proposed)), limit)

    def _rejected_starts(self) -> list[Thought]:
        return [t for t in self.graph.thoughts if t.status == "illegal"] if self.has_no_legal_step else []

    def _score(self, rivals: Sequence[Thought], keep: int | None = None) -> None:
        self._apply_task_scores(rivals)
        if unscored := [thought for thought in rivals if thought.score is None]:
            scored = [thought.score for thought in rivals if thought.score is not None]
            final = any(map(self.is_leaf, unscored))
            self._roles.value(unscored, Cutoff(keep, scored, self._roles.threshold() or 0, final) if keep else None)
            self._last_vote = set(unscored)
        self._roles.check_budget()

    def _apply_task_scores(self, thoughts: Sequence[Thought]) -> None:
        unscored = [thought for thought in thoughts if thought.score is None]
        for thought, score in zip(unscored, self._task_scores(unscored), strict=True):
            thought.score = score

    def _task_scores(self, thoughts: Sequence[Thought]) -> list[float | None]:
        if not self.settings.use_score:
            return [None] * len(thoughts)
        scores = call_each(self.task.score, [(thought.state,) for thought in thoughts])
        self.by_code |= {"score" for score in scores if checked_score(self.task, score) is not None}
        return scores

    def _without_task_score(self, thoughts: Sequence[Thought]) -> list[Thought]:
        return [t for t, score in zip(thoughts, self._task_scores(thoughts), strict=True) if score is None]

    def _preview(self, to_keep: int) -> Preview:
        """Return a function that finds, in each reply as it arrives, the children that are certain to be scored."""
        keys: set[Hashable] = set()
        waiting: list[Thought] = []
        lock, certain = threading.Lock(), 0 if self._roles.threshold() is not None else to_keep

        def preview(parent: Thought, proposals: list[Proposal]) -> list[Thought]:
            own: dict[Hashable, Thought] = {}
            with lock:
                for text in (proposal.text for proposal in self._by_confidence(proposals) if not proposal.fault):
                    if len(own) == self.settings.branching:
                        break
                    with suppress(IllegalThought):
                        state = self._stepped[parent.id, text] = self._step(parent, text)
                        if (key := self.task.key(state)) not in self._seen:
                            child = Thought(id=-1, operation="generate", parents=[parent.id], text=text, state=state)
                            own.setdefault(key, child)
                standing = {
                    key: child for key, child in own.items() if not (self.provable and self.task.done(child.state))
                }
                keys.update(standing)
                waiting.extend(self._without_task_score(list(standing.values())))
                return [waiting.pop() for _ in range(len(waiting) if len(keys) > certain else 0)]

        return preview

    def _step(self, parent: Thought, text: str) -> Any:
        if (parent.id, text) not in self._stepped:
            return self.task.step(parent.state, text)
        if isinstance(state := self._stepped[parent.id, text], IllegalThought):
            raise state
        return state

    def _by_confidence(self, proposals: list[Proposal]) -> list[Proposal]:
        return sorted(proposals, key=lambda proposal: -self.task.confidence(proposal.text))

    def _grow_all(
        self, parents: list[Thought], operation: Operation, proposed: list[list[Proposal]], limit: int | None = None
    ) -> list[Thought]:
        each = list(zip(parents, proposed, strict=True))
        if hasattr(self.task.step, "each"):  # `step` is async, so run the certain steps concurrently.
            steps = list({(p, one.text): None for p, own in each for one in own[:limit] if not one.fault})
            states = call_each(self.task.step, [(parent.state, text) for parent, text in steps])
            self._stepped |= {(parent.id, text): state for (parent, text), state in zip(steps, states, strict=True)}
        children = [child for parent, proposals in each for child in self._grow(parent, operation, proposals, limit)]
        self._stepped.clear()
        return children

    def _grow(
        self, parent: Thought, operation: Operation, proposals: list[Proposal], limit: int | None
    ) -> list[Thought]:
        children: list[Thought] = []
        reached = self._children.setdefault(parent, [])
        earlier = len({child for child in reached if child.parents == [parent.id] and child.status == "open"})
        for proposal in proposals:
            if earlier + len(children) == limit:
                break
            child = self.graph.add(operation, [parent], text=proposal.text)
            if proposal.fault:
                child.status, child.reason = "bad_reply", proposal.fault
            self._roles.credit(child, proposal)
            if proposal.fault:
                continue
            try:
                child.state = self._step(parent, proposal.text)
            except IllegalThought as why:
                child.status, child.reason = "illegal", str(why)
                continue
            observe(self.task, child)
            key = self.task.key(child.state)
            self._found[parent].add(key)
            # A repeated state nearer the root has more steps left, so it is not merged.
            if (twin := self._seen.get(key)) and twin.depth <= child.depth:
                child.status, child.same_as = "merged", twin.id
                reached += [twin] if twin.depth == child.depth else []
                continue
            reached.append(child)
            self._seen[key] = child
            self._check_solved(child)
            if child.status == "open":
                children.append(child)
        return children

    def _check_solved(self, thought: Thought) -> None:
        if self.task.solved(thought.state):
            thought.status, thought.score = "solved", 1.0
            self.solution = self.solution or thought
        elif self.provable and self.task.done(thought.state):
            thought.status, thought.score, thought.reason = "pruned", 0.0, "a leaf, and no solution"


def observe(task: TreeTask, thought: Thought) -> None:
    thought.action, thought.observation = task.action(thought.state), task.observation(thought.state)
    thought.deferred = task._deferred(thought.state)
