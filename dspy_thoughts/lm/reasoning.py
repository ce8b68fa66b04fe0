"""Ask for a role's reasoning in the form that its model takes.

A role's signature has a text field for written reasoning, which is what gets saved, tuned and calibrated. A model that
reasons natively may refuse such a prompt, so its requests use the field of `dspy.ChainOfThought` instead.
"""

from functools import lru_cache
from typing import Any

import dspy

# The descriptions of the field in the built-in roles. They tell it from a user's own field of that name.
WORKING = "your working, step by step"
REMAINING_WORKING = "the rest of the working, step by step"


def with_native_reasoning(signature: Any, lm: dspy.BaseLM) -> Any:
    """Return the signature to send to the model."""
    if _asks_for_working(signature) and lm.supports_reasoning:
        return _as_chain_of_thought(signature)
    return signature


def with_reasoning_as_text(signature: Any, outputs: dict[str, Any]) -> dict[str, Any]:
    """Return the outputs as the role's signature types them. A provider may keep its reasoning hidden."""
    if _asks_for_working(signature):
        return outputs | {"reasoning": str(outputs.get("reasoning") or "")}
    return outputs


def _asks_for_working(signature: Any) -> bool:
    field = signature.output_fields.get("reasoning")
    return field is not None and field.json_schema_extra["desc"] in (WORKING, REMAINING_WORKING)


@lru_cache(maxsize=256)
def _as_chain_of_thought(signature: Any) -> Any:
    return dspy.ChainOfThought(signature.delete("reasoning")).predict.signature
