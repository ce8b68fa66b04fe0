"""Make the deferred calls of a run's winning path, or hand them to the search around it."""

from collections.abc import MutableSequence, Sequence

from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.tools import failure_message, run_deferred
from dspy_thoughts.search.record import Action
from dspy_thoughts.selection.votes import Group


def settle_deferred(outcome: Outcome, client: ModelClient, pending: MutableSequence[Action] | None) -> Outcome:
    """Make the winning path's deferred calls, skipping duplicates. With `pending`, add them to that instead."""
    actions = list({str(action): action for action in outcome.deferred if outcome.outputs}.values())
    if actions and outcome.votes and not outcome.solved and (complaint := _without_majority(outcome.votes)):
        return _with_complaint(outcome._replace(deferred=[]), complaint)
    outcome = outcome._replace(deferred=actions)
    if pending is not None:
        pending.extend(actions)
        return outcome
    client.ledger.keep_room = False
    for position, action in enumerate(actions):
        attempt = run_deferred(action, client.settings)
        for thought in outcome.path:
            if thought.action and thought.action.tool == action.tool and action in thought.deferred[-1:]:
                thought.observation = attempt.observation
        if attempt.failed:
            return _with_complaint(outcome, failure_message(action, attempt, actions[position + 1 :]))
    return outcome


def _without_majority(votes: Sequence[Group]) -> str | None:
    """Return a complaint unless more than half of the votes went to answers that make the winner's calls."""
    calls = [{str(action) for action in group.answers[0].deferred} for group in votes]
    agreeing = sum(group.votes for group, own in zip(votes, calls, strict=True) if own == calls[0])
    total = sum(group.votes for group in votes)
    if 2 * agreeing > total:
        return None
    wanted = ", ".join(sorted(calls[0]))
    return f"No deferred call was made, since {wanted} had no majority: {agreeing:.3g} of {total:.3g} votes."


def _with_complaint(outcome: Outcome, complaint: str) -> Outcome:
    return outcome._replace(complaint=f"{outcome.complaint or ''} {complaint}".strip())
