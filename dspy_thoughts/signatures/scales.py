"""The scales on which an evaluator answers, and how a reply on each becomes a number from 0 to 1."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any, Literal

from dspy.lm15 import TokenLogprob

from dspy_thoughts.signatures.derive import Fields, Signature, wanted

Scale = Literal["logprob", "verdict", "rating"]
Rating = Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]

FIELD: dict[Scale, str] = {"logprob": "promising", "verdict": "verdict", "rating": "rating"}
VERDICTS = {"sure": 1.0, "likely": 0.5, "impossible": 0.0}


def scale_field(scale: Scale) -> Fields:
    fields = {
        "logprob": wanted(Literal["Yes", "No"]),
        "verdict": wanted(Literal["sure", "likely", "impossible"], "how certain success is"),
        "rating": wanted(Rating, "a rating from 0, hopeless, to 10, certain"),
    }
    return {FIELD[scale]: fields[scale]}


@lru_cache(maxsize=256)
def on_scale(signature: Signature, scale: Scale) -> Signature:
    """The evaluator's Yes/No signature, tuned instructions included, asking on another scale."""
    [(name, (annotation, field))] = scale_field(scale).items()
    return signature.delete(FIELD["logprob"]).append(name, field, annotation)


def write_value(value: float, scale: Scale) -> dict[str, Any]:
    """What an evaluator that knew `value` would reply."""
    replies = {
        "logprob": "Yes" if value >= 0.5 else "No",
        "verdict": min(VERDICTS, key=lambda verdict: abs(VERDICTS[verdict] - value)),
        "rating": round(value * 10),
    }
    return {FIELD[scale]: replies[scale]}


def read_value(reply: Mapping[str, Any]) -> float | None:
    """The value in an evaluator's output fields, or None if there is none within range."""
    value = None
    if "value" in reply:
        value = reply["value"]
    elif "promising" in reply:
        value = {"Yes": 1.0, "No": 0.0}.get(reply["promising"])
    elif "verdict" in reply:
        value = VERDICTS.get(reply["verdict"])
    elif isinstance(reply.get("rating"), int | float):
        value = reply["rating"] / 10
    return float(value) if value is not None and 0 <= value <= 1 else None


def yes_probability(tokens: Sequence[TokenLogprob]) -> float | None:
    """P(Yes) / (P(Yes) + P(No)) where the reply gives its verdict: at its start, or else at its last Yes or No."""
    verdicts = [token for token in tokens if _word(token.token) in ("yes", "no")]
    if not verdicts:
        return None
    token = verdicts[0] if verdicts[0] is tokens[0] else verdicts[-1]
    listed = {rival.token: math.exp(rival.logprob) for rival in (*token.top, token)}
    # A word that is not listed can have no more than the least likely one that is, nor more than is left over.
    unlisted = min(*listed.values(), max(0.0, 1 - sum(listed.values())))
    yes, no = (sum(p for text, p in listed.items() if _word(text) == word) or unlisted for word in ("yes", "no"))
    return yes / (yes + no) if yes + no > 0 else None


def uncertainty(tokens: Sequence[TokenLogprob]) -> float:
    """1 - exp(-mean token entropy): 0 for a model that never wavered, and 0.5 for a coin toss at every token."""
    entropies = []
    for token in tokens:
        listed = list({rival.token: math.exp(rival.logprob) for rival in (*token.top, token)}.values())
        entropies.append(-sum(p * math.log(p) for p in (*listed, 1 - sum(listed)) if 0 < p < 1))
    return 1 - math.exp(-fmean(entropies))


def _word(token: str) -> str:
    return re.sub(r"[\W_]", "", token).lower()
