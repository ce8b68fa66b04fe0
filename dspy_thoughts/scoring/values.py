"""Ask an evaluator on a scale, and read a number from 0 to 1 in its reply."""

from functools import partial
from typing import Any

from dspy_thoughts.runtime.asks import Call, Reply
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.scales import (
    FIELD,
    Scale,
    on_scale,
    opens_with_verdict,
    read_value,
    write_value,
    yes_probability,
)


def ask_on_scale(scale: Scale, call: Call, signature: Any, demos: list[Any], inputs: Values) -> list[Values]:
    """Ask a Yes/No predictor on another scale. Its Yes or No is filled in too, for a module that reads it."""
    if FIELD["logprob"] not in signature.output_fields:
        return call(signature, demos, inputs)
    values = [(demo, read_value(demo)) for demo in demos]
    rescaled = [{**demo, **write_value(value, scale)} for demo, value in values if value is not None]
    completions = call(on_scale(signature, scale), rescaled, inputs)
    return [outputs | write_value(read_value(outputs) or 0, "logprob") for outputs in completions]


ASK_ON_SCALE = {"verdict": partial(ask_on_scale, "verdict"), "rating": partial(ask_on_scale, "rating")}


def value_in(reply: Reply) -> float | None:
    if reply.fault == "refused" or (reply.fault == "cut_off" and not opens_with_verdict(reply.text)):
        return None
    # A module's own `value` takes precedence over log-probabilities.
    found = None if "value" in reply.outputs else yes_probability(reply.logprobs)
    return read_value(reply.outputs) if found is None else found
