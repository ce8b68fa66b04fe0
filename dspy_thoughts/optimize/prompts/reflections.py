"""Collect the failures of GEPA's reflections. It only logs them, each with a traceback, and goes on."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from dspy_thoughts.lm.secrets import scrubbed

GEPA_LOGGER = "dspy.teleprompt.gepa.gepa"
FAILURE = re.compile(r"Per-task reflection failed: (.*)|Iteration \d+: Exception [\w ]+: (.*)", re.DOTALL)
DETAILS = ("Traceback (most recent call last)", "Batched reflection failed")
PROPOSAL = re.compile(r"Iteration \d+: Proposed new text")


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
