"""Where the calls of deferred tools go until it is known whether they are to run."""

from collections import deque
from collections.abc import MutableSequence
from contextlib import AbstractContextManager
from typing import Any

import dspy

from dspy_thoughts.lm.dspy_internals import is_compiling
from dspy_thoughts.search.record import Action

# A DSPy setting. It is None outside any search, tuning or evaluation, where a call runs at once.
PENDING = "thoughts_pending_calls"


def pending_calls() -> MutableSequence[Action] | None:
    pending = dspy.settings.get(PENDING)
    return deque(maxlen=0) if pending is None and is_compiling() else pending


def collecting(pending: MutableSequence[Action] | None) -> AbstractContextManager[Any]:
    return dspy.context(**{PENDING: pending})


def dry_run() -> AbstractContextManager[Any]:
    """Drop every deferred call that is made in the block."""
    return collecting(deque(maxlen=0))
