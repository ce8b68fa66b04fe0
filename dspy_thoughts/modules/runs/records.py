"""One run's rival records: who gave which, and the record that is merged from their fields."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import dspy

from dspy_thoughts.lm.names import SamplingOptions
from dspy_thoughts.modules.context import SearchContext
from dspy_thoughts.records.fields import Record, RecordType
from dspy_thoughts.records.merge import Candidate, merge
from dspy_thoughts.roles.fields import Rivals
from dspy_thoughts.search.record import FieldResult, FieldVote, Thought
from dspy_thoughts.search.tasks import GraphTask, Values, defines
from dspy_thoughts.selection.votes import Group
from dspy_thoughts.signatures.records import have_disputes, record_type_of


class Sample(NamedTuple):
    source: str
    answer: Thought | None
    """None after a bad reply."""


class RivalRecords:
    """The generator's samples for each problem, for an aggregator that goes by their fields."""

    def __init__(self, program: SearchContext, task: GraphTask, inputs: Values) -> None:
        self._program, self._task, self._inputs = program, task, inputs
        self.type = record_type_of(program.signature)
        self.samples: defaultdict[Thought, list[Sample]] = defaultdict(list)
        self.fields: dict[Thought, dict[str, FieldResult]] = {}
        """By merged answer."""

    def can_merge(self, problem: Thought) -> bool:
        """Answers that would call tools are voted on whole, since each set of calls belongs to its own answer."""
        samples = self.samples[problem]
        return self._program.merger.merges_fields and not any(own.answer and own.answer.deferred for own in samples)

    def differ(self, rivals: Sequence[Thought]) -> bool:
        """Return whether an aggregator has anything to decide. Records may differ in case or spacing alone."""
        return len(rivals) > 1 and (not self.type or have_disputes(self.type, [own.outputs for own in rivals]))

    def samples_wanted(self, problem: Thought, left: int) -> int | None:
        return (
            self._program.merger.samples_wanted(partial(self._rivals, problem), left)
            if self.can_merge(problem)
            else None
        )

    def merge(self, problem: Thought, add: Callable[[list[Thought], Values], Thought]) -> Thought | None:
        """Merge a problem's samples. `add` records an answer, given its parents and outputs."""
        aggregator: Any = self._program.merger
        rivals = self._rivals(problem)
        if not (merged := aggregator.merge_fields(rivals)):
            return None
        parents = list(dict.fromkeys(own.answer for own in self.samples[problem] if own.answer))
        answer, is_calibrated = add(parents, dict(merged.record)), aggregator.is_calibrated(rivals)
        self.fields[answer] = {
            path: FieldResult(
                value=field.value,
                confidence=field.confidence,
                calibrated=is_calibrated,
                votes=[FieldVote(source=source, value=value) for source, value in field.votes],
            )
            for path, field in merged.fields.items()
        }
        return answer

    def central_first(self, groups: list[Group]) -> list[Group]:
        """Where no record has a majority, move the one that agrees most with the others to the front."""
        if not self.type or len(groups) < 2 or 2 * groups[0].votes > sum(group.votes for group in groups):
            return groups
        voters = [group for group in groups for _ in range(max(1, round(group.votes)))]
        central = voters[merge([Candidate("", group.answers[0].outputs) for group in voters], self.type).best]
        return sorted(groups, key=lambda group: group is not central)

    def _rivals(self, problem: Thought) -> Rivals:
        def check(record: Record) -> bool:
            return not self._task.check(problem.inputs or self._inputs, dict(record))

        kinds = {name: field.annotation for name, field in self._program.signature.output_fields.items()}
        candidates = [Candidate(source, answer.outputs if answer else None) for source, answer in self.samples[problem]]
        return Rivals(self.type or RecordType(kinds), candidates, check if defines(self._task, "check") else None)


def source_name(lm: dspy.BaseLM, models: Sequence[dspy.BaseLM]) -> str:
    """Return a model's name, with its options if the same model is among the others with different ones."""
    namesakes = [SamplingOptions.among(other.kwargs) for other in models if other.model == lm.model]
    if all(options == namesakes[0] for options in namesakes):
        return lm.model
    options = sorted(SamplingOptions.among(lm.kwargs).items())
    return f"{lm.model} ({', '.join(f'{name}={value}' for name, value in options)})"


def source_names(models: Sequence[dspy.BaseLM]) -> list[str]:
    return [source_name(lm, models) for lm in models]


def row_confidence(fields: Mapping[str, FieldResult]) -> float | None:
    """Return the chance that every field is right, were they independent."""
    return math.prod(field.confidence or 0 for field in fields.values()) if fields else None
