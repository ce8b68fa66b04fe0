"""Settle the chunks' values for a field: the evaluator judges each in its passage, and the aggregator decides."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from dspy_thoughts.documents.annotations import is_single_value
from dspy_thoughts.documents.finder import Span, passage
from dspy_thoughts.documents.partial import NULL
from dspy_thoughts.documents.parts import Part
from dspy_thoughts.documents.support import Mentions
from dspy_thoughts.modules.context import AnswerContext
from dspy_thoughts.modules.runs.answer_run import Job
from dspy_thoughts.modules.runs.chunks import ChunkRun
from dspy_thoughts.modules.runs.fitting import Room
from dspy_thoughts.modules.runs.intercepts import chained, with_inputs, with_instruction, without_fields
from dspy_thoughts.records.fields import FieldPath, to_plain
from dspy_thoughts.records.values import is_empty
from dspy_thoughts.runtime.asks import Ask, Reply, sole_predictor
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.evidence import Evidence
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.chunks import CHUNK_SIZE, byte_size, length, pack
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.chunks import describe_value
from dspy_thoughts.signatures.graph import as_answer

# In characters. The evaluator gets a chunk of up to twice this size whole.
PASSAGE = 500


class Value(NamedTuple):
    """One value of one chunk's answer."""

    answer: Thought
    part: Part
    path: FieldPath
    value: Any


class Claim(NamedTuple):
    """A field's value for some of the input, by a chunk's answer or by a merge of several."""

    value: Any
    share: float
    thought: Thought


