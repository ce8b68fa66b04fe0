"""What a run found, and the prediction that is made of it."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import dspy

from dspy_thoughts.modules.context import SearchContext
from dspy_thoughts.runtime.asks import Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import vote_fingerprint
from dspy_thoughts.search.record import Action, FieldResult, StopReason, Thought, ThoughtGraph, Vote
from dspy_thoughts.search.result import Search
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.selection.votes import Group, agreement


class Outcome(NamedTuple):
    outputs: Values = {}  # noqa: RUF012
    """Empty if there is nothing to give."""
    path: Sequence[Thought] = ()
    reasoning: str = ""
    solved: bool = False
    by_code: Collection[str] = ()
    trace: Sequence[Any] = ()
    """The calls that made the path."""
    complaint: str | None = None
    votes: Sequence[Group] = ()
    note: str | None = None
    limit: StopReason | None = None
    """The setting that cut the path short."""
    reply: Reply | None = None
    """The one that gave the outputs, where they are a single reply's."""
    deferred: Sequence[Action] = ()
    """The calls of deferred tools that go with the answer."""
    fields: Mapping[str, FieldResult] = {}
    confidence: float | None = None
    """Where the search has a measure of its own, in the place of the votes or scores."""


def prediction_of(
    program: SearchContext, inputs: Values, graph: ThoughtGraph, client: ModelClient, outcome: Outcome
) -> dspy.Prediction:
    outputs = {name: outcome.outputs.get(name) for name in program.signature.output_fields}
    others = outcome.reply.outputs if program.searches_a_module and outcome.reply else {}
    if isinstance(inner := others.get("search"), Search) and not outcome.solved:
        outcome = outcome._replace(complaint=outcome.complaint or inner.complaint)
    search = _record(inputs, graph, client, outcome, *_confidence(program, outcome, client.lm))
    return dspy.Prediction(**{**others, "reasoning": outcome.reasoning, **outputs, "search": search})


def _confidence(program: SearchContext, outcome: Outcome, lm: dspy.BaseLM | None) -> tuple[float | None, bool]:
    """Return the confidence, and whether it is a probability."""
    if outcome.solved:
        return 1.0, True
    values = [thought.score for thought in outcome.path if thought.score is not None and thought.unjudged is None]
    raw = agreement(outcome.votes) if outcome.votes else next(reversed(values), None)
    raw, calibration = raw if outcome.confidence is None else outcome.confidence, program.tuning.confidence
    if not outcome.outputs or raw is None:
        return None, False
    if calibration and calibration.fingerprint == vote_fingerprint(program, lm):
        return calibration.probability(raw, 0), True
    return raw, False


def _record(
    inputs: Values,
    graph: ThoughtGraph,
    client: ModelClient,
    outcome: Outcome,
    confidence: float | None,
    calibrated: bool,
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
        fields=dict(outcome.fields),
        confidence=confidence,
        calibrated=calibrated,
        actions=[Action(tool=action.tool, arguments=action.arguments) for action in outcome.deferred],
        note=outcome.note,
        calls=ledger.counted.calls,
        tokens=ledger.counted.tokens,
        cost=ledger.counted.dollars if ledger.priced else None,
        sent_calls=ledger.sent.calls,
        sent_tokens=ledger.sent.tokens,
        retries=ledger.retries,
        cached_tokens=ledger.cached_tokens,
        cache_write_tokens=ledger.cache_write_tokens,
        reply_tokens=ledger.reply_tokens,
        thinking_tokens=ledger.thinking_tokens,
        seconds=time.monotonic() - ledger.started,
        calls_by_role=dict(sorted((+ledger.calls_by_role).items())),
        calls_by_model=dict(sorted((+ledger.calls_by_model).items())),
        bad_replies=dict(sorted(client.bad_replies.items())),
        by_code=sorted(outcome.by_code),
    )
