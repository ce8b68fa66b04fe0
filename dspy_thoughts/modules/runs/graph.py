"""The operations that a graph's plan is written in."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal, Self

from dspy_thoughts.modules.context import AnswerContext
from dspy_thoughts.modules.runs.answer_run import AnswerRun, Job
from dspy_thoughts.modules.runs.answers import Answers, inherited_calls, ranked
from dspy_thoughts.modules.runs.intercepts import without_fields
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.runtime.branches import interleave
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.evidence import Evidence
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.chunks import byte_size, length, pack
from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.selection.votes import Group, weighted
from dspy_thoughts.signatures.graph import aggregate_inputs, problem_inputs, show

# In characters. A longer input that has been split is read by the leaves alone.
SHORT_INPUT = 2000


class GraphRun(AnswerRun):
    """One run of a graph. A thought either poses a problem, as `root` does, or answers one.

    Each operation takes a list of thoughts, works on it concurrently, records vertices and edges, and returns
    thoughts. At the cap it raises, and the module returns the best so far; a plan need not watch the budget.
    """

    def __init__(self, program: AnswerContext, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        super().__init__(program, program.rules, inputs, client, graph)
        self.settings = program.run_settings
        self._aggregator = program.merger
        self.merges_by_code = self._aggregator.merges_by_code
        self._answers = Answers(self._task, graph, self.merges_by_code)
        self.root = self._answers.pose("start", inputs, [])
        self._last_vote: dict[Thought, list[Group]] = {}
        self._branched = False
        self._homes: dict[int, int] = {}
        """By id, the problem that each reply was asked about."""

    def follow(self, plan: Callable[[Self], list[Thought]]) -> Outcome:
        """Run a plan, and return the best of its answers or, at a cap, the best so far."""
        try:
            answers = plan(self)
        except OutOfBudget:
            best = self._best_so_far()
        else:
            if not isinstance(answers, list) or any(answer.problem != self.root.id for answer in answers):
                raise ValueError(f"{type(self._program).__name__}.plan must return a list of answers to run.root.")
            with suppress(OutOfBudget):
                self.keep_best(answers, 1)
            best = next(iter(ranked(answers)), None)
        votes = self._last_vote.get(self.root, [])
        has_won = votes and best in votes[0].answers
        outcome = self._outcome(best, "", votes if has_won else [])
        if self._branched:
            self._renumber()
        path = sorted(outcome.path, key=lambda thought: thought.id)
        reasoning = "\n".join(thought.text for thought in path if thought.problem is not None)
        return outcome._replace(path=path, reasoning=reasoning)

    def split(self, problems: Sequence[Thought], parts: int | None = None) -> list[Thought]:
        """Split each problem by the task's `split`, and return the parts. A leaf has none."""
        self._client.ledger.check()
        for problem in problems:
            pieces = self._task.split(problem.inputs, parts or self.settings.parts)
            if len(pieces) > 1:
                self._answers.parts[problem] = [self._answers.pose("split", piece, [problem]) for piece in pieces]
                self._answers.leave_out(problem, _long_split_fields(problem.inputs, pieces))
                self._client.ledger.keep_room = not self.merges_by_code
        return [part for problem in problems for part in self.parts(problem)]

    def parts(self, problem: Thought) -> list[Thought]:
        """Return what the problem was split into."""
        return self._answers.parts.get(problem, [])

    def pose(self, inputs: Values, after: Sequence[Thought] = ()) -> Thought:
        """Add a problem of the same signature, which arose from the thoughts in `after`."""
        return self._answers.pose("add", inputs, list(after) or [self.root])

    def answer(self, problem: Thought, outputs: Values, after: Sequence[Thought] = ()) -> Thought:
        """Add an answer that the plan worked out itself, from the thoughts in `after`."""
        self.by_code.add("answer")
        return self._add_by_code("add", problem, list(after) or [problem], outputs)

    def generate(self, problems: Sequence[Thought], samples: int | None = None) -> list[Thought]:
        """Sample up to `samples` answers to each problem, until one has the `lead`. Returns the distinct ones."""
        drawn: list[list[Thought | None]] = [[] for _ in problems]

        def wanted(problem: Thought, answers: list[Thought | None]) -> int:
            lead, left = self.settings.lead, (samples or self.settings.samples) - len(answers)
            return self._samples_wanted(
                problem, partial(self._count, problem, Counter(filter(None, answers))), lead, left
            )

        while places := [n for n, count in enumerate(map(wanted, problems, drawn)) for _ in range(count)]:
            jobs = [Job("generate", problems[n], [problems[n]], problems[n].inputs) for n in places]
            for n, answer in zip(places, self._work(jobs), strict=True):
                drawn[n].append(answer)
        self._client.ledger.check()
        return _distinct([answer for answers in drawn for answer in answers])

    def keep_best(self, answers: Sequence[Thought], n: int | None = None) -> list[Thought]:
        """Keep the best `n` answers to each problem. Where there are no more than that, none is scored."""
        n = n or self.settings.keep or len(answers)
        groups = self._answers.by_problem(answers).values()
        self.score([answer for group in groups if len(group) > n for answer in group])
        kept = [answer for group in groups for answer in ranked(group)[:n]]
        return _keep(answers, kept, "not among the best")

    def keep_valid(self, answers: Sequence[Thought]) -> list[Thought]:
        """Keep the answers with no complaint against them."""
        self._client.ledger.check()
        return _keep(answers, [answer for answer in answers if not answer.complaint], "failed its check")

    def unfinished(self, answers: Sequence[Thought]) -> list[Thought]:
        """Return the answers to problems that have none good enough: free of complaints, and scoring the threshold."""
        threshold = 0 if self._judge.stale else self.settings.threshold
        clean = [answer for answer in answers if not answer.complaint]
        if threshold:
            clean = [answer for answer in self.score(clean) if (answer.score or 0) >= threshold]
        finished = {answer.problem for answer in clean}
        return [answer for answer in answers if answer.problem not in finished]

    def aggregate(
        self,
        answers: Sequence[Thought],
        samples: int | None = None,
        *,
        into: Sequence[Thought] | None = None,
        by: Literal["merge", "select", "vote", "count", "fields"] = "merge",
    ) -> list[Thought]:
        """Combine answers to parts into answers to their whole, or rival answers into a better one.

        Args:
            answers: What to combine.
            samples: How many times the aggregator tries for each problem.
            into: The problems to answer. By default, the wholes of the answers' problems.
            by: `merge` is the task's `merge` or the aggregator. Rivals can also go by the best score (`select`), by a
                vote weighted with scores (`vote`), by a plain vote (`count`), or field by field (`fields`).
        """
        groups = self._answers.by_problem(answers)
        if by != "merge":
            return self._choose([group for problem, group in groups.items() if into is None or problem in into], by)
        wholes = list(dict.fromkeys(map(self._answers.whole, groups))) if into is None else into
        pieces = {whole: [groups[part] for part in self.parts(whole) if part in groups] for whole in wholes}
        self.score([answer for found in pieces.values() for group in found if len(group) > 1 for answer in group])
        merged, jobs = [], []
        for whole, found in pieces.items():
            if found and self.merges_by_code:
                merged.append(self._merge_by_code(whole, [ranked(group)[0] for group in found]))
            elif found or self._records.differ(groups.get(whole, [])):
                for sample in range(samples or self.settings.samples):
                    # Later samples start from the runners-up, so that each kept answer gets its chance.
                    parents = [ranked(group)[sample % len(group)] for group in found] or groups[whole]
                    jobs.append(self._last_merge(whole, parents) if found else _merge_job(whole, parents))
        if jobs and jobs[0].problem is self.root:
            self._client.ledger.keep_room = False  # This is the call that it was kept for.
        return merged + _distinct(self._work(jobs))

    def refine(self, answers: Sequence[Thought]) -> list[Thought]:
        """Refine each answer, and return the refinement unless that ranks below it."""
        drafts = list(dict.fromkeys(answers))
        jobs = [self._refine_job(self._answers.problem(draft), draft, problem_inputs(draft)) for draft in drafts]
        pairs = [(draft, new) for draft, new in zip(drafts, self._work(jobs), strict=True) if new and new is not draft]
        self.score([answer for pair in pairs for answer in pair])
        better = {draft: new for draft, new in pairs if ranked([new, draft])[0] is new}
        kept = _distinct([better.get(draft, draft) for draft in drafts])
        _keep(list(better), kept, "replaced by its refinement")
        return _keep([new for _, new in pairs], kept, "worse than its parent")

    def improve(self, answers: list[Thought]) -> list[Thought]:
        """Keep the best answers to each problem, and work on them until one is good enough or the rounds are up."""
        best = self._aggregator.select(self, answers)
        for _ in range(self.settings.rounds):
            if not (weak := self.unfinished(best)):
                break
            good = [answer for answer in best if answer not in set(weak)]
            if not self.parts(self.root):
                weak = self.keep_best(weak + self.aggregate(weak, samples=1))
            best = good + self.refine(weak)
        return best

    def in_parallel(self, solve: Callable[[list[Thought]], list[Thought]], problems: list[Thought]) -> list[Thought]:
        """Solve each problem at its own pace. If a cap could bind, they go together, so that it falls in one place."""
        if len(problems) < 2 or not self._may_branch:
            return solve(problems)
        self._branched = True
        solved = interleave([partial(solve, [problem]) for problem in problems], self._client)
        return [answer for answers in solved for answer in answers]

    @cached_property
    def _may_branch(self) -> bool:
        most = self._program.worst_case_calls(**self.root.inputs) if self._client.ledger.room()[0] < math.inf else 0
        # One more, since the worst case is the cap itself where the settings allow more than that.
        return self._client.ledger.surely_fits(math.inf if most is None else most + 1)

    def _renumber(self) -> None:
        """Number the thoughts by problem, parts first, and not by which reply came first."""
        place: dict[int | None, int] = {problem.id: n for n, problem in enumerate(self._parts_first(self.root))}
        self.graph.reorder(lambda thought: place.get(self._homes.get(thought.id, thought.problem), -1))

    def _parts_first(self, problem: Thought) -> Iterator[Thought]:
        for part in self.parts(problem):
            yield from self._parts_first(part)
        yield problem

    def _best_so_far(self) -> Thought | None:
        """Return the best whole answer. If only parts are answered, merge them in the room kept for that."""
        with suppress(OutOfBudget):
            self.score_by_code([t for t in self.graph.thoughts if t.problem is not None and t.status == "open"])
        found = self._best_for(self.root)
        if not found or found[0].problem == self.root.id:
            return found[0] if found else None
        job = _merge_job(self.root, self._merge_groups(found, max_count=len(found))[0])
        return self._ask_last(job)

    def _best_for(self, problem: Thought) -> list[Thought]:
        """Return the best answer to the problem or, with none, those to its parts, merged if code can do that."""
        answers = self._answers.open_answers(problem)
        if any(answer.score is not None for answer in answers):
            return ranked(answers)[:1]
        if answers and self._records.can_merge(problem):
            with suppress(OutOfBudget):
                return [self._merge_fields(answers)]
        if answers:
            return [self._elect({answer: self._answers.times_given[answer] for answer in answers})]
        found = [answer for part in self.parts(problem) for answer in self._best_for(part)]
        return [self._merge_by_code(problem, found)] if self.merges_by_code and found else found

    def _elect(self, votes: Mapping[Thought, float]) -> Thought:
        """Return the answer with the most votes within the winning group. If none is eligible, all of them vote."""
        first = next(iter(votes))
        problem = self._answers.problem(first)
        groups = self._count(problem, votes) or self._poll(problem).count(votes)
        groups = self._last_vote[problem] = self._records.central_first(groups)
        return max(groups[0].answers, key=votes.__getitem__) if groups else first

    def _ask_last(self, job: Job) -> Thought | None:
        answer = self._take(job, self._client.ask_last(self._ask(job)))
        self._check()
        return answer

    def _choose(self, groups: list[list[Thought]], by: str) -> list[Thought]:
        if by == "fields":
            return [self._merge_fields(group) for group in groups]
        if by != "count":
            self.score([answer for group in groups if len(group) > 1 for answer in group])
        chosen = []
        for group in groups:
            if by == "select":
                chosen.append(ranked(group)[0])
            else:
                votes = {answer: float(self._answers.times_given[answer]) for answer in group}
                chosen.append(self._elect(weighted(votes) if by == "vote" else votes))
        return _keep([answer for group in groups for answer in group], chosen, f"lost the {by}")

    def _merge_fields(self, rivals: list[Thought]) -> Thought:
        """Merge all the samples of the rivals' problem or, where that cannot be done, take a plain vote."""
        problem = self._answers.problem(rivals[0])

        def add(parents: list[Thought], outputs: Values) -> Thought:
            answer, first = self._answers.add("aggregate", problem, parents, outputs)
            if answer is first:
                answer.complaint = None  # Items that the weights leave out are not lost by accident.
                self._unchecked.append(answer)
            self._check()
            return first

        if merged := self._records.can_merge(problem) and self._records.merge(problem, add):
            self.by_code.add("merge")
        best = merged or self._elect({answer: self._answers.times_given[answer] for answer in rivals})
        return _keep(rivals, [best], "merged field by field" if merged else "lost the vote")[0]

    def _ask(self, job: Job) -> Ask:
        """The aggregator is not shown an input that only the leaves read."""
        ask, hidden = super()._ask(job), self._answers.left_out(job.problem)
        if job.operation == "aggregate" and hidden and not ask.intercept:
            return replace(ask, intercept=without_fields(hidden))
        return ask

    def _votes(self, answer: Thought) -> int:
        return self._answers.times_given[answer]

    def _merge_groups(self, answers: Sequence[Thought], max_count: int) -> list[list[Thought]]:
        return pack(answers, lambda answer: byte_size(answer.outputs), self._merge_room(), max_count, min_count=2)

    def _merge_room(self) -> float:
        """Return how many bytes of answers one merge may be sent."""
        return math.inf

    def _last_merge(self, whole: Thought, answers: list[Thought]) -> Job:
        """Merge in rounds of `parts`, until one more merge will do. If a merge fails, its first answer goes on."""
        covers = {answer: [answer] for answer in answers}
        while len(groups := self._merge_groups(list(covers), self.settings.parts)) > 1:
            jobs = [_merge_job(whole, group) for group in groups if len(group) > 1]
            replies = self._client.ask([self._ask(job) for job in jobs])
            merges = {job.parents[0]: self._record_partial(job, own) for job, own in zip(jobs, replies, strict=True)}
            self._client.ledger.check()
            before, covers = covers, {}
            for first, *others in groups:
                if merged := merges.get(first):
                    covers[merged] = [answer for member in (first, *others) for answer in before[member]]
                else:
                    covers[first] = before[first]
        return _merge_job(whole, list(covers))._replace(covers=[answer for own in covers.values() for answer in own])

    def _merge_by_code(self, whole: Thought, parts: list[Thought]) -> Thought:
        self.by_code.add("merge")
        each = [part.outputs for part in parts]
        outputs = self._aggregator.merge(self._task, whole.inputs, each) if parts[1:] else each[0]
        return self._add_by_code("aggregate", whole, parts, outputs)

    def _add_by_code(self, operation: Operation, problem: Thought, parents: list[Thought], outputs: Values) -> Thought:
        answer, first = self._answers.add(operation, problem, parents, outputs, deferred=inherited_calls(parents))
        if answer is first:
            self._unchecked.append(answer)
        self._check()
        return first

    def _credit(self, thought: Thought, job: Job, reply: Reply) -> None:
        super()._credit(thought, job, reply)
        self._homes[thought.id] = job.problem.id

    def _record_partial(self, job: Job, reply: Reply) -> Thought | None:
        if not (outputs := self._read(job, reply)):
            return None
        deferred = [*(call for parent in job.parents for call in parent.deferred), *reply.deferred]
        merged = self.graph.add("aggregate", job.parents, outputs=outputs, text=show(outputs), deferred=deferred)
        self._credit(merged, job, reply)
        return merged

    def _record(self, job: Job, reply: Reply, outputs: Values) -> Thought:
        reasoning = "" if "reasoning" in outputs else str(reply.outputs.get("reasoning") or "")
        is_rerun = job.operation == "refine" and self._program.searches_a_module
        deferred = [*([] if is_rerun else inherited_calls(job.parents)), *reply.deferred]
        answer, first = self._answers.add(
            job.operation, job.problem, job.parents, outputs, reasoning, deferred, job.covers
        )
        answer.evidence = Evidence.of(reply)
        self._credit(answer, job, reply)
        if answer is first:
            self._unchecked.append(answer)
        return first


def _merge_job(whole: Thought, answers: list[Thought]) -> Job:
    return Job("aggregate", whole, answers, aggregate_inputs(whole, answers))


def _long_split_fields(inputs: Values, pieces: list[Values]) -> list[str]:
    split = [name for name, value in inputs.items() if any(piece.get(name) != value for piece in pieces)]
    return [name for name in split if length(inputs[name]) > SHORT_INPUT]


def _distinct(answers: Sequence[Thought | None]) -> list[Thought]:
    return [answer for answer in dict.fromkeys(answers) if answer]


def _keep(answers: Sequence[Thought], kept: list[Thought], reason: str) -> list[Thought]:
    for answer in answers:
        answer.status, answer.reason = "pruned", reason
    for answer in kept:
        answer.status, answer.reason = "open", None
    return kept
