"""What a run found, and the record of it that a prediction carries."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from dspy_thoughts.runtime.asks import Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.record import Search, StopReason, Thought, ThoughtGraph, Vote
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.selection.votes import Group


class Outcome(NamedTuple):
    outputs: Values
    """Empty if there is nothing to give."""
    path: list[Thought]
    reasoning: str
    solved: bool
    by_code: set[str]
    trace: list[Any]
    """The calls that made the path."""
    complaint: str | None = None
    votes: Sequence[Group] = ()
    note: str | None = None
    limit: StopReason | None = None
    """The setting that cut the path short."""
    reply: Reply | None = None
    """The one that gave the outputs, where they are a single reply's."""


def search_record(
    inputs: Values, graph: ThoughtGraph, client: ModelClient, outcome: Outcome, confidence: float | None
) -> Search:
    ledger = client.ledger
    ending: StopReason = outcome.limit or ("completed" if outcome.outputs else "no_answer")
    return Search(
        inputs=inputs,
        outputs=outcome.outputs,
        graph=graph,
        path=[thought.id for thought in outcome.path],
        stop_reason="solved" if outcome.solved else ledger.cap or ending,
        complaint=outcome.complaint,
        answered=bool(outcome.outputs),
        votes=[
            Vote(outputs=answers[0].outputs, votes=votes, thoughts=[answer.id for answer in answers])
            for answers, votes in outcome.votes
        ],
        confidence=confidence,
        note=outcome.note,
        calls=ledger.counted.calls,
        tokens=ledger.counted.tokens,
        cost=ledger.counted.dollars if ledger.priced else None,
        sent_calls=ledger.sent.calls,
        sent_tokens=ledger.sent.tokens,
        retries=ledger.retries,
        cached_tokens=ledger.cached_tokens,
        reply_tokens=ledger.reply_tokens,
        thinking_tokens=ledger.thinking_tokens,
        seconds=time.monotonic() - ledger.started,
        calls_by_role=dict(sorted((+ledger.calls_by_role).items())),
        calls_by_model=dict(sorted((+ledger.calls_by_model).items())),
        bad_replies=dict(sorted(client.bad_replies.items())),
        by_code=sorted(outcome.by_code),
    )
