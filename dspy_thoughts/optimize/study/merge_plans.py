"""The points of a study that merge records: each names its models, and has weights that were fitted for them."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.records import source_name, source_names
from dspy_thoughts.records.weights import Weights
from dspy_thoughts.roles.fields import FieldAggregator

MODELS, MAX_DOUBT, DISPUTES = "models", "aggregator.max_doubt", "aggregator.disputes"
LEARNT = "aggregator.weights"


def with_plan(search: SearchModule, point: Mapping[str, Any], weights: Weights | None) -> SearchModule:
    """Return a copy of the search that asks the point's models in turn, and merges their fields."""
    sources, names = point[MODELS], set(source_names(search.models))
    settings = {"samples": len(sources), "lead": None, "threshold": 0}
    settings = {name: value for name, value in settings.items() if name in type(search.settings).model_fields}
    search = search.replace(**settings, models=_models_named(search.models, sources))
    if weights and set(sources) <= names:  # A model's name loses its options once its namesakes are left out.
        weights = weights.model_copy(update={"sources": tuple(source_names(search.models))})
    fallback = search.own_roles().get("aggregator")
    fields = {"max_doubt": point.get(MAX_DOUBT, 0), "disputes": point.get(DISPUTES, "code"), "weights": weights}
    search.aggregator = FieldAggregator(fallback and fallback.layers()[-1], **fields)
    return search


def _models_named(models: Sequence[dspy.BaseLM], names: Sequence[str]) -> list[dspy.BaseLM]:
    """Models with one name take turns. A name that none has is the generator's own model, which answers for all."""
    by_name = {name: cycle([lm for lm in models if source_name(lm, models) == name] or models) for name in names}
    return [next(by_name[name]) for name in names] if models else []
