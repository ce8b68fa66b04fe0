"""A graph on one long input: merge the chunks' partial records, and validate the result once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import Any, Self

from dspy_thoughts.documents.annotations import is_a, is_collection, is_single_value
from dspy_thoughts.documents.merger import Merged, Rivals
from dspy_thoughts.documents.parts import Part, without_double_counts
from dspy_thoughts.documents.rules import NUMBERS, RULES, Source, ranked
from dspy_thoughts.documents.validation import validate, without_bad_items
from dspy_thoughts.lm.context_window import BYTES_PER_TOKEN
from dspy_thoughts.modules.context import AnswerContext
from dspy_thoughts.modules.field_split import InputTooLong, merge_mode
from dspy_thoughts.modules.runs import answers as whole_answers
from dspy_thoughts.modules.runs.field_results import field_results
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.values import Claim, Value, ValueRun
from dspy_thoughts.records.fields import filled, to_plain
from dspy_thoughts.records.values import normalize
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.chunks import byte_size
from dspy_thoughts.search.record import FieldResult, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.graph import show

# In bytes. Values that are longer are prose, which is merged and not ranked.
SHORT_ANSWER = 400
MAX_FAULTS = 5
OUTRANKED = "not among the best"

Parts = dict[Thought, Part]
"""The chunks' answers, each with its record."""


