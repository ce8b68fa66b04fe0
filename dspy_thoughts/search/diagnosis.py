"""Why an answer was wrong. It is made after a search, from the gold answer, and the search's page can show it."""

from typing import Any, Literal

from pydantic import BaseModel

from dspy_thoughts.search.record import FieldVote, Span

FieldCause = Literal["no candidate had it", "a candidate had it and lost", "not in the gold record"]
NO_CANDIDATE: FieldCause = "no candidate had it"
LOST: FieldCause = "a candidate had it and lost"
NOT_IN_GOLD: FieldCause = "not in the gold record"


class WrongField(BaseModel):
    """One field of a record that differs from its gold value."""

    path: str
    """In the gold record or, for a list item that the gold record lacks, in the answer."""
    gold: Any
    answer: Any
    cause: FieldCause
    """The last is for a value that a chunk should have left empty. Other chunks' silence is no vote against it."""
    had_it: list[str] = []
    """The models, chunks or thoughts that gave the gold value."""
    votes: list[FieldVote] = []
    """What each candidate said."""
    gold_span: Span | None = None
    answer_span: Span | None = None
    """Where each value stands in the input, if it does."""


class Diagnosis(BaseModel):
    gold: dict[str, Any]
    score: float
    cause: str
    fields: list[WrongField] = []
    """For a record."""
    notes: list[str] = []
    """Anything else that bears on it: a partial answer, a near miss, or the metric's feedback."""
