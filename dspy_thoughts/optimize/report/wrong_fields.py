"""For each wrong field of a record, find whether a candidate had the gold value."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dspy_thoughts.documents.document import Document
from dspy_thoughts.eval.metrics import Metric, matches_gold
from dspy_thoughts.modules.runs.records import source_names
from dspy_thoughts.optimize.records.gold import gold_of, record_metric
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.records.differences import Comparison, Pair
from dspy_thoughts.records.fields import Record, RecordType, is_within
from dspy_thoughts.records.partial_gold import overlay
from dspy_thoughts.records.values import agree, is_empty, same_value
from dspy_thoughts.search.diagnosis import LOST, NO_CANDIDATE, NOT_IN_GOLD, WrongField
from dspy_thoughts.search.record import FieldVote, SearchRecord, Span, Thought
from dspy_thoughts.search.views.wording import is_attachment
from dspy_thoughts.signatures.records import record_type_of


class Candidate(NamedTuple):
    source: str
    record: Record


def wrong_fields(case: Case, metric: Metric | None) -> list[WrongField]:
    """Return the fields that differ from the gold record, without those that the user's `metric` accepts.

    A task that splits its own problems has none, since the answers to its parts are no candidates for the whole.
    """
    search, record_type = case.visit.pred.search, record_type_of(case.visit.search.signature)
    if not record_type or any(own.operation == "split" and not own.span for own in search.graph.thoughts):
        return []
    answer, candidates = record_type.outputs(search.outputs), list(_candidates(case, record_type))
    if not candidates:
        return []
    gold = _gold(case, record_type, answer, candidates)
    comparison = Comparison(gold, answer)
    accepts = comparison.accepter(record_metric(metric, case.example), record_type) if metric else _accepts_nothing
    wrong = [pair for pair in comparison.pairs if not agree(pair.expected, pair.given, matches_gold)]
    wrong = [pair for pair in wrong if not accepts(*comparison.change(pair))]

    for_gold = [Comparison(gold, own.record).given_by_path() for own in candidates]
    has_extras = any(pair.is_extra for pair in wrong)
    for_extras = [Comparison(answer, own.record).given_by_path() for own in candidates if has_extras]
    is_split, inputs = any(own.span for own in search.graph.thoughts), _Inputs(search)

    def describe(pair: Pair) -> WrongField:
        said = zip(candidates, for_extras if pair.is_extra else for_gold, strict=True)
        votes = [FieldVote(source=own.source, value=values.get(pair.path)) for own, values in said]
        votes = [vote for vote in votes if not (is_split and is_empty(vote.value))]
        had_it = [vote.source for vote in votes if _is_right(pair, vote.value, accepts)]
        return WrongField(
            path=pair.path,
            gold=pair.expected,
            answer=pair.given,
            cause=LOST if had_it else NOT_IN_GOLD if is_split and is_empty(pair.expected) else NO_CANDIDATE,
            had_it=list(dict.fromkeys(had_it)),
            votes=votes,
            gold_span=inputs.find(pair.expected, _rest_of_item(pair, comparison)),
            answer_span=_evidence(search, pair) or inputs.find(pair.given),
        )

    return list(map(describe, wrong))


def _rest_of_item(pair: Pair, comparison: Comparison) -> list[Any]:
    """Return the other gold values of the list item that a field is in."""
    item, bracket, _ = pair.path.rpartition("]")
    others = [own for own in comparison.pairs if bracket and own is not pair and is_within(own.path, item + bracket)]
    return [own.expected for own in others]


def _accepts_nothing(slot: int, value: Any) -> bool:
    return False


def _is_right(pair: Pair, value: Any, accepts: Callable[[int, Any], bool]) -> bool:
    if agree(pair.expected, value, matches_gold):
        return True
    return not (pair.is_extra or is_empty(value)) and accepts(pair.slot, value)


def _gold(case: Case, record_type: RecordType, answer: Record, candidates: list[Candidate]) -> Record:
    """Return the gold record, with the answer's own values wherever it has none."""
    # Where any of several values will do, the answer's outvotes all the candidates'.
    records = [answer] * (len(candidates) + 1) + [own.record for own in candidates]
    gold = record_type.read(gold_of(case.example, record_type, records))
    return overlay(answer, {path: value for path, value in gold.items() if path != "reasoning"})


def _candidates(case: Case, record_type: RecordType) -> Iterator[Candidate]:
    """Yield every record that the search made, for the whole input or for a chunk, but for the last merge."""
    search, models = case.visit.pred.search, _models(case)
    for thought in search.graph.thoughts:
        is_last_merge = thought.operation == "aggregate" and thought.id in search.path[-1:]
        if thought.outputs and thought.operation != "add" and not is_last_merge:
            chunk = search.graph[thought.problem or 0].span
            source = str(chunk) if chunk else models.get(thought, f"thought {thought.id}")
            yield Candidate(source, record_type.outputs(thought.outputs))


def _models(case: Case) -> dict[Thought, str]:
    """Return who wrote each sample. Models take turns, except at forks."""
    program = case.visit.search
    if not program.models or getattr(program.settings, "forks", False):
        return {}
    names = source_names(program.models)
    samples = [thought for thought in case.graph.thoughts if "generator" in thought.asked]
    return {thought: names[turn % len(names)] for turn, thought in enumerate(samples)}


def _evidence(search: SearchRecord, pair: Pair) -> Span | None:
    """Return the words that the search took its value from."""
    field = search.fields.get(pair.given_path or "")
    return field.sources[0] if field and field.sources and same_value(field.value, pair.given) else None


class _Inputs:
    """A search's inputs that are texts or lists."""

    def __init__(self, search: SearchRecord) -> None:
        self._documents = {
            name: Document(value)
            for name, value in search.inputs.items()
            if isinstance(value, str) or (isinstance(value, list | tuple) and not any(map(is_attachment, value)))
        }

    def find(self, value: Any, neighbours: Sequence[Any] = ()) -> Span | None:
        """Return where a value stands: of several places, the nearest to its rarest neighbour, or else the first."""
        for name, document in self._documents.items() if not is_empty(value) else ():
            if not (spans := document.find_all(value)):
                continue
            span = spans[0]
            if len(spans) > 1 and (found := list(filter(None, map(document.find_all, neighbours)))):
                anchor = min(found, key=len)[0]
                span = min(spans, key=lambda own: (own.item != anchor.item, abs(own.start - anchor.start)))
            return Span(field=name, **span._asdict(), quote=document.quote(span), page=document.page(span))
        return None
