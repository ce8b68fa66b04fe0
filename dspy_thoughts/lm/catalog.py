"""What DSPy knows about a hosted model: its provider, the parameters that it takes, and its prices."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import dspy
from dspy.lm15 import Request, Response

from dspy_thoughts.lm.dspy_internals import estimate_cost, model_info, route_of


@cache
def listed_facts(model: str) -> Mapping[str, Any]:
    """Return the model's entry in DSPy's list, which is empty for an unknown model."""
    return model_info(*route_of(model))


def listed_cost(request: Request, response: Response) -> float | None:
    """Return DSPy's price for a reply, with its tiers and its reads and writes of the prompt cache."""
    provider, name = route_of(request.model)
    cost, _ = estimate_cost(response, provider=provider, requested_model=name, request=request)
    if cost is None and response.model != name:  # The reply may name a snapshot that the list has no price for.
        return listed_cost(request, replace(response, model=name))
    return cost


def reasons_natively(lm: dspy.BaseLM) -> bool:
    return isinstance(lm.engine, str) and lm.supports_reasoning


def takes_temperature(lm: dspy.BaseLM) -> bool:
    if not isinstance(lm.engine, str):
        return True
    if "max_completion_tokens" in lm.kwargs and "max_tokens" not in lm.kwargs:  # DSPy's mark on gpt-5 and the o-series
        return False
    return listed_facts(lm.model).get("supports_sampling_params", True) and not _is_openai_reasoner(lm)


def takes_logprobs(lm: dspy.BaseLM, effort: str | None) -> bool:
    """Return False if the model is known to refuse or ignore them at this reasoning effort."""
    if not isinstance(lm.engine, str) or not (facts := listed_facts(lm.model)):
        return True
    if _is_openai_reasoner(lm):
        return (effort or facts.get("default_reasoning_effort")) in ("none", "off")
    return facts.get("supports_logprobs", True) and "logprobs" in lm.supported_params


def _is_openai_reasoner(lm: dspy.BaseLM) -> bool:
    """The list does not say that these refuse sampling parameters, and DSPy's own mark stops at gpt-5."""
    facts = listed_facts(lm.model)
    return facts.get("litellm_provider") in ("openai", "azure") and bool(facts.get("supports_reasoning"))
