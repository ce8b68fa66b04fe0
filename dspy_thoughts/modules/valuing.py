"""Ask an evaluator about candidates one by one, and read a number from 0 to 1 for each."""

import logging
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import dspy

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.models import server_of
from dspy_thoughts.modules.door import NOT_SENT, REFUSED, Ask, Door, Reply
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.scales import FIELD, Scale, on_scale, read_value, write_value, yes_probability

logger = logging.getLogger(__name__)

LOGPROBS = {"logprobs": True, "top_logprobs": 5}

# Learnt by asking, once a process: what providers declare about log-probabilities is unreliable.
_gives_logprobs: dict[tuple[str, str | None], bool] = {}


class Valuation(NamedTuple):
    value: float | None
    """None if the budget left the candidate unasked, and 0 if no reply could be read."""
    replies: list[Reply]


def model_of(role: dspy.Module, default: dspy.BaseLM | None) -> dspy.BaseLM | None:
    """The model that serves a role, or None if the role is all code."""
    return next((predictor.lm or default for predictor in role.predictors()), None)


def value(door: Door, evaluator: dspy.Module, questions: Sequence[Values]) -> list[Valuation]:
    if not questions:
        return []
    scale, known = _choose_scale(door, evaluator, questions[0])
    # Log-probabilities are the whole distribution already, so one sample is enough.
    samples = 1 if scale == "logprob" else door.settings.value_samples
    module = _asking_on(evaluator, scale)
    config = LOGPROBS if scale == "logprob" else {}
    asks = [Ask("evaluator", module, inputs, sample, config) for inputs in questions for sample in range(samples)]
    replies = known + door.ask(asks[len(known) :])
    return [_read(door, replies[start : start + samples]) for start in range(0, len(replies), samples)]


def _choose_scale(door: Door, evaluator: dspy.Module, question: Values) -> tuple[Scale, list[Reply]]:
    """The scale to ask on and, if finding that out already valued the first question, its reply."""
    if door.settings.scoring != "auto":
        return door.settings.scoring, []
    lm = model_of(evaluator, door.lm)
    if lm is None or is_local(lm):
        return "logprob", []
    key = lm.model, server_of(lm)
    if key in _gives_logprobs:
        return "logprob" if _gives_logprobs[key] else "verdict", []
    [reply] = door.ask([Ask("evaluator", evaluator, question, config=LOGPROBS, tentative=True)])
    if reply.logprobs:
        _gives_logprobs[key] = True
    elif reply.fault in (None, REFUSED, "unparseable"):
        _gives_logprobs[key] = False
        logger.warning(
            "%s gives no log-probabilities, so values come from sure/likely/impossible verdicts. "
            "Set scoring=verdict to save the call that finds this out.",
            lm.model,
        )
        return "verdict", []
    return "logprob", [reply]


def _asking_on(evaluator: dspy.Module, scale: Scale) -> Any:
    """The evaluator with its question and demos put on `scale`. A user's own module is asked as it is."""
    if scale == "logprob" or type(evaluator) is not dspy.Predict or FIELD["logprob"] not in evaluator.signature.fields:
        return evaluator
    known = [(demo, read_value(demo)) for demo in evaluator.demos]
    demos = [{**demo, **write_value(value, scale)} for demo, value in known if value is not None]
    return partial(evaluator, signature=on_scale(evaluator.signature, scale), demos=demos)


def _read(door: Door, replies: list[Reply]) -> Valuation:
    values = []
    for reply in replies:
        # A module that computes its own `value` is taken at its word.
        found = None if "value" in reply.outputs else yes_probability(reply.logprobs)
        found = read_value(reply.outputs) if found is None else found
        if found is not None:
            values.append(found)
        elif not reply.fault:
            door.bad_replies["unparseable"] += 1
    unasked = all(reply.fault == NOT_SENT for reply in replies)
    return Valuation(fmean(values) if values else None if unasked else 0.0, replies)
