"""A graph on one long input: answer each chunk, rank the answers if they compete, and merge them in rounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from dspy_thoughts.lm.context_window import BYTES_PER_TOKEN
from dspy_thoughts.modules.context import AnswerContext
from dspy_thoughts.modules.field_split import ListSplit, collects, empty_outputs, holds_nothing, item_key
from dspy_thoughts.modules.runs.answer_run import Job
from dspy_thoughts.modules.runs.answers import ranked
from dspy_thoughts.modules.runs.fitting import Room
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.chunks import CHUNK_SIZE, Chunk, byte_size, cut, cut_to_fit
from dspy_thoughts.search.record import Span, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.views.wording import HOLDS_NOTHING, value_text
from dspy_thoughts.signatures.graph import chunk_signature, show

# In bytes. Answers that are longer are prose, which is merged and not ranked.
SHORT_ANSWER = 400
# In bytes. A reply to a shorter chunk is cut off because it runs on, and not because the chunk holds too much.
DENSE_CHUNK = 2000
PREVIEW = 2000


class SplitRun(GraphRun):
    def __init__(self, program: AnswerContext, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        super().__init__(program, inputs, client, graph)
        self._field = str(self.settings.split)
        self._others = {name: value for name, value in inputs.items() if name != self._field}
        self._room = Room(program.generator, self._others, client)
        self._collects = collects(program.signature, self.settings)
        user: Any = program.signature
        self._answer_signature = chunk_signature(user, False, self._field)
        self._failures: dict[Thought, Reply] = {}
        self._equals: dict[Hashable, list[Thought]] = defaultdict(list)
        self._branched = True  # So that the thoughts are numbered alike, whichever chunk was tried first.

    def solve(self) -> list[Thought]:
        """Return the answer to the whole input, if there is one."""
        self._answers.leave_out(self.root, [self._field])
        self.root.role_inputs = self._others
        self._pose(self.root, cut(self._value(self.root) or "", self.settings.chunk_size))
        self._client.ledger.keep_room = not self.merges_by_code and len(self.parts(self.root)) > 1
        answers = self._answer_chunks()
        if not answers:
            return self._empty_answer()
        if not self._competes(answers):
            return self._merge(answers)
        for answer in answers:
            self._equals[_answer_key(answer)].append(answer)
        return self._merge(self._select(answers))

    def _answer_chunks(self) -> list[Thought]:
        """Return the best answer of each chunk that holds one, in the input's order."""
        answers: list[Thought] = []
        pending = self._fitted(self.parts(self.root))
        while pending:
            # Until the model has taken a prompt as long, the longest goes alone, so that only one can be refused.
            longest = max(pending, key=lambda chunk: byte_size(self._value(chunk)))
            batch = set(pending) if self._room.is_proven(self._value(longest)) else {longest}
            answers += self.generate([chunk for chunk in pending if chunk in batch])
            answered = {answer.problem for answer in answers}
            retried = [
                chunk for chunk in pending if chunk in batch and chunk.id not in answered and self._cut_again(chunk)
            ]
            pending = self._fitted([*retried, *(chunk for chunk in pending if chunk not in batch)])
        found = [answer for answer in answers if answer.reason != HOLDS_NOTHING]
        best = {answer.problem: answer for answer in self.keep_best(self.improve(found), 1)}
        self._answers.not_needed -= {self.graph[id] for id in best if id is not None}
        return [best[chunk.id] for chunk in self._leaves(self.root) if chunk.id in best]

    def _fitted(self, chunks: Sequence[Thought]) -> list[Thought]:
        """Return the chunks, with their parts in the place of those that are known to be too long."""
        leaves = [leaf for chunk in chunks for leaf in self._leaves(chunk)]
        for leaf in leaves:
            self._pose(leaf, self._room.fit(self._value(leaf)))
        return [part for leaf in leaves for part in self._leaves(leaf)]

    def _cut_again(self, chunk: Thought) -> bool:
        """Split a chunk that was refused, or that holds more than one reply can list. Returns whether it did."""
        reply, value = self._failures[chunk], self._value(chunk)
        if reply.fault == "too_long":
            self._pose(chunk, self._room.fit(value))
            if not self.parts(chunk):
                self._client.count_bad("too_long", reply)
        elif reply.fault == "cut_off" and isinstance(self._task, ListSplit) and byte_size(value) > DENSE_CHUNK:
            halves = cut_to_fit(value, 0.6 * byte_size(value))
            self._pose(chunk, halves if len(halves) > 1 else [])
        return bool(self.parts(chunk))

    def _pose(self, whole: Thought, chunks: Sequence[Chunk]) -> None:
        offset = whole.span.start if whole.span else 0
        for value, start, end in chunks:
            span = Span(field=self._field, start=offset + start, end=offset + end)
            inputs, text = whole.inputs | {self._field: value}, f"{span}: {value_text(value, PREVIEW)}"
            part = self.graph.add("split", [whole], inputs=inputs, span=span, text=text)
            self._answers.parts.setdefault(whole, []).append(part)

    def _leaves(self, problem: Thought) -> Iterator[Thought]:
        if problem.span and not self.parts(problem):
            yield problem
        for part in self.parts(problem):
            yield from self._leaves(part)

    def _value(self, problem: Thought) -> Any:
        return problem.inputs[self._field]

    def _competes(self, answers: list[Thought]) -> bool:
        if self._collects or self.settings.collect is not None:
            return not self._collects
        return median(byte_size(answer.outputs) for answer in answers) <= SHORT_ANSWER

    def _select(self, answers: list[Thought]) -> list[Thought]:
        """Return the best `keep` distinct answers. Where there are no more than that, none is scored."""
        if len(self._equals) > self.settings.keep:
            self.score(answers)
        distinct: dict[Hashable, Thought] = {}
        for answer in ranked(answers):
            distinct.setdefault(_answer_key(answer), answer)
        kept = list(distinct.values())[: self.settings.keep]
        if len(kept) == 1:
            kept = self._equals[_answer_key(kept[0])]  # Each chunk that gave it is a source.
        for answer in answers:
            if answer not in kept:
                answer.status, answer.reason = "pruned", "not among the best"
                self._answers.not_needed.add(self._answers.problem(answer))
        return ranked(kept)

    def _merge(self, answers: list[Thought]) -> list[Thought]:
        if len(answers) == 1 or (self._equals and len(set(map(_answer_key, answers))) == 1):
            return [self._add_by_code("aggregate", self.root, answers, answers[0].outputs)]
        can_join = isinstance(self._task, ListSplit)
        fits_a_reply = byte_size([answer.outputs for answer in answers]) <= self._room.reply_tokens * BYTES_PER_TOKEN
        if can_join and (self.merges_by_code or not fits_a_reply):
            return [self._merge_by_code(self.root, answers)]
        job = self._last_merge(self.root, answers)
        if can_join and len(job.covers) < len(answers):
            return [self._merge_by_code(self.root, answers)]
        merged = self._ask_last(job)
        if merged:
            return self.improve([merged])
        if can_join:
            return [self._merge_by_code(self.root, answers)]
        return [self._add_by_code("aggregate", self.root, answers[:1], answers[0].outputs)]

    def _empty_answer(self) -> list[Thought]:
        """An empty list is an answer only if every chunk was read."""
        outputs = empty_outputs(self._program.signature)
        is_read = self._answers.not_needed.issuperset(self._leaves(self.root))
        return [self._add_by_code("add", self.root, [self.root], outputs)] if outputs and is_read else []

    def _votes(self, answer: Thought) -> int:
        return max(len(self._equals.get(_answer_key(answer), ())), super()._votes(answer))

    def _merge_room(self) -> float:
        return min(CHUNK_SIZE, Room(self._aggregator, self._others, self._client).bytes)

    def _ask(self, job: Job) -> Ask:
        return replace(super()._ask(job), may_overflow=job.operation == "generate")

    def _take(self, job: Job, reply: Reply) -> Thought | None:
        answer = super()._take(job, reply)
        if job.operation != "generate":
            return answer
        self._room.learn(self._value(job.problem), reply)
        if not answer:
            self._failures[job.problem] = reply
        elif holds_nothing(answer.outputs):
            answer.status, answer.reason = "pruned", HOLDS_NOTHING
            self._answers.not_needed.add(job.problem)
        return answer


def _answer_key(answer: Thought) -> Hashable:
    return item_key(show(answer.outputs).rstrip("."))
