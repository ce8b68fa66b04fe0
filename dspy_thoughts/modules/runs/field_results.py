"""What a search's result says of each field of a record that was merged from chunks."""

from collections.abc import Sequence
from typing import Any

from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.merger import Merged
from dspy_thoughts.documents.rules import Source
from dspy_thoughts.records.fields import leaves, to_plain
from dspy_thoughts.search.record import FieldResult, FieldVote, Span
from dspy_thoughts.search.tasks import Values


def field_results(
    merged: Merged, outputs: Values, document: Document, field: str, is_all_read: bool
) -> dict[str, FieldResult]:
    """Return each single value's votes and evidence. `outputs` are the valid ones, in the user's types."""
    values = {path.name: value for path, value in leaves(merged.values)}
    # A validator may reorder a list, so its items stay as they were merged.
    values |= {path.name: value for path, value in leaves(to_plain(outputs)) if "[" not in path.name}

    def result(name: str, value: Any) -> FieldResult:
        sources = merged.sources.get(name, [])
        voters = merged.rivals[name].sources if name in merged.rivals else sources
        is_doubted = name in merged.unfound or name in undecided or not (sources or is_all_read)
        return FieldResult(
            value=value,
            confidence=(_support(sources, voters) + (not is_doubted)) / 2,
            votes=[FieldVote(source=f"{field}[{own.chunk.start}:{own.chunk.end}]", value=own.value) for own in voters],
            sources=[
                Span(field=field, **span._asdict(), quote=document.quote(span), page=document.page(span))
                for span in dict.fromkeys(own.span for own in sources if own.span)
            ],
            unsupported=name in merged.unfound,
        )

    undecided = merged.open
    return {name: result(name, value) for name, value in values.items() if name}


def _support(sources: Sequence[Source], voters: Sequence[Source]) -> float:
    """Return the evaluator's best score or, with none, the share of chunks that agree, which more of them raise."""
    scores = [source.score for source in sources if source.score is not None]
    if scores:
        return max(scores)
    return len(sources) / (max(len(voters), len(sources)) + 1) if sources else 0.5
