"""An aggregator that merges rival records field by field."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from pydantic import NonNegativeFloat

from dspy_thoughts.records.fields import RecordType
from dspy_thoughts.records.merge import Candidate, Check, Merge, merge
from dspy_thoughts.records.weights import Weights
from dspy_thoughts.roles.aggregators import AggregatorWrapper, Run
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


class Rivals(NamedTuple):
    """What has been sampled for one problem, in the order of asking."""

    record_type: RecordType
    candidates: Sequence[Candidate]
    check: Check | None


class FieldAggregator(AggregatorWrapper):
    """Builds one record from several models' or samples', choosing each field's value by itself.

    Untuned, each field is a vote. `ThoughtTuner` fits its `weights`: whom to trust for which field, and when a field is
    better left empty. A merged record that fails its validators or the task's `check` gives way to the best whole one.

    Args:
        fallback: The aggregator for the answers to parts, and for `disputes="prompt"`.
        max_doubt: With weights, sampling stops once fewer fields than this are expected to be wrong.
        disputes: In a graph, `prompt` has the fallback decide the fields on which the candidates differ.

    Example:
        got = GraphOfThoughts("card -> author: str, year: int | None", models=["openai/gpt-6-luna", "openai/gpt-6-sol"])
        print(got(card="Euler, Leonhard. Basel, 1727.").search.fields["year"].votes)
    """

    fitted = ("weights",)
    merges_fields = True

    max_doubt: NonNegativeFloat = 0.0
    disputes: Literal["code", "prompt"] = "code"
    weights: Weights | None = None

    def select(self, run: Run, rivals: Sequence[Thought]) -> list[Thought]:
        by_prompt = run.aggregate(rivals, samples=1, by="merge") if self.disputes == "prompt" else []
        return run.keep_best(by_prompt, 1) or run.aggregate(rivals, by="fields")

    def samples_wanted(self, rivals: Callable[[], Rivals], left: int) -> int | None:
        if not (self.weights and self.max_doubt):
            return None
        return int(left > 0 and not self._is_settled(rivals()))

    def _is_settled(self, rivals: Rivals) -> bool:
        merged = self.merge_fields(rivals)
        return bool(merged and merged.doubt < self.max_doubt and (not rivals.check or rivals.check(merged.record)))

    def merge_fields(self, rivals: Rivals) -> Merge | None:
        """Return the merged record, or None if no source gave one."""
        if all(candidate.record is None for candidate in rivals.candidates):
            return None
        return merge(rivals.candidates, rivals.record_type, self.weights, check=rivals.check)

    def is_calibrated(self, rivals: Rivals) -> bool:
        """Return whether the weights were fitted on these sources, in this order."""
        asked = tuple(candidate.source for candidate in rivals.candidates)
        return bool(self.weights and asked == self.weights.sources[: len(asked)])

    def as_keywords(self) -> Values:
        return super().as_keywords() | {"aggregation": "fields"}
