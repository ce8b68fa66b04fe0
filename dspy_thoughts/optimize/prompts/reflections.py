"""Reject the incomplete replies of prompt writers, and collect the failures that GEPA only logs."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import dspy
from dspy.lm15 import Request, Response

from dspy_thoughts.lm.failures import finish_of
from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.binding import CALL
from dspy_thoughts.runtime.sending import Sender
from dspy_thoughts.search.tasks import Values

GEPA_LOGGER = "dspy.teleprompt.gepa.gepa"
FAILURE = re.compile(r"Per-task reflection failed: (.*)|Iteration \d+: Exception [\w ]+: (.*)", re.DOTALL)
DETAILS = ("Traceback (most recent call last)", "Batched reflection failed")
PROPOSAL = re.compile(r"Iteration \d+: Proposed new text")

INCOMPLETE = {"length": "The reply was cut off at the token limit.", "content_filter": "The model refused to reply."}


class IncompleteReply(Exception):
    """A prompt writer's reply was cut off or refused. DSPy's adapters would parse it as half an instruction."""


class _StrictSender(Sender):
    async def send(self, lm: dspy.BaseLM, request: Request, options: Values) -> Response:
        response = await super().send(lm, request, options)
        if cause := INCOMPLETE.get(finish_of(response)):
            raise IncompleteReply(cause)
        return response


def reject_incomplete_replies() -> None:
    """Make the open client raise `IncompleteReply`. Roles have clients of their own, and are not affected."""
    call = dspy.settings.get(CALL)
    call.sender = _StrictSender(**vars(call.sender))


@contextmanager
def failed_reflections(faults: list[str]) -> Iterator[None]:
    """Add one sentence to `faults` if any reflection in the block fails, and keep the tracebacks out of the log."""
    logger = logging.getLogger(GEPA_LOGGER)
    own_level, shown_from = logger.level, logger.getEffectiveLevel()
    causes: list[str] = []
    proposals = 0

    def collect(record: logging.LogRecord) -> bool:
        nonlocal proposals
        message = record.getMessage()
        proposals += bool(PROPOSAL.match(message))
        if failure := FAILURE.match(message):
            causes.append(failure[1] or failure[2] or "no cause is given")
            return False
        return record.levelno >= shown_from and not message.startswith(DETAILS)

    logger.setLevel(logging.INFO)
    logger.addFilter(collect)
    try:
        yield
    finally:
        logger.removeFilter(collect)
        logger.setLevel(own_level)
        if causes:
            cause = scrubbed(" ".join(causes[0].split()))[:300]
            faults.append(f"{len(causes)} of GEPA's {len(causes) + proposals} reflections failed. The first: {cause}")
