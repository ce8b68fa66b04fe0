"""Make the deferred calls of a run's winning path, or hand them to the search around it."""

from collections.abc import MutableSequence

from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.tools import ERROR, run_deferred
from dspy_thoughts.search.record import Action
from dspy_thoughts.search.settings import TreeSettings


def settle_deferred(outcome: Outcome, client: ModelClient, pending: MutableSequence[Action] | None) -> Outcome:
    """Make the winning path's deferred calls. An agent may ask twice, so equal calls are one."""
    distinct = {str(action): action for action in outcome.deferred if outcome.outputs}
    actions = list(distinct.values())
    outcome = outcome._replace(deferred=actions)
    if pending is not None:
        pending.extend(actions)
        return outcome
    if not actions:
        return outcome
    client.ledger.keep_room = False
    settings = client.settings if isinstance(client.settings, TreeSettings) else TreeSettings()
    observations = dict(zip(distinct, run_deferred(actions, settings), strict=False))
    for thought in outcome.path:
        if thought.action and thought.deferred and thought.deferred[-1].tool == thought.action.tool:
            thought.observation = observations.get(str(thought.deferred[-1]), thought.observation)
    *_, (last, observation) = observations.items()
    if not observation.startswith(ERROR):
        return outcome
    left = [call for call in distinct if call not in observations]
    not_run = f", so {', '.join(left)} did not run" if left else ""
    return outcome._replace(complaint=f"{last} failed ({observation}){not_run}.")
