"""The points of a study that merge records: each names its models, and has weights that were fitted for them."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.records.weights import Weights
from dspy_thoughts.roles.fields import FieldAggregator

MODELS, MAX_DOUBT, DISPUTES = "models", "aggregator.max_doubt", "aggregator.disputes"
LEARNT = "aggregator.weights"


def with_plan(search: SearchModule, point: Mapping[str, Any], weights: Weights | None) -> SearchModule:
    """Return a copy of the search that asks the point's models in turn, and merges their fields."""
    sources = point[MODELS]
    settings = {"samples": len(sources), "lead": None, "threshold": 0}
    settings = {name: value for name, value in settings.items() if name in type(search.settings).model_fields}
    search = search.replace(**settings, models=_models_named(search.models, sources))
    fallback = search.own_roles().get("aggregator")
    fields = {"max_doubt": point.get(MAX_DOUBT, 0), "disputes": point.get(DISPUTES, "code"), "weights": weights}
    search.aggregator = FieldAggregator(fallback and fallback.layers()[-1], **fields)
    return search


def _models_named(models: Sequence[dspy.BaseLM], names: Sequence[str]) -> list[dspy.BaseLM]:
    """Models that share a name, such as one at two temperatures, take their turns in the search's order."""
    by_name = {name: cycle([lm for lm in models if lm.model == name]) for name in names}
    return [next(by_name[name]) for name in names] if models else []
