"""The scales on which an evaluator answers, and how a reply on each becomes a number from 0 to 1."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from statistics import fmean
from typing import Any, Literal

from dspy.lm15 import TokenLogprob

from dspy_thoughts.signatures.derive import Fields, Signature, wanted

Scale = Literal["logprob", "verdict", "rating"]
Rating = Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]

FIELD: dict[Scale, str] = {"logprob": "promising", "verdict": "verdict", "rating": "rating"}
VERDICTS = {"sure": 1.0, "likely": 0.5, "impossible": 0.0}
# Where the Yes or No begins, as the XML, chat, JSON and compact adapters write it.
VERDICT_FIELD = re.compile(
    r'(?:<promising>|## promising ##|"promising"\s*:|^promising:)(?=\W*(?:yes|no)\b)', re.I | re.M
)


def scale_field(scale: Scale) -> Fields:
    fields = {
        "logprob": wanted(Literal["Yes", "No"]),
        "verdict": wanted(Literal["sure", "likely", "impossible"], "how certain success is"),
        "rating": wanted(Rating, "a rating from 0, hopeless, to 10, certain"),
    }
    return {FIELD[scale]: fields[scale]}


@lru_cache(maxsize=256)
def on_scale(signature: Signature, scale: Scale) -> Signature:
    """Return the evaluator's Yes/No signature, tuned instructions included, asking on another scale."""
    [(name, (annotation, field))] = scale_field(scale).items()
    return signature.delete(FIELD["logprob"]).append(name, field, annotation)


def write_value(value: float, scale: Scale) -> dict[str, Any]:
    """Return what an evaluator that knew `value` would reply."""
    replies = {
        "logprob": "Yes" if value >= 0.5 else "No",
        "verdict": min(VERDICTS, key=lambda verdict: abs(VERDICTS[verdict] - value)),
        "rating": round(value * 10),
    }
    return {FIELD[scale]: replies[scale]}


def read_value(reply: Mapping[str, Any]) -> float | None:
    """Return the value in an evaluator's output fields, or None if there is none within range."""
    value = None
    if "value" in reply:
        value = reply["value"]
    elif "verdict" in reply:
        value = VERDICTS.get(reply["verdict"])
    elif isinstance(reply.get("rating"), int | float):
        value = reply["rating"] / 10
    elif "promising" in reply:
        value = {"Yes": 1.0, "No": 0.0}.get(reply["promising"])
    return float(value) if value is not None and 0 <= value <= 1 else None


def yes_probability(tokens: Sequence[TokenLogprob]) -> float | None:
    """P(Yes) / (P(Yes) + P(No)) at the token where the reply gives its verdict."""
    if not (token := _verdict_token(tokens)):
        return None
    listed = {rival.token: math.exp(rival.logprob) for rival in (*token.top, token)}
    # A word that is not listed can have no more than the least likely one that is, nor more than is left over.
    unlisted = min(*listed.values(), max(0.0, 1 - sum(listed.values())))
    yes, no = (sum(p for text, p in listed.items() if word_of(text) == word) or unlisted for word in ("yes", "no"))
    return yes / (yes + no) if yes + no > 0 else None


def opens_with_verdict(text: str) -> bool:
    """Return whether a reply that was cut off had given its verdict. Any other Yes or No in it may be thinking."""
    return bool(re.match(r"\W*(?:(?:promising|verdict|rating)\W*)?(?:yes|no|sure|likely|impossible|\d+)\b", text, re.I))


def uncertainty(tokens: Sequence[TokenLogprob]) -> float:
    """1 - exp(-mean token entropy): 0 for a model that never wavered, and 0.5 for a coin toss at every token."""
    entropies = []
    for token in tokens:
        listed = list({rival.token: math.exp(rival.logprob) for rival in (*token.top, token)}.values())
        entropies.append(-sum(p * math.log(p) for p in (*listed, 1 - sum(listed)) if 0 < p < 1))
    return 1 - math.exp(-fmean(entropies))


def _verdict_token(tokens: Sequence[TokenLogprob]) -> TokenLogprob | None:
    """The first Yes or No in the verdict's field. With no field, the reply's first word, or else its last Yes or No."""
    words = [token for token in tokens if word_of(token.token)]
    ends = accumulate(len(token.token) for token in tokens)
    verdicts = {end: token for token, end in zip(tokens, ends, strict=True) if word_of(token.token) in ("yes", "no")}
    if fields := list(VERDICT_FIELD.finditer("".join(token.token for token in tokens))):
        return next((token for end, token in verdicts.items() if end > fields[-1].end()), None)
    found = list(verdicts.values())
    if not found:
        return None
    return found[0] if found[0] is words[0] else found[-1]


@lru_cache(maxsize=4096)
def word_of(token: str) -> str:
    return re.sub(r"[\W_]", "", token).lower()
