"""Label a graph's states by the final metric: replace one part's answer, merge up to the root, and score that."""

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
from dspy_thoughts.optimize.labels.labels import Labels, Policy, grade_answer, with_teacher
from dspy_thoughts.optimize.labels.states import code_feedback, role_calls
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.parsing.fields import allows_none
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.graph import aggregate_inputs


@dataclass
class Comparison:
    """Alternative replies to the same inputs, with the final score that each leads to."""

    problem: Thought
    inputs: Values
    depth: int
    replies: list[Values] = field(default_factory=list)
    answers: list[Thought] = field(default_factory=list)
    """For the evaluator, the thought that each reply came from."""
    scores: list[float] = field(default_factory=list)

    @property
    def best(self) -> Values:
        """The top-scoring reply. Ties go to the shortest, since a demo adds tokens to every call."""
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
        self._current = {
            self._graph[answer.problem]: answer.outputs for answer in on_path if answer.problem is not None
        }
        self._merges_by_code = program.merger.merges_by_code
        self._is_free = bool(self._parts) and self._merges_by_code and case.scores_for_free

    def label(self, role: str) -> Labels:
        comparisons = self._comparisons(role)
        # Coordinate ascent: each part in turn keeps its best answer. If scoring is free, make a second pass.
        for _ in range(2 if self._is_free else 1):
            for comparison in comparisons:
                comparison.scores = self._final_scores(comparison.problem, comparison.replies)
                if max(comparison.scores):
                    self._current |= self._merge_to_root(comparison.problem, [comparison.best])[0]
        states = self._values(comparisons) if role == "evaluator" else self._targets(role, comparisons)
        won = sum(comparison.won for comparison in comparisons)
        return Labels(list(states), won, sum(len(comparison.scores) for comparison in comparisons) - won)

    def _comparisons(self, role: str) -> list[Comparison]:
        found: dict[object, Comparison] = {}
        for inputs, thought in role_calls(role, self._graph):
            problem = thought if thought.problem is None else self._graph[thought.problem]
            if self._is_part_of_root(problem):
                key = problem.id if role == "evaluator" else digest(inputs)
                comparison = found.setdefault(key, Comparison(problem, inputs, thought.depth))
                if role == "evaluator":
                    comparison.replies.append(thought.outputs)
                    comparison.answers.append(thought)
        if role != "evaluator":
            # The search has drawn the first of these samples already, so those come from the cache.
            module, samples = (
                with_teacher(self._program.predictor(role), self._policy.teacher),
                range(self._policy.rollouts),
            )
            roles = [(module, n) for n in samples]
            if self._policy.teacher:
                roles.append((self._program.predictor(role), 0))
            with client_for(self._program).open() as client:
                replies = iter(client.ask([Ask(role, m, c.inputs, n) for c in found.values() for m, n in roles]))
            for comparison in found.values():
                comparison.replies = [{} if (reply := next(replies)).fault else reply.outputs for _ in roles]
        return list(found.values())

    def _targets(self, role: str, comparisons: list[Comparison]) -> Iterator[LabelledState]:
        top = max((score for comparison in comparisons for score in comparison.scores), default=0)
        for comparison in comparisons:
            outputs, best = comparison.best, max(comparison.scores)
            # For the root problem, the gold answer is a better demo than any sample, unless reasoning is needed.
            if gold := not comparison.problem.parents and not self._program.settings.reasoning and self._gold():
                outputs, best = gold, max(best, self._case.score(gold))
            elif best <= self._score_without(comparison.problem):
                continue
            quality = max(top, best) / (2 if code_feedback(self._program, comparison.inputs, outputs) else 1)
            grade = partial(self._grade, comparison, outputs)
            facts: Values = {"rollouts": len(comparison.scores), "won": comparison.won, "score": quality}
            yield self._state(role, comparison, comparison.inputs, outputs=outputs, grade=grade, **facts)

    def _score_without(self, problem: Thought) -> float:
        """Return the final score without this part, or 0 if that needs a call. A demo must beat this baseline."""
        if not (problem.parents and self._is_free):
            return 0
        whole = self._graph[problem.parents[0]]
        others = [self._current[part] for part in self._parts[whole] if part is not problem and part in self._current]
        return self._final_scores(whole, self._merge(whole, [others]))[0] if others else self._score_without(whole)

    def _values(self, comparisons: list[Comparison]) -> Iterator[LabelledState]:
        for comparison in comparisons:
            best, whole = max(comparison.scores), not comparison.problem.parents
            # Tied scores give no ranking, so keep them only if they are clearly right or wrong.
            if len(set(comparison.scores)) > 1 or best == 1 or (whole and not best):
                for answer, score in zip(comparison.answers, comparison.scores, strict=True):
                    won = int(0 < score == best)
                    facts: Values = {"label": won, "rollouts": 1, "won": won, "score": score}
                    yield self._state("evaluator", comparison, answer.asked["evaluator"], thought=answer, **facts)

    def _grade(self, comparison: Comparison, best_outputs: Values, reply: Values) -> Grade:
        # The other parts may have improved since, so the best reply is scored again beside this one.
        final, rival = (
            made.get(self._graph[0], {}) for made in self._merge_to_root(comparison.problem, [reply, best_outputs])
        )
        grade = grade_answer(self._case, self._case.score(rival), best_outputs, final)
        return grade._replace(
            feedback=f"{code_feedback(self._program, comparison.inputs, reply)} {grade.feedback}".strip()
        )

    def _final_scores(self, problem: Thought, replies: list[Values]) -> list[float]:
        return self._case.scores([answers.get(self._graph[0], {}) for answers in self._merge_to_root(problem, replies)])

    def _merge_to_root(self, problem: Thought, replies: list[Values]) -> list[dict[Thought, Values]]:
        """Merge each reply from its own problem up to the root, and return the answers on the way."""
        made = [{problem: outputs} if (outputs := self._outputs(reply)) else {} for reply in replies]
        while problem.parents:
            whole, going = self._graph[problem.parents[0]], [answers for answers in made if problem in answers]
            parts = [
                [o for p in self._parts[whole] if (o := answers.get(p) or self._current.get(p))] for answers in going
            ]
            for answers, merged in zip(going, self._merge(whole, parts), strict=True):
                answers |= {whole: merged} if merged else {}
            problem = whole
        return made

    def _merge(self, whole: Thought, each: list[list[Values]]) -> list[Values]:
        if self._merges_by_code:
            merge = partial(self._program.merger.merge, self._program.rules)
            return [merge(whole.inputs, parts) if parts[1:] else parts[0] for parts in each]
        aggregator = with_teacher(self._program.predictor("aggregator"), self._policy.teacher)
        answer = partial(Thought, id=0, operation="add", inputs=whole.inputs)
        inputs = [aggregate_inputs(whole, [answer(outputs=part) for part in parts]) for parts in each]
        with client_for(self._program).open() as client:
            replies = client.ask([Ask("aggregator", aggregator, values) for values in inputs])
        return [{} if reply.fault else self._outputs(reply.outputs) for reply in replies]

    def _is_part_of_root(self, problem: Thought) -> bool:
        """Return whether the problem came from splitting the root. Only the plan's code can merge any other."""
        return all(thought.operation in ("start", "split") for thought in self._graph.lineage(problem))

    def _outputs(self, reply: Values) -> Values:
        fields = self._program.signature.output_fields
        outputs = {name: reply.get(name) for name in self._names}
        lacking = [name for name in self._names if outputs[name] is None]
        is_answer = all(name in reply and allows_none(fields[name].annotation) for name in lacking)
        return outputs if is_answer else {}

    def _gold(self) -> Values:
        golds = [] if self._case.target.path else gold_answers(self._program, dict(self._case.example.items()))
        return golds[0] if golds else {}

    def _state(self, role: str, comparison: Comparison, inputs: Values, **facts: Any) -> LabelledState:
        return self._case.state(role, inputs, comparison.problem.id, depth=comparison.depth, **facts)
