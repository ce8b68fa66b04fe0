"""The engine on whole answers: sample, refine, check, score and vote. Graphs and chains are plans on it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import dspy

from dspy_thoughts.modules.context import SearchContext
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.records import RivalRecords, Sample, row_confidence, source_name
from dspy_thoughts.roles.judge import Judge
from dspy_thoughts.runtime.asks import NOT_SENT, Ask, Intercept, Reply, model_of, with_input
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import Operation, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import GraphTask, Values, call_each, checked_score, defines
from dspy_thoughts.selection.votes import Group, Poll, votes_to_settle
from dspy_thoughts.signatures.graph import refine_inputs, score_inputs, show
from dspy_thoughts.signatures.records import only_disputed

ROLES = {"generate": "generator", "refine": "refiner", "aggregate": "aggregator"}


class Job(NamedTuple):
    """One call that is to answer a problem."""

    operation: Operation
    problem: Thought
    parents: list[Thought]
    inputs: Values
    covers: Sequence[Thought] = ()
    """For the last of several rounds of merges, the answers to parts that went into it."""


class AnswerRun:
    """One run. Evidence counts in this order: the task's checker, and then votes and the evaluator.

    A subclass says how a reply becomes thoughts, in `_record`.
    """

    unreadable_score: ClassVar[Literal[0] | None] = 0

    def __init__(
        self, program: SearchContext, task: GraphTask, inputs: Values, client: ModelClient, graph: ThoughtGraph
    ) -> None:
        self.graph = graph
        self.by_code: set[str] = set()
        self._program, self._task, self._inputs, self._client = program, task, inputs, client
        self._answer_signature = program.signature
        self._samples: Counter[tuple[Operation, tuple[Thought, ...]]] = Counter()
        self._replies: dict[Thought, Reply] = {}
        self._unchecked: list[Thought] = []
        self._code_scores: dict[Thought, float | None] = {}
        self._polls: dict[Thought, Poll] = {}
        self._records = RivalRecords(program, task, inputs)

    def score(self, answers: Sequence[Thought]) -> list[Thought]:
        """Score those that have no score: by the task's `score` where it gives one, else by the evaluator."""
        self.score_by_code(answers)
        unscored = [answer for answer in dict.fromkeys(answers) if answer.score is None]
        for answer in unscored:
            answer.asked = {**answer.asked, "evaluator": self._question(answer)}
            if answer.evidence:
                answer.evidence.votes = self._votes(answer)
        if unscored:
            self._judge.score(unscored, [answer.asked["evaluator"] for answer in unscored])
        self._client.ledger.check()
        return list(answers)

    def score_by_code(self, answers: Sequence[Thought]) -> None:
        """Score as many as the task's `score` can, at no cost. A 1 is a proof, which overrules any complaint."""
        if not self._program.settings.use_score:
            return
        new = [answer for answer in answers if answer.outputs and answer not in self._code_scores]
        for answer, score in zip(new, call_each(self._task.score, self._with_inputs(new)), strict=True):
            self._code_scores[answer] = checked_score(self._task, score)
            if score is not None:
                answer.score = score
                self.by_code.add("score")
            if score == 1:
                answer.complaint = None

    def _is_proved(self, answer: Thought) -> bool:
        return self._code_scores.get(answer) == 1

    def _eligible(self, answers: Sequence[Thought]) -> list[Thought]:
        """Return the rivals that may get a vote: with no complaint, and no score by code of 0 or below another's."""
        scores = {answer: self._code_scores.get(answer) for answer in answers if not answer.complaint}
        top = max((score or 0 for score in scores.values()), default=0)
        return [answer for answer, score in scores.items() if (top < 1 if score is None else 0 < score == top)]

    def _poll(self, problem: Thought) -> Poll:
        if problem not in self._polls:
            self._polls[problem] = Poll(self._program.task, problem.inputs or self._inputs, self._client)
        return self._polls[problem]

    def _count(self, problem: Thought, votes: Mapping[Thought, float]) -> list[Group]:
        return self._poll(problem).count({answer: votes[answer] for answer in self._eligible(list(votes))})

    def _work(self, jobs: Sequence[Job]) -> list[Thought | None]:
        """Make the calls concurrently, and return each one's answer, checked."""
        asks = [self._ask(job) for job in jobs]
        replies = self._client.ask(asks)
        answers = [self._take(job, reply) for job, reply in zip(jobs, replies, strict=True)]
        for job, ask, reply, answer in zip(jobs, asks, replies, answers, strict=True):
            if job.operation == "generate" and reply.fault != NOT_SENT:
                self._records.samples[job.problem].append(
                    Sample(source_of(self._program, ask.lm or self._client.lm), answer)
                )
        self._check()
        self._client.ledger.check()
        return answers

    def _ask(self, job: Job) -> Ask:
        sample = self._next_sample(job)
        if job.operation == "generate":
            return sample_ask(self._program, job.inputs, sample)
        if job.operation == "refine" and self._program.searches_a_module:  # Only it has its context and tools.
            draft = job.parents[0]
            feedback = f"{show(draft.outputs)}\n{draft.complaint or 'That may be wrong or incomplete.'}"
            intercept = with_input("earlier_attempt", "how an earlier attempt ended, to do better than", feedback)
            return Ask("generator", self._program.generator, job.inputs, sample, intercept=intercept)
        role = ROLES[job.operation]
        return Ask(role, self._program.predictor(role), job.inputs, sample, intercept=self._only_disputed(job))

    def _only_disputed(self, job: Job) -> Intercept | None:
        """An aggregator of rival records is not asked about the fields on which they agree."""
        are_rivals = job.operation == "aggregate" and all(parent.problem == job.problem.id for parent in job.parents)
        if not (are_rivals and self._records.type):
            return None
        return only_disputed(self._records.type, [parent.outputs for parent in job.parents])

    def _samples_wanted(self, problem: Thought, votes: Callable[[], list[Group]], lead: int | None, left: int) -> int:
        wanted = self._records.samples_wanted(problem, left)
        return votes_to_settle(votes() if lead else [], lead, left) if wanted is None else wanted

    def _refine_job(self, problem: Thought, draft: Thought, inputs: Values) -> Job:
        return Job(
            "refine", problem, [draft], inputs if self._program.searches_a_module else refine_inputs(draft, inputs)
        )

    def _next_sample(self, job: Job) -> int:
        key = job.operation, tuple(job.parents)
        self._samples[key] += 1
        return self._samples[key] - 1

    def _take(self, job: Job, reply: Reply) -> Thought | None:
        """Record a reply, and return its answer if it has one."""
        outputs = self._read(job, reply)
        return self._record(job, reply, outputs) if outputs else None

    def _read(self, job: Job, reply: Reply) -> Values:
        """Return the reply's outputs. A bad reply has none, and is recorded."""
        if reply.fault == NOT_SENT:
            return {}
        outputs = self._client.answer_in(reply, self._answer_signature)
        if reply.fault:
            self._credit(self.graph.add(job.operation, job.parents, status="bad_reply", reason=reply.fault), job, reply)
        return outputs

    def _record(self, job: Job, reply: Reply, outputs: Values) -> Thought:
        raise NotImplementedError

    def _credit(self, thought: Thought, job: Job, reply: Reply) -> None:
        reply.charge(thought)
        thought.asked = {ROLES[job.operation]: job.inputs}
        self._replies[thought] = reply

    def _check(self) -> None:
        """Put the task's complaint and observation on each new answer."""
        answers, self._unchecked = self._unchecked, []
        with suppress(OutOfBudget):  # An answer that there is no time to check is still the best so far.
            complaints = call_each(self._task.check, self._with_inputs(answers))
            for answer, complaint in zip(answers, complaints, strict=True):
                answer.complaint = " ".join(filter(None, [complaint, answer.complaint])) or None
            observations = call_each(self._task.observation, self._with_inputs(answers))
            for answer, observation in zip(answers, observations, strict=True):
                answer.observation = observation or answer.observation

    def _with_inputs(self, answers: Sequence[Thought]) -> list[tuple[Values, Values]]:
        return [(answer.inputs or self._inputs, answer.outputs) for answer in answers]

    def _question(self, answer: Thought) -> Values:
        return score_inputs(answer, defines(self._task, "observation"))

    def _votes(self, answer: Thought) -> int:
        """Return how often the answer was given, which is a signal for a trained evaluator."""
        return 1

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._client, self._program, self.unreadable_score)

    def _outcome(self, best: Thought | None, reasoning: str, votes: Sequence[Group]) -> Outcome:
        if best is None:
            return Outcome(by_code=self.by_code)
        if self._is_proved(best):
            best.status = "solved"
        path = self.graph.lineage(best)
        return Outcome(
            best.outputs,
            path,
            reasoning,
            solved=self._is_proved(best),
            by_code=self.by_code,
            trace=[call for thought in path if thought in self._replies for call in self._replies[thought].trace],
            complaint=best.complaint,
            votes=votes,
            reply=self._replies.get(best),
            deferred=best.deferred,
            fields=(fields := self._records.fields.get(best, {})),
            confidence=row_confidence(fields),
        )


def source_of(program: SearchContext, default: dspy.BaseLM | None) -> str:
    """Return the name of the model that writes a sample, by which an aggregator knows it."""
    lm = model_of(program.generator, default)
    return source_name(lm, program.models) if lm else "code"


def sample_ask(program: SearchContext, inputs: Values, sample: int) -> Ask:
    """Return the call for one of the generator's answers. Each model numbers its own, so all orders share replies."""
    models = program.models
    if not models:
        return Ask("generator", program.generator, inputs, sample)
    rounds, place = divmod(sample, len(models))
    own = [lm is models[place] for lm in models]
    return Ask("generator", program.generator, inputs, rounds * sum(own) + sum(own[:place]), lm=models[place])