class ValueRun(ChunkRun):
    def __init__(self, program: AnswerContext, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        super().__init__(program, inputs, client, graph)
        self._questions: dict[Thought, Values] = {}
        self._agreeing: dict[Thought, int] = {}

    def judge(self, values: Sequence[Value], parts: Iterable[Part]) -> None:
        """Put the evaluator's scores on the values' parts. `parts` are those of the whole input."""
        if not (values := [own for own in values if own.path.name not in own.part.scores]):
            return
        mentions = Mentions(parts, len(self._document.value))
        thoughts = [self._thought_for(own, mentions) for own in values]
        for own, thought in zip(values, thoughts, strict=True):
            self._agreeing[thought] = mentions.votes(own.path, own.value)
        with suppress(OutOfBudget):
            self.score(thoughts)
        for own, thought in zip(values, thoughts, strict=True):
            if thought.score is not None and thought.unjudged is None:
                own.part.scores[own.path.name] = thought.score

    def _thought_for(self, own: Value, mentions: Mentions) -> Thought:
        """Return the thought to score. An answer that is one value stands for itself."""
        thought, candidate = own.answer, own.value
        if not is_single_value(self._outputs):
            candidate = describe_value(self._program.signature, own.path, own.value)
            thought = self.graph.add("add", [own.answer], outputs={own.path.key: own.value}, text=candidate, depth=2)
            thought.evidence = Evidence.of(self._replies[own.answer], str(own.value))
            if thought.evidence:
                thought.evidence.support = mentions.support(own.part, own.path, own.value)
            self._homes[thought.id] = self.root.id
        shown = self._passage(own.part, own.part.spans.get(own.path.name))
        self._questions[thought] = own.answer.inputs | {self._field: shown, "candidate": candidate}
        return thought

    def _passage(self, part: Part, span: Span | None) -> Any:
        is_text = span and (span.item is None or isinstance(self._document.value[span.item], str))
        if not (span and is_text) or length(part.chunk.value) <= 2 * PASSAGE:
            return part.chunk.value
        text = self._document.quote(passage(self._document.text(span.item), span, PASSAGE))
        return text if span.item is None else [text]

    def _question(self, answer: Thought) -> Values:
        return self._questions.get(answer) or super()._question(answer)

    def _votes(self, answer: Thought) -> int:
        return max(self._agreeing.get(answer, 0), self._answers.times_given.get(answer, 1))

    def decide(self, fields: Mapping[tuple[Any, ...], list[Claim]]) -> dict[tuple[Any, ...], Claim]:
        """Have the aggregator merge each field's claims, in rounds of `parts`. A field that it fails on is left out."""
        pending, decided = dict(fields), {}
        while pending:
            groups = {keys: self._groups(claims) for keys, claims in pending.items()}
            merges = [(keys, group) for keys in groups for group in groups[keys] if len(group) > 1]
            jobs = [self._job(*merge) for merge in merges]
            asks = [self._field_ask(job, *merge) for job, merge in zip(jobs, merges, strict=True)]
            replies = self._send(asks, is_last=all(len(own) == 1 for own in groups.values()))
            claims = {
                (keys, group[0].thought): self._claim(job, reply, keys, group)
                for (keys, group), job, reply in zip(merges, jobs, replies, strict=True)
            }
            pending = {}
            for keys, own in groups.items():
                merged = [claims.get((keys, group[0].thought), group[0]) for group in own]
                if None in merged:
                    continue
                pending[keys] = list(filter(None, merged))
                if len(merged) == 1:
                    [decided[keys]] = pending.pop(keys)
        return decided

    def _groups(self, claims: list[Claim]) -> list[list[Claim]]:
        most = len(claims) if self._client.ledger.cap else self.settings.parts
        return pack(claims, lambda claim: byte_size(claim.value), self._merge_room(), most, min_count=2)

    def _merge_room(self) -> float:
        return min(CHUNK_SIZE, Room(self._aggregator, self._others, self._client).bytes)

    def _send(self, asks: Sequence[Ask], is_last: bool) -> list[Reply]:
        ledger = self._client.ledger
        if is_last and (ledger.cap or len(asks) == 1):
            return list(map(self._client.ask_last, asks))
        ledger.keep_room = not is_last
        return self._client.ask(asks)

    def _job(self, keys: tuple[Any, ...], group: list[Claim]) -> Job:
        """A prompt gets just the one field. A user's module may read any output, so it gets whole answers."""
        thoughts = [claim.thought for claim in group]
        if self._takes_whole_answers:
            parts = list(map(as_answer, thoughts))
        else:
            parts = [nested(keys if len(self._outputs) > 1 else keys[1:], claim.value) for claim in group]
        return Job("aggregate", self.root, thoughts, self._others | {"parts": parts})

    @property
    def _takes_whole_answers(self) -> bool:
        return not sole_predictor(self._aggregator.predictor)

    def _field_ask(self, job: Job, keys: tuple[Any, ...], group: list[Claim]) -> Ask:
        size, unit = len(self._document.value), "characters" if isinstance(self._document.value, str) else "items"
        sizes = ", ".join(f"{claim.share * size:.0f}" for claim in group)
        coverage = f"The parts are for separate pieces of the {self._field}, which have {sizes} of its {size} {unit}."
        intercepts = with_inputs({"coverage_of_parts": coverage}, "how much of the input each part is for")
        if not (self._takes_whole_answers or is_single_value(self._outputs)):
            others = [name for name in self._outputs if name != keys[0]]
            intercepts.append(without_fields(others, lambda demo: demo.get(keys[0]) is not None))
            intercepts.append(with_instruction(f"Give only {'.'.join(map(str, keys))}."))
        return replace(self._ask(job), intercept=chained(*intercepts), may_overflow=True)

    def _claim(self, job: Job, reply: Reply, keys: tuple[Any, ...], group: list[Claim]) -> Claim | None:
        """Read the merged value. Texts that are too long for one reply are concatenated."""
        values, share = [claim.value for claim in group], sum(claim.share for claim in group)
        thought = self._record_partial(job, reply)
        value = value_at(keys, to_plain(thought.outputs)) if thought else None
        if thought and not is_empty(value) and (value in values or not NULL.fullmatch(str(value))):
            return Claim(value, share, thought)
        is_outgrown = reply.fault == "too_long" or (reply.fault == "cut_off" and length(values) >= len(reply.text))
        if not (is_outgrown and all(isinstance(own, str) for own in values)):
            return None
        value = "\n\n".join(values)
        thought = self.graph.add("aggregate", job.parents, outputs=nested(keys, value), text=value)
        self._homes[thought.id] = self.root.id
        self.by_code.add("merge")
        return Claim(value, share, thought)


def nested(keys: Sequence[Any], value: Any) -> Any:
    """Return a plain record that has only this value."""
    return {keys[0]: nested(keys[1:], value)} if keys else value


def value_at(keys: Sequence[Any], record: Any) -> Any:
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record
