"""Decide which fields of a row a person should check."""

from collections.abc import Sequence
from typing import NamedTuple

from dspy_thoughts.data.columns import overlap
from dspy_thoughts.records.fields import is_within
from dspy_thoughts.search.tasks import Values


class ReviewRule(NamedTuple):
    """What `max_error` asks for."""

    threshold: float | None
    """The lowest confidence that needs no review. None if there is no such confidence."""
    by_field: bool
    """Whether it applies to each field's confidence, and not to the whole answer's."""

    def doubts(self, confidence: float | None) -> bool:
        return self.threshold is None or confidence is None or confidence < self.threshold


def marked_fields(result: Values, columns: Sequence[str], rule: ReviewRule | None) -> dict[str, list[str]]:
    """Return the marked columns, each with the paths that are in doubt: its own, or those of its items."""
    if result["status"] != "whole" or (rule and not rule.by_field and rule.doubts(result.get("confidence"))):
        return {column: [column] for column in columns}
    field_rule, marked = rule if rule and rule.by_field else None, {}
    for column in columns:
        fields = [field for field in result.get("fields", ()) if overlap(field["path"], column)]
        doubtful = [
            field["path"] if is_within(field["path"], column) else column
            for field in fields
            if field["unsupported"] or (field_rule and field_rule.doubts(field["confidence"]))
        ]
        if doubtful or (field_rule and not fields):  # The bound says nothing of a field that has no confidence.
            marked[column] = list(dict.fromkeys(doubtful)) or [column]
    return marked
