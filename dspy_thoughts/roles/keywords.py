"""Build the roles that a search's keywords describe, keeping what is tuned or custom in the present ones."""

from typing import Any

from dspy_thoughts.roles.aggregators import Aggregator, CodeAggregator, PromptAggregator, VoteAggregator
from dspy_thoughts.roles.base import Role
from dspy_thoughts.roles.evaluators.base import BaseEvaluator
from dspy_thoughts.roles.evaluators.batched import BatchedEvaluator
from dspy_thoughts.roles.evaluators.cascade import Cascade
from dspy_thoughts.roles.evaluators.evaluator import Evaluator
from dspy_thoughts.roles.evaluators.prompt import PromptEvaluator
from dspy_thoughts.roles.evaluators.vote import VoteEvaluator
from dspy_thoughts.roles.fields import FieldAggregator
from dspy_thoughts.search.settings import Axes
from dspy_thoughts.search.tasks import Values

PROMPTED = PromptEvaluator, BatchedEvaluator, VoteEvaluator


def build_evaluator(keywords: Values, current: Any = None) -> BaseEvaluator:
    is_vote, is_random = keywords.get("evaluation") == "vote", keywords["scoring"] == "random"
    if isinstance(current, Cascade):
        current.module = build_evaluator(keywords, current.strong)
        return current.strong if is_vote or is_random else _configured(current, keywords)
    if current is None or (is_random and not isinstance(current, Evaluator)):
        current = PromptEvaluator()
    kind = VoteEvaluator if is_vote else BatchedEvaluator if keywords["value_batch"] > 1 else PromptEvaluator
    if type(current) in PROMPTED and type(current) is not kind:
        other = kind(**{name: value for name, value in current.fields.items() if name in kind.schema.model_fields})
        other.adopt(current)
        current = other
    if kind is not PromptEvaluator and not isinstance(current, kind):
        keyword = "evaluation" if is_vote else "value_batch"
        raise ValueError(f"The setting {keyword!r} does not apply to the evaluator {type(current).__name__}.")
    return _configured(current, keywords)


def build_aggregator(keywords: Values, task_can_merge: bool, current: Any = None) -> Aggregator:
    tuned = current.fields if isinstance(current, FieldAggregator) else {}
    while isinstance(current, VoteAggregator | CodeAggregator | FieldAggregator):
        current = current.module
    aggregator = current or PromptAggregator()
    if keywords.get("use_merge") and task_can_merge:
        aggregator = CodeAggregator(aggregator)
    if keywords.get("aggregation") == "fields":
        aggregator = FieldAggregator(aggregator, **tuned)
    elif keywords.get("aggregation", "merge") != "merge":
        aggregator = VoteAggregator(aggregator, method=keywords["aggregation"])
    return aggregator


def _configured(role: Any, keywords: Values) -> Any:
    role.configure(**{name: keywords[keyword] for name, keyword in role.keywords.items()})
    return role


def tuning_axes(slot: str, role: Role) -> Axes:
    """Return the tuning space of a role and of those that it wraps, by the names that a search gives the settings."""
    spaces = [(own, own.tuning_space()) for own in reversed(role.layers())]
    return {own.keywords.get(name, f"{slot}.{name}"): space[name] for own, space in spaces for name in space}
