"""Ratings by a judge model, for metrics that code cannot compute. A search never sees them."""

import warnings

import dspy
from dspy.utils.exceptions import AdapterParseError

from dspy_thoughts.signatures.derive import given, wanted
from dspy_thoughts.signatures.scales import Rating


def rate(instruction: str, **texts: str) -> float:
    """Ask the judge to rate the texts from 0 to 1, in one call."""
    fields = {name: given(str, name) for name in texts} | {"rating": wanted(Rating, "a rating from 0 to 10")}
    try:
        return dspy.Predict(dspy.Signature(fields, instruction))(**texts).rating / 10
    except AdapterParseError:
        warnings.warn("The judge gave a reply with no rating, which counts as 0. Try another judge.", stacklevel=1)
        return 0.0
