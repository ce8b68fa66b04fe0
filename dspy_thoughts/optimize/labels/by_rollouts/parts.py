"""Label a graph's states by the final metric: put another answer in one place, merge upward, and score the whole."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dspy_thoughts.data.examples import digest
from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.optimize.labels.by_rollouts.chunks import gold_answers
from dspy_thoughts.optimize.labels.labels import Labels, Policy, grade_answer, taught
from dspy_thoughts.optimize.labels.states import questions, remarks
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.graph import aggregate_inputs


@dataclass
class Contest:
    """Rival replies to one question, and the final score that each leads to."""

    problem: Thought
    inputs: Values
    depth: int
    replies: list[Values] = field(default_factory=list)
    answers: list[Thought] = field(default_factory=list)
    """For the evaluator, the thoughts whose outputs the replies are."""
    scores: list[float] = field(default_factory=list)

    @property
    def best(self) -> Values:
        """Of equals the shortest, since a demo is paid for at every call."""
        return min(zip(self.scores, self.replies, strict=True), key=lambda pair: (-pair[0], len(str(pair[1]))))[1]

    @property
    def won(self) -> int:
        return sum(0 < score == max(self.scores) for score in self.scores)


class GraphRollouts:
    def __init__(self, program: AnswerSearch, case: Case, policy: Policy) -> None:
        self._program, self._case, self._policy = program, case, policy
        self._graph, self._names = case.graph, list(program.signature.output_fields)
        self._parts: defaultdict[Thought, list[Thought]] = defaultdict(list)
        for thought in self._graph.thoughts:
            if thought.operation == "split":
                self._parts[self._graph[thought.parents[0]]].append(thought)
        on_path = (self._graph[id] for id in case.visit.pred.search.path)
        self._held = {self._graph[answer.problem]: answer.outputs for answer in on_path if answer.problem is not None}
        self._merges_by_code = program.merger.merges_by_code
        self._is_free = bool(self._parts) and self._merges_by_code and case.scores_for_free

    def label(self, role: str) -> Labels:
        contests = self._contests(role)
        # Each problem in turn takes its best answer. Where that is free, a second round sees each among better others.
        for _ in range(2 if self._is_free else 1):
            for contest in contests:
                contest.scores = self._finals(contest.problem, contest.replies)
                if max(contest.scores):
                    self._held |= self._upward(contest.problem, [contest.best])[0]
        states = self._values(contests) if role == "evaluator" else self._targets(role, contests)
        won = sum(contest.won for contest in contests)
        return Labels(list(states), won, sum(len(contest.scores) for contest in contests) - won)

    def _contests(self, role: str) -> list[Contest]:
        found: dict[object, Contest] = {}
        for inputs, thought in questions(role, self._graph):
            problem = thought if thought.problem is None else self._graph[thought.problem]
            if self._is_part_of_root(problem):
                key = problem.id if role == "evaluator" else digest(inputs)
                contest = found.setdefault(key, Contest(problem, inputs, thought.depth))
                if role == "evaluator":
                    contest.replies.append(thought.outputs)
                    contest.answers.append(thought)
        if role != "evaluator":
            # The search has drawn the first of these samples already, so those come from the cache.
            module, samples = taught(self._program.predictor(role), self._policy.teacher), range(self._policy.rollouts)
            roles = [(module, n) for n in samples]
            if self._policy.teacher:
                roles.append((self._program.predictor(role), 0))
            with client_for(self._program).open() as client:
                replies = iter(client.ask([Ask(role, m, c.inputs, n) for c in found.values() for m, n in roles]))
            for contest in found.values():
                contest.replies = [{} if (reply := next(replies)).fault else reply.outputs for _ in roles]
        return list(found.values())

    def _targets(self, role: str, contests: list[Contest]) -> Iterator[LabelledState]:
        top = max((score for contest in contests for score in contest.scores), default=0)
        for contest in contests:
            outputs, best = contest.best, max(contest.scores)
            # The user's own answer to the whole problem is a better demo than any sample, if no working is wanted.
            if gold := not contest.problem.parents and not self._program.settings.reasoning and self._gold():
                outputs, best = gold, max(best, self._case.score(gold))
            elif best <= self._without(contest.problem):
                continue
            quality = max(top, best) / (2 if remarks(self._program, contest.inputs, outputs) else 1)
            grade = partial(self._grade, contest, outputs)
            facts: Values = {"rollouts": len(contest.scores), "won": contest.won, "score": quality}
            yield self._state(role, contest, contest.inputs, outputs=outputs, grade=grade, **facts)

    def _without(self, problem: Thought) -> float:
        """The final score with this part left out, where that is free to know. The best of bad replies is no better."""
        if not (problem.parents and self._is_free):
            return 0
        whole = self._graph[problem.parents[0]]
        others = [self._held[part] for part in self._parts[whole] if part is not problem and part in self._held]
        return self._finals(whole, self._merge(whole, [others]))[0] if others else self._without(whole)

    def _values(self, contests: list[Contest]) -> Iterator[LabelledState]:
        for contest in contests:
            best, whole = max(contest.scores), not contest.problem.parents
            # Rivals that all lead to one score say nothing of each other, unless the score is plainly right or wrong.
            if len(set(contest.scores)) > 1 or best == 1 or (whole and not best):
                for answer, score in zip(contest.answers, contest.scores, strict=True):
                    won = int(0 < score == best)
                    facts: Values = {"label": won, "rollouts": 1, "won": won, "score": score}
                    yield self._state("evaluator", contest, answer.asked["evaluator"], thought=answer, **facts)

    def _grade(self, contest: Contest, best_outputs: Values, reply: Values) -> Grade:
        # The other parts may have improved since, so the best reply is scored again beside this one.
        final, rival = (made.get(self._graph[0], {}) for made in self._upward(contest.problem, [reply, best_outputs]))
        grade = grade_answer(self._case, self._case.score(rival), best_outputs, final)
        return grade._replace(feedback=f"{remarks(self._program, contest.inputs, reply)} {grade.feedback}".strip())

    def _finals(self, problem: Thought, replies: list[Values]) -> list[float]:
        return self._case.scores([answers.get(self._graph[0], {}) for answers in self._upward(problem, replies)])

    def _upward(self, problem: Thought, replies: list[Values]) -> list[dict[Thought, Values]]:
        """Merge each reply from its own problem up to the root, and return the answers on the way."""
        made = [{problem: outputs} if (outputs := self._outputs(reply)) else {} for reply in replies]
        while problem.parents:
            whole, going = self._graph[problem.parents[0]], [answers for answers in made if problem in answers]
            parts = [[o for p in self._parts[whole] if (o := answers.get(p) or self._held.get(p))] for answers in going]
            for answers, merged in zip(going, self._merge(whole, parts), strict=True):
                answers |= {whole: merged} if merged else {}
            problem = whole
        return made

    def _merge(self, whole: Thought, each: list[list[Values]]) -> list[Values]:
        if self._merges_by_code:
            merge = partial(self._program.merger.merge, self._program.rules)
            return [merge(whole.inputs, parts) if parts[1:] else parts[0] for parts in each]
        aggregator = taught(self._program.predictor("aggregator"), self._policy.teacher)
        answer = partial(Thought, id=0, operation="add", inputs=whole.inputs)
        inputs = [aggregate_inputs(whole, [answer(outputs=part) for part in parts]) for parts in each]
        with client_for(self._program).open() as client:
            replies = client.ask([Ask("aggregator", aggregator, values) for values in inputs])
        return [{} if reply.fault else self._outputs(reply.outputs) for reply in replies]

    def _is_part_of_root(self, problem: Thought) -> bool:
        """A problem that a plan posed itself reaches the root only by the plan's own code."""
        return all(thought.operation in ("start", "split") for thought in self._graph.lineage(problem))

    def _outputs(self, reply: Values) -> Values:
        outputs = {name: reply.get(name) for name in self._names}
        return {} if any(value is None for value in outputs.values()) else outputs

    def _gold(self) -> Values:
        golds = [] if self._case.target.path else gold_answers(self._program, dict(self._case.example.items()))
        return golds[0] if golds else {}

    def _state(self, role: str, contest: Contest, inputs: Values, **facts: Any) -> LabelledState:
        return self._case.state(role, inputs, contest.problem.id, depth=contest.depth, **facts)
