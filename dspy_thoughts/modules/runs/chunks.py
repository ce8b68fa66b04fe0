"""Read one long input: cut it to fit the model, and get each chunk's partial record."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from dspy_thoughts.documents.cutter import Chunk
from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.parts import Part
from dspy_thoughts.modules.context import AnswerContext
from dspy_thoughts.modules.field_split import InputTooLong
from dspy_thoughts.modules.runs.answer_run import Job
from dspy_thoughts.modules.runs.answers import ranked
from dspy_thoughts.modules.runs.fitting import Room
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.modules.runs.intercepts import chained, with_inputs, with_instruction
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.chunks import byte_size, size_to_fit
from dspy_thoughts.search.record import Span, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.views.wording import HOLDS_NOTHING, value_text
from dspy_thoughts.signatures.chunks import output_types

# In bytes. A reply to a shorter chunk is cut off because it runs on, and not because the chunk holds too much.
DENSE_CHUNK = 2000
PREVIEW = 2000
CONTEXT_ONLY = "The context only helps you to read your part. Report a fact only if it starts in your part."


class ChunkRun(GraphRun):
    """Each chunk is a part of the root problem."""

    def __init__(self, program: AnswerContext, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        super().__init__(program, inputs, client, graph)
        self._field = str(self.settings.split)
        self._document = Document(inputs[self._field] or "")
        self._outputs = output_types(program.signature)
        self._others = {name: value for name, value in inputs.items() if name != self._field}
        self._room = Room(program.generator, self._others, client)
        self._answer_signature = program.roles()["generator"]
        self._chunks: dict[Thought, Chunk] = {}
        self._partials: dict[Thought, Part] = {}
        self._failures: dict[Thought, Reply] = {}
        self._branched = True  # So that the thoughts are numbered alike, whichever chunk was tried first.
        self._answers.leave_out(self.root, [self._field])
        self.root.role_inputs = self._others
        self._pose(self.root, self._document.cut(self.settings.chunk_size))

    def read(self, must_fit_cap: bool, may_outgrow_reply: bool) -> dict[Thought, Part]:
        """Return the best answer of each chunk that holds one, in the input's order. At a cap, return those so far."""
        with suppress(OutOfBudget):
            answers = self._answer_chunks(must_fit_cap, may_outgrow_reply)
            self.keep_best(self.improve([answer for answer in answers if answer.reason != HOLDS_NOTHING]), 1)
        best = [answer for chunk in self.leaves() for answer in ranked(self._answers.open_answers(chunk))[:1]]
        self._answers.not_needed -= set(map(self._answers.problem, best))
        return {answer: self._partials[answer] for answer in best}

    def leaves(self, problem: Thought | None = None) -> Iterator[Thought]:
        """Yield the chunks that were not cut again."""
        problem = problem or self.root
        if problem.span and not self.parts(problem):
            yield problem
        for part in self.parts(problem):
            yield from self.leaves(part)

    def _answer_chunks(self, must_fit_cap: bool, may_outgrow_reply: bool) -> list[Thought]:
        answers: list[Thought] = []
        pending = self._fitted(self.parts(self.root))
        while pending:
            if must_fit_cap and len(answers) <= self.settings.samples:  # One chunk may go to finding the context.
                self._check_cap(len(pending))
            # Until the model has taken a prompt as long, the longest goes alone, so that only one can be refused.
            longest = max(pending, key=lambda chunk: byte_size(self._chunks[chunk].value))
            batch = set(pending) if self._room.is_proven(self._chunks[longest].value) else {longest}
            answers += self.generate([chunk for chunk in pending if chunk in batch])
            answered = {answer.problem for answer in answers}
            failed = [chunk for chunk in pending if chunk in batch and chunk.id not in answered]
            retried = [chunk for chunk in failed if self._cut_again(chunk, may_outgrow_reply)]
            pending = self._fitted([*retried, *(chunk for chunk in pending if chunk not in batch)])
        return answers

    def _check_cap(self, chunks: int) -> None:
        ledger, cap = self._client.ledger, self._program.tuning.budget.calls or math.inf
        calls = ledger.counted.calls + chunks * self.settings.samples
        if calls > cap:
            merges = len(self._outputs) * math.ceil(chunks / (self.settings.parts - 1)) if ledger.keep_room else 0
            raise InputTooLong(
                f"Reading {self._field!r} takes {calls:,} calls, and the default cap is {cap}. "
                f"Set calls={calls + merges}, as in replace(calls={calls + merges}), or use larger chunks."
            )

    def _fitted(self, chunks: Sequence[Thought]) -> list[Thought]:
        """Return the chunks, with their parts in the place of those that are known to be too long."""
        leaves = [leaf for chunk in chunks for leaf in self.leaves(chunk)]
        for leaf in leaves:
            self._pose(leaf, self._room.fit(self._document, self._chunks[leaf]))
        return [part for leaf in leaves for part in self.leaves(leaf)]

    def _cut_again(self, problem: Thought, may_outgrow_reply: bool) -> bool:
        """Split a chunk that was refused, or that holds more than one reply can give. Returns whether it did."""
        reply, chunk = self._failures[problem], self._chunks[problem]
        if reply.fault == "too_long":
            self._pose(problem, self._room.fit(self._document, chunk))
            if not self.parts(problem):
                self._client.count_bad("too_long", reply)
        elif reply.fault == "cut_off" and may_outgrow_reply and byte_size(chunk.value) > DENSE_CHUNK:
            halves = self._document.cut(size_to_fit(chunk.value, 0.6 * byte_size(chunk.value)), chunk)
            self._pose(problem, halves if len(halves) > 1 else [])
        return bool(self.parts(problem))

    def _pose(self, whole: Thought, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            span = Span(field=self._field, start=chunk.start, end=chunk.end)
            inputs, text = whole.inputs | {self._field: chunk.value}, f"{span}: {value_text(chunk.value, PREVIEW)}"
            part = self.graph.add("split", [whole], inputs=inputs, span=span, text=text)
            self._answers.parts.setdefault(whole, []).append(part)
            self._chunks[part] = chunk

    def _ask(self, job: Job) -> Ask:
        ask = super()._ask(job)
        if job.operation != "generate":
            return ask
        chunk = self._chunks[job.problem]
        context = {
            "context_table_start": chunk.first_row,
            "context_before": chunk.before.strip(),
            "context_after": chunk.after.strip(),
        }
        if intercepts := with_inputs(context, "text that belongs to another part"):
            intercepts.append(with_instruction(CONTEXT_ONLY))
        return replace(ask, may_overflow=True, is_partial=True, intercept=chained(*intercepts))

    def _take(self, job: Job, reply: Reply) -> Thought | None:
        if not (chunk := self._chunks.get(job.problem)):
            return super()._take(job, reply)
        if reply.left_out and not reply.fault and self._document.read(chunk, self._outputs, reply.outputs).is_empty:
            reply.fault = "unparseable"
            self._client.count_bad(reply.fault, reply)
        answer = super()._take(job, reply)
        if job.operation == "generate":
            self._room.learn(chunk.value, reply)
        if not answer:
            self._failures[job.problem] = reply
        elif answer not in self._partials:
            self._partials[answer] = self._document.read(chunk, self._outputs, answer.outputs)
            if self._partials[answer].is_empty:
                answer.status, answer.reason = "pruned", HOLDS_NOTHING
                self._answers.not_needed.add(job.problem)
        return answer
