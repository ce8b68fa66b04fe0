"""One run of any search, from its inputs to its prediction."""

from collections.abc import Mapping
from typing import Protocol

import dspy

from dspy_thoughts.modules.context import SearchContext
from dspy_thoughts.modules.field_split import InputTooLong, too_long_message
from dspy_thoughts.modules.runs.deferred import settle_deferred
from dspy_thoughts.modules.runs.outcome import Outcome, prediction_of
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.deferral import dry_run, pending_calls
from dspy_thoughts.runtime.tools import as_tools, check_tools_of
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.watching import announcer


class Runnable(SearchContext, Protocol):
    def default_lm(self) -> dspy.BaseLM | None: ...

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome: ...


def run_search(search: Runnable, originals: Mapping[dspy.Predict, dspy.Predict], inputs: Values) -> dspy.Prediction:
    """Run a search. If it is a copy, `originals` has the predictors that DSPy's trace is to show for its own."""
    as_tools(search.tools)  # Those of an old pickle may be unmarked.
    for name in filter(search.is_custom, search.roles()):
        check_tools_of(search.role(name))
    graph, pending = ThoughtGraph(), pending_calls()
    with ModelClient(search.settings, search.tuning.budget, search.default_lm()).open() as client, dry_run():
        client.before_asking = announce = announcer(graph)
        if "evaluator" in search.roles():
            search.role("evaluator").prepare(client)
        outcome = settle_deferred(search.search(inputs, client, graph), client, pending)
    # An evaluation or a tuning goes on, and counts these.
    if not outcome.outputs and not client.outer and client.bad_replies.keys() == {"too_long"}:
        raise InputTooLong(too_long_message(inputs, getattr(search.settings, "split", None)))
    for thought in graph.thoughts:
        thought.deferred = ()  # They hold the tools.
        thought.evidence = thought.evidence if client.ledger.is_tuning else None
    if announce:
        announce()
    if (trace := dspy.settings.trace) is not None:
        trace += [(originals.get(role, role), *call) for role, *call in outcome.trace]
        del trace[: max(0, len(trace) - dspy.settings.max_trace_size)]
    return prediction_of(search, inputs, graph, client, outcome)
