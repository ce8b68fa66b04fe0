"""The engine that DSPy picks for a model string. It is private; `tests/modules/test_savings.py` fails if it moves."""

from copy import copy
from typing import Any

import dspy
from dspy.clients import execution
from dspy.lm15 import Request

from dspy_thoughts.lm.models import list_price, server_of
from dspy_thoughts.lm.templated import fields_in, without_fields


def engine_of(lm: dspy.BaseLM, request: Request) -> Any:
    return execution._engine(lm, execution.prepare(lm, without_fields(request), {}), False)[0]


def for_one_attempt(lm: dspy.BaseLM, request: Request) -> dspy.BaseLM:
    """The model without DSPy's retries and, on a server of the user's own, without its search for a price.

    For a name that it does not know, that search goes through the whole price list twice after every reply, which
    takes as much CPU as all the rest of a call. DSPy does not price an engine that it is handed,
    nor hold back from it the fields that only such servers know.
    """
    is_unlisted = isinstance(lm.engine, str) and server_of(lm) and list_price(lm.model) is None
    needs_engine = is_unlisted or (isinstance(lm.engine, str) and fields_in(request))
    if not (needs_engine or lm.num_retries):
        return lm
    other = copy(lm)
    other.num_retries = 0
    if needs_engine:
        other._engine_spec = engine_of(lm, request)
    return other
