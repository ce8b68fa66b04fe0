"""The aggregator of a graph that reads one input in chunks."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import dspy

from dspy_thoughts.documents.merger import Merger
from dspy_thoughts.roles.aggregators import AggregatorWrapper
from dspy_thoughts.search.settings import Probability
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.chunks import output_types
from dspy_thoughts.signatures.derive import Signature

FUNCTION = "a function"
"""Stands for one among the rules that are saved."""


class ChunkAggregator(AggregatorWrapper):
    """Merges the records of an input's chunks, each field by its rule. The `fallback` decides what no rule settles.

    A graph with `split=` puts one around any other aggregator that it is given.

    Args:
        rules: By field, a rule's name or a function of the chunks' values. The graph's keyword is `merge`.
        min_score: If given, the evaluator judges every value, and those that score less are dropped.
        mode: `fields` merges each field by itself. `merge` gives the fallback whole answers, and `rank` gives it the
            best `keep` of them, unless they are long.

    Example:
        got = GraphOfThoughts("log -> errors: int, hosts: list[str]", split="log")
        got.aggregator = ChunkAggregator(rules={"errors": "sum", "hosts": "unique"}, min_score=0.3)
    """

    fitted: ClassVar[tuple[str, ...]] = ("tuned_rules", "unquoted")

    rules: Mapping[str, str] = {}
    min_score: Probability | None = None
    mode: Literal["fields", "merge", "rank"] = "fields"
    tuned_rules: Mapping[str, str] = {}
    """Those that reproduced the gold records. The user's own come first."""
    unquoted: tuple[str, ...] = ()
    """The fields whose values need not stand in the input, such as summaries and counts."""

    def __init__(self, fallback: dspy.Module | None = None, **settings: Any) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}
        super().__init__(fallback, **settings)

    def configure(self, **fields: Any) -> None:
        rules = fields.get("rules", self.rules)
        if not isinstance(rules, Mapping):
            raise ValueError(f'merge takes a rule for each field, as in {{"errors": "sum"}}, not {rules!r}.')
        if lost := [path for path, rule in rules.items() if rule == FUNCTION and path not in self.functions]:
            raise ValueError(
                f"{lost[0]!r} was merged by a function, which no file holds. "
                "Construct the graph with that function in merge=, and load with into=."
            )
        rules = {path: self.functions[path] if rule == FUNCTION else rule for path, rule in rules.items()}
        named = {path: FUNCTION if callable(rule) else rule for path, rule in rules.items()}
        super().configure(**fields | {"rules": named})
        self.functions = {path: rule for path, rule in rules.items() if callable(rule)}

    def bind(self, default: Signature, user: Signature) -> None:
        super().bind(default, user)
        self.merger(user)  # It refuses a rule that does not fit its field.

    def merger(self, user: Signature) -> Merger:
        return Merger(output_types(user), {**self.tuned_rules, **self.own_rules}, set(self.unquoted))

    @property
    def own_rules(self) -> dict[str, str | Callable[..., Any]]:
        """The user's rules, with their functions."""
        return {**self.rules, **self.functions}

    @property
    def is_custom(self) -> bool:
        return bool(self.functions) or super().is_custom

    @property
    def may_block(self) -> bool:
        return bool(self.functions) or super().may_block

    def as_keywords(self) -> Values:
        return super().as_keywords() | {"use_merge": True}