class SplitRun(ValueRun):
    def __init__(self, program: AnswerContext, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> None:
        super().__init__(program, inputs, client, graph)
        self._role = program.role("aggregator")
        self._merger = self._role.merger(program.signature)
        self._mode = merge_mode(self.settings, self._role)
        self._has_collection = any(map(is_collection, self._outputs.values()))
        self._joins_by_code = self.settings.use_merge and all(is_a(kind, list) for kind in self._outputs.values())
        self._fields: dict[str, FieldResult] = {}
        self._note: str | None = None

    def follow(self, plan: Callable[[Self], list[Thought]]) -> Outcome:
        outcome = super().follow(plan)
        path = [thought for thought in outcome.path if thought.reason != OUTRANKED]
        # A record is as doubtful as its worst field, and one value has the evaluator's score.
        confidences = [] if is_single_value(self._outputs) else [own.confidence or 0 for own in self._fields.values()]
        confidence = min(confidences, default=None) if self._mode == "fields" else None
        return outcome._replace(path=path, fields=self._fields, note=self._note, confidence=confidence)

    def solve(self, must_fit_cap: bool = False) -> list[Thought]:
        """Return the answer to the whole input, if there is one."""
        self._client.ledger.keep_room = not self._joins_by_code and len(self.parts(self.root)) > 1
        try:
            parts = self.read(must_fit_cap, may_outgrow_reply=self._mode == "fields" or self._has_collection)
        except InputTooLong as error:
            if not self._client.outer:
                raise
            self._note = str(error)  # An evaluation or a batch goes on.
            return []
        unread = set(self.leaves()) - self._answers.not_needed - set(map(self._answers.problem, parts))
        if unread and not parts:
            return []
        parts = dict(zip(parts, without_double_counts(list(parts.values())), strict=True))
        for answer, part in parts.items() if self._client.ledger.is_tuning else ():
            answer.state = part  # The tuner tries other rules on it.
        if self._role.min_score is not None:
            parts = self._without_low_scores(parts)
        if self._mode != "fields" and parts:
            parts = self._best_answers(parts)
            if answers := self._merge_answers(parts, len(unread)):
                return answers
        return self._merge_by_field(parts, len(unread))

    def _without_low_scores(self, parts: Parts) -> Parts:
        values = [Value(answer, part, *leaf) for answer, part in parts.items() for leaf in filled(part.values)]
        self.judge(values, parts.values())
        least = self._role.min_score
        return {
            answer: part.without({name: score < least for name, score in part.scores.items()})
            for answer, part in parts.items()
        }

    def _merge_by_field(self, parts: Parts, unread: int) -> list[Thought]:
        """Merge by the rules, rank where a rule or `keep` asks for it, and leave the rest to the aggregator."""
        answers = {part.chunk.place: answer for answer, part in parts.items()}
        fields = self._merger.merge(list(parts.values())).rivals.values()
        rivals = [(own.path, source) for own in fields if self._needs_scores(own) for source in own.sources]
        given = [(answers[source.chunk.place], path, source.value) for path, source in rivals]
        self.judge([Value(answer, parts[answer], path, value) for answer, path, value in given], parts.values())

        fields = self._merger.merge(list(parts.values())).open.values()
        decided, claims = {}, {}
        for own in fields:
            sources = self._best_values(own.sources)
            if self.settings.keep == 1 and _are_short(sources):
                decided[own.path.name] = sources[0].value
            else:
                claims[own.keys] = [Claim(one.value, one.share, answers[one.chunk.place]) for one in sources]
        merges = self.decide(claims)
        decided |= {own.path.name: merges[own.keys].value for own in fields if own.keys in merges}

        merged, outputs, complaint = self._finish(parts, decided, unread)
        used = {answers[source.chunk.place] for sources in merged.sources.values() for source in sources}
        self._outrank([answer for answer in parts if answer not in used])
        if len(parts) > 1 and any(own.rule for name, own in merged.rivals.items() if name not in decided):
            self.by_code.add("merge")
        parents = [*filter(used.__contains__, parts), *(claim.thought for claim in merges.values())]
        return [self._add_answer(parents, outputs, complaint)] if outputs else []

    def _needs_scores(self, field: Rivals) -> bool:
        distinct = len({normalize(source.value) for source in field.sources})
        if field.rule:
            return field.rule is RULES["best"] and distinct > 1
        return (
            distinct > (self.settings.keep or distinct) and _are_short(field.sources) and not _are_flags(field.sources)
        )

    def _best_values(self, sources: Sequence[Source]) -> list[Source]:
        """Return the sources of the best `keep` distinct values. One True outranks any number of False."""
        if not _are_short(sources):
            return list(sources)
        order = sorted(sources, key=lambda own: not own.value) if _are_flags(sources) else ranked(sources)
        best = list(dict.fromkeys(normalize(source.value) for source in order))[: self.settings.keep]
        return [source for source in sources if normalize(source.value) in best]

    def _best_answers(self, parts: Parts) -> Parts:
        """Where whole answers compete, return the best `keep` distinct ones, best first."""
        if not self._competes(parts):
            return parts
        equals: dict[str, list[Thought]] = defaultdict(list)
        for answer in parts:
            equals[_answer_key(answer)].append(answer)
        self._agreeing |= {answer: len(equals[_answer_key(answer)]) for answer in parts}
        if len(equals) > (self.settings.keep or len(equals)):
            with suppress(OutOfBudget):
                self.score(list(parts))
        distinct: dict[str, Thought] = {}
        for answer in whole_answers.ranked(list(parts)):
            distinct.setdefault(_answer_key(answer), answer)
        kept = list(distinct.values())[: self.settings.keep]
        if len(kept) == 1:
            kept = equals[_answer_key(kept[0])]  # Each chunk that gave it is a source.
        self._outrank([answer for answer in parts if answer not in kept])
        return {answer: parts[answer] for answer in whole_answers.ranked(kept)}

    def _competes(self, parts: Parts) -> bool:
        is_short = median(byte_size(answer.outputs) for answer in parts) <= SHORT_ANSWER
        return self._mode == "rank" and (is_short or self.settings.collect is False)

    def _merge_answers(self, parts: Parts, unread: int) -> list[Thought]:
        """Have the aggregator merge whole answers. Returns none where that fails, or is left to code."""
        answers = list(parts)
        if len(answers) == 1 or (self._competes(parts) and len(set(map(_answer_key, answers))) == 1):
            _, outputs, complaint = self._finish(parts, self._unruled(parts[answers[0]].values), unread)
            return [self._add_answer(answers, outputs, complaint)] if outputs else []
        fits_a_reply = byte_size([answer.outputs for answer in answers]) <= self._room.reply_tokens * BYTES_PER_TOKEN
        if self._joins_by_code or (self._has_collection and not fits_a_reply):
            return []
        merges: list[Thought] = []
        with suppress(OutOfBudget):
            job = self._last_merge(self.root, answers)
            merges += filter(None, [self._ask_last(job)] if len(job.covers) == len(answers) else [])
            merges = self.improve(merges)[:1]
        for merge in merges:
            _, merge.outputs, complaint = self._finish(parts, self._unruled(merge.outputs), unread=0)
            merge.complaint = " ".join(filter(None, [merge.complaint, complaint])) or None
        return [merge for merge in merges if merge.outputs]

    def _unruled(self, outputs: Values) -> Values:
        """Return the outputs that the user gave no rule for."""
        ruled = {path.partition(".")[0] for path in self._role.rules}
        return {name: value for name, value in to_plain(outputs).items() if name not in ruled and value is not None}

    def _finish(self, parts: Parts, decided: Mapping[str, Any], unread: int) -> tuple[Merged, Values, str | None]:
        """Return the merged record, the outputs in the user's types if any is valid, and what stands against them."""
        merged = self._merger.merge(list(parts.values()), decided)
        valid, faults = validate(self._outputs, self._with_defaults(merged.values))
        if shortened := without_bad_items(merged.values, faults):
            merged = self._merger.merge(list(parts.values()), {**decided, **shortened})
            valid, _ = validate(self._outputs, self._with_defaults(merged.values))
        complaints = [f"No answer came for {unread} of its parts."] if unread else []
        left_out = Counter(name for answer in parts for name in sorted(self._replies[answer].left_out))
        complaints += [f"A value for {name} could not be read in {n} of its parts." for name, n in left_out.items()]
        complaints += map(str, faults[:MAX_FAULTS])
        complaints += [f"The parts' values for {name} were not merged." for name in merged.open]
        if isinstance(self._document.value, str):
            means = [name for name, own in merged.rivals.items() if _is_a_mean(decided.get(name), own.sources)]
            complaints += [f"{name} is a mean of the parts' values, whose weights are not known." for name in means]
        if self._may_have_lost_a_fact(merged):
            complaints.append("A sentence was cut in two, so a fact may be lost or counted twice. Raise chunk_size.")
        self._fields = field_results(merged, valid, self._document, self._field, is_all_read=not (unread or left_out))
        if not valid or (faults and not parts):
            self._note = " ".join(complaints) if parts else None
            return merged, {}, None
        return merged, dict.fromkeys(self._outputs) | valid, " ".join(complaints) or None

    def _with_defaults(self, values: Values) -> Values:
        fields = self._program.signature.output_fields.items()
        absent = [(name, field) for name, field in fields if values.get(name) is None and not field.is_required()]
        return values | {name: field.get_default(call_default_factory=True) for name, field in absent}

    def _may_have_lost_a_fact(self, merged: Merged) -> bool:
        """Code can tell that two chunks listed the same words, but not that both counted them."""
        cut = [chunk for chunk in map(self._chunks.__getitem__, self.leaves()) if chunk.before or chunk.after]
        has_count = any(
            isinstance(source.value, NUMBERS) and not isinstance(source.value, bool)
            for name, own in merged.rivals.items()
            if (own.rule and own.rule.computes) or name in merged.unfound
            for source in own.sources
        )
        is_answered = is_single_value(self._outputs) and merged.sources and not merged.unfound
        return bool(cut and has_count) or (any(chunk.is_blind for chunk in cut) and not is_answered)

    def _outrank(self, answers: Sequence[Thought]) -> None:
        for answer in answers:
            answer.status, answer.reason = "pruned", OUTRANKED
            self._answers.not_needed.add(self._answers.problem(answer))

    def _add_answer(self, parents: list[Thought], outputs: Values, complaint: str | None) -> Thought:
        return self.graph.add(
            "aggregate" if parents else "add",
            parents or [self.root],
            problem=self.root.id,
            inputs=self.root.inputs,
            outputs=outputs,
            text=show(outputs),
            complaint=complaint,
            deferred=whole_answers.inherited_calls(parents),
        )


def _are_short(sources: Sequence[Source]) -> bool:
    return median(byte_size(source.value) for source in sources) <= SHORT_ANSWER


def _are_flags(sources: Sequence[Source]) -> bool:
    return all(isinstance(source.value, bool) for source in sources)


def _is_a_mean(value: Any, sources: Sequence[Source]) -> bool:
    """Return whether a merged number lies between the chunks' numbers, and is neither one of them nor their sum."""
    values = [source.value for source in sources]
    if not values or not all(isinstance(own, NUMBERS) for own in (value, *values)):
        return False
    return min(values) < value < max(values) and value not in values and not math.isclose(value, sum(values))


def _answer_key(answer: Thought) -> str:
    return normalize(show(answer.outputs).rstrip("."))
