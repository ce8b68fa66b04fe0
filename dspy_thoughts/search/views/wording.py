"""What every view of a search says: of its answer, of each thought, and of a value."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from dspy_thoughts.search.record import FieldResult, FieldVote, SearchRecord, Span, Thought

PATH, FURTHEST = "winning path", "furthest path"
NOT_JUDGED, HOLDS_NOTHING = "not judged", "this part holds nothing"
MAX_SOURCES = 8
# A view points out the fields below this chance of being right or, if uncalibrated, below this rank, as two votes of
# three are. A batch's marks come from `max_error` instead.
DOUBTFUL_CHANCE, DOUBTFUL_RANK = 0.9, 0.7
UNSUPPORTED = "not found in the input"
STATUSES = {"open": "kept", "solved": "kept", "merged": "duplicate", "bad_reply": "bad reply"}
CAPS = {"max_calls": "calls", "max_tokens": "tokens", "max_dollars": "dollars", "max_seconds": "time"}


def status_reason(search: SearchRecord) -> str | None:
    if search.status == "missing":
        return f"There is no answer: {_why_none(search)}."
    if search.status == "partial":
        return f"{_sentences(_stopped_early(search))} {search.complaint or ''}".strip()
    return None


def conclusion(search: SearchRecord) -> str:
    if search.status == "missing":
        return f"There is no answer: {_why_none(search)}."
    is_split = any(thought.span for thought in search.graph.thoughts)
    return _sentences(
        _stopped_early(search),
        _sources(search) if is_split else _why_chosen(search),
        search.note or ("the answerer wrote the answer from that path" if "answerer" in search.calls_by_role else None),
        search.complaint and f"this still stands against it: {search.complaint}",
    )


def _sentences(*texts: str | None) -> str:
    return " ".join(f"{text[0].upper()}{text[1:].rstrip('.')}." for text in texts if text)


def _stopped_early(search: SearchRecord) -> str | None:
    cap = CAPS.get(search.stop_reason)
    return cap and f"the cap on {cap} stopped the search, so this is the best so far"


def _why_none(search: SearchRecord) -> str:
    if cap := CAPS.get(search.stop_reason):
        return f"the cap on {cap} stopped the search first"
    if search.note:
        return search.note.rstrip(".")
    if search.stop_reason == "max_expansions":
        return "the limit of max_expansions stopped the search first"
    if "too_long" in search.bad_replies and len(search.bad_replies) == 1:
        return "the prompt does not fit the model's context"
    refusals = [thought.reply for thought in search.graph.thoughts if thought.reason == "refused" and thought.reply]
    if refusals and search.bad_replies.keys() == {"refused"}:
        return f"the provider refused: {refusals[0].rstrip('.')}"
    if any(thought.reason == HOLDS_NOTHING for thought in search.graph.thoughts):
        return "no part that was read holds one"
    statuses = {thought.status for thought in search.graph.thoughts if not thought.span and thought.id}
    if statuses and statuses <= {"illegal", "bad_reply"}:
        return "no step was legal" if "illegal" in statuses else "no reply could be read"
    if "answerer" in search.calls_by_role:
        return "the answerer's reply could not be read"
    return "the search ended without finding a solution"


def _sources(search: SearchRecord) -> str:
    names = list(dict.fromkeys(map(str, search.sources)))
    others = f" and {len(names) - MAX_SOURCES} more parts" if len(names) > MAX_SOURCES else ""
    return f"it comes from {', '.join(names[:MAX_SOURCES])}{others}" if names else "no part holds anything for it"


def _why_chosen(search: SearchRecord) -> str | None:
    if search.stop_reason == "solved":
        return "the task's own check confirmed it"
    if sources := max((len(field.votes) for field in search.fields.values()), default=0):
        return f"it was merged field by field from {sources} records" if sources > 1 else "one record was enough"
    if search.votes:
        first, *others = (vote.votes for vote in search.votes)
        voted, how = "its path" if "answerer" in search.calls_by_role else "it", "tied" if first in others else "won"
        return f"{voted} {how} the vote, with {first:.3g} of {first + sum(others):.3g}"
    verdicts = {score_text(thought) for thought in search.graph.thoughts} - {None}
    if verdicts == {NOT_JUDGED}:
        return "no verdict of the evaluator could be read, so its path is just the first"
    path = set(search.path)
    has_rival = any(
        thought.id not in path and thought.status in ("open", "pruned") for thought in search.graph.thoughts
    )
    if has_rival and not verdicts:
        return "nothing was judged, so its path is just the first"
    return "its path ranked highest of those that were tried" if has_rival else "no rival was tried"


def statuses(search: SearchRecord) -> list[str]:
    """Return one for each thought. A draft that was replaced by its refinement is still part of the path."""
    path, on_path = set(search.path), PATH if search.answered else FURTHEST
    return [on_path if t.id in path else STATUSES.get(t.status, t.status) for t in search.graph.thoughts]


def score_text(thought: Thought) -> str | None:
    if thought.unjudged is not None:
        return NOT_JUDGED
    return None if thought.score is None else f"{thought.score:.2f}"


def is_doubtful(field: FieldResult) -> bool:
    least = DOUBTFUL_CHANCE if field.calibrated else DOUBTFUL_RANK
    return field.unsupported or (field.confidence is not None and field.confidence < least)


def confidence_text(field: FieldResult) -> str | None:
    if field.confidence is None:
        return None
    return f"{field.confidence:.2f}{'' if field.calibrated else ', uncalibrated'}"


def sources_by_value(votes: Sequence[FieldVote], most: int) -> dict[str, list[str]]:
    """Group the votes on a field: each value's text, with the models or chunks that gave it. The commonest is first."""
    groups = defaultdict(list)
    for vote in votes:
        groups[value_text(vote.value, most)].append(vote.source)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def place_text(span: Span) -> str:
    item = span.field if span.item is None else f"{span.field}[{span.item}]"
    return f"{item}[{span.start}:{span.end}]" if span.page is None else f"{item}, page {span.page}"


def value_text(value: Any, most: int) -> str:
    plain = to_jsonable_python(_without_attachments(value), fallback=str, bytes_mode="base64")
    return shortened(
        plain if isinstance(plain, str) else "None" if value is None else json.dumps(plain, ensure_ascii=False), most
    )


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _without_attachments(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_without_attachments, value))
    return f"<{type(value).__name__}>" if is_attachment(value) else value


def is_attachment(value: Any) -> bool:
    return type(value).__name__ in ("Image", "Audio", "File")
