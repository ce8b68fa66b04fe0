"""The operations that a graph's plan is written in."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from dspy_thoughts.modules.context import AnswerContext
from dspy_thoughts.modules.runs.answers import Answers, inherited_calls, ranked, show
from dspy_thoughts.runtime.asks import NOT_SENT, Ask, Reply
from dspy_thoughts.runtime.branches import interleave
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.evidence import Evidence
from dspy_thoughts.scoring.judge import Judge
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.chunks import byte_size, length, pack
from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import GraphTask, Values, call_each, checked_score, defines
from dspy_thoughts.selection.votes import Group, votes_to_settle, weighted
from dspy_thoughts.signatures.graph import aggregate_inputs, problem_inputs, score_inputs

# What a checker's complaint leaves of the evaluator's value.
COMPLAINT_FACTOR = 0.5
# In characters. A longer input that has been split is read by the leaves alone.
SHORT_INPUT = 2000


class Job(NamedTuple):
    operation: Operation
    problem: Thought
    parents: list[Thought]
    inputs: Values
    covers: Sequence[Thought] = ()


class GraphRun:
    """One run of a graph. A thought either poses a problem, as `root` does, or answers one.

    Each operation takes a list of thoughts, works on it concurrently, records vertices and edges, and returns
    thoughts. At the cap it raises, and the module returns the best so far; a plan need not watch the budget.
    """

    def __init__(self, program: AnswerContext, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        self.settings, self.graph = program.run_settings, graph
        self._program, self._client = program, client
        self._task: GraphTask = program.rules
        self.merges_by_code = self.settings.use_merge and defines(self._task, "merge")
        self._answers = Answers(program.task, self._task, graph, self.merges_by_code)
        self._judge = Judge(client, program)
        self._samples: Counter[tuple[Operation, tuple[Thought, ...]]] = Counter()
        self.root = self._answers.pose("start", inputs, [])
        self._branched = False
        self._homes: dict[int, int] = {}
        """By id, the problem of each thought that is no answer to it: a bad reply, or a merge of some of its parts."""
        self._answer_signature = program.signature
        self.by_code: set[str] = set()
        self.proved: set[Thought] = set()
        self.made_by: dict[Thought, Reply] = {}

    def split(self, problems: Sequence[Thought], parts: int | None = None) -> list[Thought]:
        """The parts of each problem, by the task's `split`. A leaf has none."""
        self._client.ledger.check()
        for problem in problems:
            pieces = self._task.split(problem.inputs, parts or self.settings.parts)
            if len(pieces) > 1:
                self._answers.parts[problem] = [self._answers.pose("split", piece, [problem]) for piece in pieces]
                self._answers.leave_out(problem, _long_split_fields(problem.inputs, pieces))
                self._client.ledger.keep_room = not self.merges_by_code
        return [part for problem in problems for part in self.parts(problem)]

    def parts(self, problem: Thought) -> list[Thought]:
        """What the problem was split into."""
        return self._answers.parts.get(problem, [])

    def pose(self, inputs: Values, after: Sequence[Thought] = ()) -> Thought:
        """Add a problem of the same signature, which arose from the thoughts in `after`."""
        return self._answers.pose("add", inputs, list(after) or [self.root])

    def answer(self, problem: Thought, outputs: Values, after: Sequence[Thought] = ()) -> Thought:
        """Add an answer that the plan worked out itself, from the thoughts in `after`."""
        self.by_code.add("answer")
        return self._add_by_code("add", problem, list(after) or [problem], outputs)

    def generate(self, problems: Sequence[Thought], samples: int | None = None) -> list[Thought]:
        """Up to `samples` distinct answers to each problem, until one has the `lead`. Another call draws new ones."""
        drawn: list[list[Thought | None]] = [[] for _ in problems]

        def wanted(problem: Thought, answers: list[Thought | None]) -> int:
            lead, left = self.settings.lead, (samples or self.settings.samples) - len(answers)
            votes = Counter(filter(None, answers))
            return votes_to_settle(self._answers.count(problem, votes) if lead else [], lead, left)

        while places := [n for n, count in enumerate(map(wanted, problems, drawn)) for _ in range(count)]:
            jobs = [Job("generate", problems[n], [problems[n]], problems[n].inputs) for n in places]
            for n, answer in zip(places, self._work(jobs), strict=True):
                drawn[n].append(answer)
        self._client.ledger.check()
        return _distinct([answer for answers in drawn for answer in answers])

    def score(self, answers: Sequence[Thought]) -> list[Thought]:
        """Score those that have no score: by the task's `score` where it gives one, else by the evaluator."""
        self.score_by_code(answers)
        unscored = [answer for answer in dict.fromkeys(answers) if answer.score is None]
        for answer in unscored:
            if answer.evidence:
                answer.evidence.votes = self._votes(answer)
        self._judge.score(unscored, [score_inputs(answer) for answer in unscored])
        for answer in unscored:
            if answer.complaint and answer.score:
                answer.score *= COMPLAINT_FACTOR
        self._client.ledger.check()
        return list(answers)

    def score_by_code(self, answers: Sequence[Thought]) -> None:
        """Score as many as the task's `score` can, at no cost."""
        unscored = [answer for answer in answers if answer.score is None and self.settings.use_score]
        scores = call_each(self._task.score, [(answer.inputs, answer.outputs) for answer in unscored])
        for answer, score in zip(unscored, scores, strict=True):
            answer.score = checked_score(self._task, score)
            if answer.score is not None:
                self.by_code.add("score")
            if answer.score == 1:
                self.proved.add(answer)

    def keep_best(self, answers: Sequence[Thought], n: int | None = None) -> list[Thought]:
        """The best `n` answers to each problem. Where there are no more than that, none is scored."""
        n = n or self.settings.keep
        groups = self._answers.by_problem(answers).values()
        self.score([answer for group in groups if len(group) > n for answer in group])
        kept = [answer for group in groups for answer in ranked(group)[:n]]
        return _keep(answers, kept, "not among the best")

    def keep_valid(self, answers: Sequence[Thought]) -> list[Thought]:
        """The answers with no complaint against them."""
        self._client.ledger.check()
        return _keep(answers, [answer for answer in answers if not answer.complaint], "failed its check")

    def unfinished(self, answers: Sequence[Thought]) -> list[Thought]:
        """The answers to problems that have none good enough: free of complaints, and scoring the threshold."""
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
        by: Literal["merge", "select", "vote", "count"] = "merge",
    ) -> list[Thought]:
        """Combine answers to parts into answers to their whole, or rival answers into a better one.

        Args:
            answers: What to combine.
            samples: How many times the aggregator tries for each problem.
            into: The problems to answer. By default, the wholes of the answers' problems.
            by: `merge` is the task's `merge` or the aggregator. Rivals can also go by the best score (`select`), by a
                vote weighted with scores (`vote`), or by a plain vote (`count`).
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
            elif found or len(groups.get(whole, [])) > 1:
                for sample in range(samples or self.settings.samples):
                    # Later samples start from the runners-up, so that each kept answer gets its chance.
                    parents = [ranked(group)[sample % len(group)] for group in found] or groups[whole]
                    jobs.append(self._last_merge(whole, parents) if found else _merge_job(whole, parents))
        if jobs and jobs[0].problem is self.root:
            self._client.ledger.keep_room = False  # This is the call that it was kept for.
        return merged + _distinct(self._work(jobs))

    def refine(self, answers: Sequence[Thought]) -> list[Thought]:
        """Each answer's refinement, or the answer itself where the refinement scores worse."""
        drafts = list(dict.fromkeys(answers))
        jobs = [Job("refine", self._answers.problem(draft), [draft], problem_inputs(draft)) for draft in drafts]
        pairs = [(draft, new) for draft, new in zip(drafts, self._work(jobs), strict=True) if new and new is not draft]
        self.score([answer for pair in pairs for answer in pair])
        better = {draft: new for draft, new in pairs if ranked([new, draft])[0] is new}
        kept = _distinct([better.get(draft, draft) for draft in drafts])
        _keep(list(better), kept, "replaced by its refinement")
        return _keep([new for _, new in pairs], kept, "worse than its parent")

    def improve(self, answers: list[Thought]) -> list[Thought]:
        """Keep the best answers to each problem, and work on them until one is good enough or the rounds are up."""
        by = self.settings.aggregation
        best = self.keep_best(answers) if by == "merge" else self.aggregate(answers, by=by)
        for _ in range(self.settings.rounds):
            if not (weak := self.unfinished(best)):
                break
            good = [answer for answer in best if answer not in set(weak)]
            if not self.parts(self.root):
                weak = self.keep_best(weak + self.aggregate(weak, samples=1))
            best = good + self.refine(weak)
        return best

    def may_branch(self) -> bool:
        """Whether parts can go at their own pace, which is where no cap can bind."""
        most = self._program.worst_case_calls(**self.root.inputs) if self._client.ledger.room()[0] < math.inf else 0
        # One more, since the worst case is the cap itself where the settings allow more than that.
        return self._client.ledger.surely_fits(math.inf if most is None else most + 1)

    def branches(self, solve: Callable[[Thought], list[Thought]], parts: Sequence[Thought]) -> list[list[Thought]]:
        """Work on each part while the others wait for the model."""
        self._branched = True
        return interleave([partial(solve, part) for part in parts], self._client)

    def put_in_order(self) -> None:
        """After branches, number the thoughts by problem, parts first, and not by which reply came first."""
        if not self._branched:
            return
        place: dict[int | None, int] = {problem.id: n for n, problem in enumerate(self._parts_first(self.root))}
        self.graph.reorder(lambda thought: place.get(self._homes.get(thought.id, thought.problem), -1))

    def _parts_first(self, problem: Thought) -> Iterator[Thought]:
        for part in self.parts(problem):
            yield from self._parts_first(part)
        yield problem

    def best_so_far(self) -> Thought | None:
        """The best whole answer. With only parts answered, they are merged at once, in the room kept for that."""
        with suppress(OutOfBudget):
            self.score_by_code([t for t in self.graph.thoughts if t.problem is not None and t.status == "open"])
        found = self._answers.best_so_far(self.root, self._merge_by_code if self.merges_by_code else None)
        if not found or found[0].problem == self.root.id:
            return found[0] if found else None
        job = _merge_job(self.root, self._merge_groups(found, max_count=len(found))[0])
        answer = self._record(job, self._client.ask_last(self._ask(job)))
        self._check()
        return answer

    def votes_for(self, answer: Thought | None) -> list[Group]:
        """The last vote on the whole problem, if this answer won it."""
        groups = self._answers.last_vote.get(self.root, [])
        return groups if groups and answer in groups[0].answers else []

    def _choose(self, groups: list[list[Thought]], by: str) -> list[Thought]:
        if by != "count":
            self.score([answer for group in groups if len(group) > 1 for answer in group])
        chosen = []
        for group in groups:
            if by == "select":
                chosen.append(ranked(group)[0])
            else:
                votes = {answer: float(self._answers.times_given[answer]) for answer in group}
                chosen.append(self._answers.elect(weighted(votes) if by == "vote" else votes))
        return _keep([answer for group in groups for answer in group], chosen, f"lost the {by}")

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
        outputs = self._task.merge(whole.inputs, [part.outputs for part in parts]) if parts[1:] else parts[0].outputs
        return self._add_by_code("aggregate", whole, parts, outputs)

    def _add_by_code(self, operation: Operation, problem: Thought, parents: list[Thought], outputs: Values) -> Thought:
        _, answer = self._answers.add(operation, problem, parents, outputs, deferred=inherited_calls(parents))
        self._check()
        return answer

    def _check(self) -> None:
        with suppress(OutOfBudget):  # An answer that there is no time to check is still the best so far.
            self._answers.check()

    def _work(self, jobs: list[Job]) -> list[Thought | None]:
        replies = self._client.ask([self._ask(job) for job in jobs])
        answers = [self._record(job, reply) for job, reply in zip(jobs, replies, strict=True)]
        self._check()
        self._client.ledger.check()
        return answers

    def _ask(self, job: Job) -> Ask:
        sample = self._samples[key := (job.operation, tuple(job.parents))]
        self._samples[key] += 1
        if job.operation == "generate":
            return self._program.sample_ask(job.inputs, sample)
        if job.operation == "refine":
            return self._program.refine_ask(job.inputs, job.parents[0], sample)
        return Ask("aggregator", self._program.aggregator, job.inputs, sample)

    def _read(self, job: Job, reply: Reply) -> Values:
        """Return the reply's outputs. A bad reply has none, and is recorded."""
        if reply.fault == NOT_SENT:
            return {}
        outputs = self._client.answer_in(reply, self._answer_signature)
        if reply.fault:
            reply.charge(failed := self.graph.add(job.operation, job.parents, status="bad_reply", reason=reply.fault))
            self._homes[failed.id] = job.problem.id
        return outputs

    def _record_partial(self, job: Job, reply: Reply) -> Thought | None:
        if not (outputs := self._read(job, reply)):
            return None
        deferred = [*(call for parent in job.parents for call in parent.deferred), *reply.deferred]
        merged = self.graph.add("aggregate", job.parents, outputs=outputs, text=show(outputs), deferred=deferred)
        reply.charge(merged)
        self._homes[merged.id], self.made_by[merged] = job.problem.id, reply
        return merged

    def _record(self, job: Job, reply: Reply) -> Thought | None:
        if not (outputs := self._read(job, reply)):
            return None
        reasoning = "" if "reasoning" in outputs else str(reply.outputs.get("reasoning") or "")
        is_rerun = job.operation == "refine" and self._program.searches_a_module
        deferred = [*([] if is_rerun else inherited_calls(job.parents)), *reply.deferred]
        answer, first = self._answers.add(
            job.operation, job.problem, job.parents, outputs, reasoning, deferred, job.covers
        )
        answer.evidence = Evidence.of(reply)
        reply.charge(answer)
        self.made_by[answer] = reply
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
