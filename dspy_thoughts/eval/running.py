"""Run a search or a pipeline on many problems under one concurrency limit, and count what each run costs."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import dspy
from dspy.utils.exceptions import AdapterParseError

from dspy_thoughts.eval.fields import field_confidences
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.ledger import Ledger
from dspy_thoughts.runtime.loop import Job, in_thread, run_all, wait
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

T = TypeVar("T")


class Visit(NamedTuple):
    """One call of a search, within a run of the whole program."""

    search: SearchModule
    inputs: Values
    pred: dspy.Prediction


class Run(NamedTuple):
    pred: dspy.Prediction | None
    """None if a pipeline failed on an unparseable reply, or on a search that had no answer."""
    visits: list[Visit]
    facts: Values
    """Its cost and stop reason. Cache hits do not change them."""
    cached_calls: int = 0


def client_for(program: dspy.Module, lm: dspy.BaseLM | None = None, **options: Any) -> ModelClient:
    """Return a client with no budget, and with the adapter that the program would use on its own."""
    if isinstance(program, SearchModule):
        return ModelClient(program.settings, lm=lm or program.default_lm(), **options)
    concurrency = max((search.settings.concurrency for search in searches_in(program).values()), default=1)
    configured = ModelClient(Settings()).adapter
    return ModelClient(Settings(concurrency=concurrency, adapter="auto" if configured else "xml"), lm=lm, **options)


def is_timed(program: dspy.Module) -> bool:
    """Return whether a search has a time limit. Such runs are sequential, so that none spends its time queueing."""
    return any(search.budget.seconds for search in searches_in(program).values())


def run_one(program: dspy.Module, inputs: Values, given: Visit | None = None) -> Run:
    """Run the program once. With `given`, that call of a search is skipped and returns `given.pred`."""
    visits: list[Visit] = []

    def stand_in(search: SearchModule, values: Values, run: Callable[[Values], dspy.Prediction]) -> dspy.Prediction:
        pred = given.pred if given and given.search is search and given.inputs == values else run(values)
        visits.append(Visit(search, values, pred))
        return pred

    pred, unreadable = None, False
    # Modules such as `dspy.BestOfN` read the trace, so each run has one of its own.
    with client_for(program, stand_in=stand_in).open() as client, dspy.context(trace=[]):
        try:
            pred = program(**inputs)
        except AdapterParseError:
            unreadable = True
        except (TypeError, AttributeError):  # Raised by a pipeline's code when it uses an answer that is None.
            if not any(visit.pred[name] is None for visit in visits for name in visit.search.signature.output_fields):
                raise
    return Run(pred, visits, facts_of(pred, visits, client.ledger, unreadable), client.ledger.cached_calls)


def facts_of(pred: dspy.Prediction | None, visits: Sequence[Visit], ledger: Ledger, unreadable: bool = False) -> Values:
    searches = [visit.pred.search for visit in visits]
    reasons = [search.stop_reason for search in searches if search.stop_reason != "completed"]
    return {
        "calls": ledger.counted.calls,
        "tokens": ledger.counted.tokens,
        "cost": ledger.counted.dollars if ledger.priced else None,
        "calls_by_role": dict(sum((Counter(search.calls_by_role) for search in searches), Counter())),
        "calls_by_model": dict(+ledger.calls_by_model),
        "stop_reason": "no_answer" if pred is None else next(iter(reasons), "completed"),
        "status_reason": next(filter(None, (search.status_reason for search in searches)), None),
        "confidence": searches[0].confidence if len(searches) == 1 else None,
        "field_confidences": field_confidences(searches[0], visits[0].search.signature) if len(searches) == 1 else {},
        "bad_replies": unreadable + sum(sum(search.bad_replies.values()) for search in searches),
        "too_long": sum(search.bad_replies.get("too_long", 0) for search in searches),
        "by_code": sorted({job for search in searches for job in search.by_code}),
    }


def run_many(
    program: dspy.Module, examples: Sequence[dspy.Example], count: Callable[[int], None] | None = None
) -> list[Run]:
    """Run the program on each example, and return the runs in input order. `count` receives the number done."""
    jobs = [partial(run_one, program, dict(example.inputs().items())) for example in examples]
    return do_all(client_for(program), jobs, in_turn=is_timed(program), count=count)


def do_all(
    client: ModelClient,
    jobs: Sequence[Callable[[], T]],
    *,
    in_turn: bool = False,
    count: Callable[[int], None] | None = None,
) -> list[T]:
    """Run the jobs under the client's limit on concurrency, and return their results in order."""
    results: dict[int, T] = {}
    counting = threading.Lock()

    def work(position: int) -> None:
        result = jobs[position]()
        with counting:
            results[position] = result
            if count:
                count(len(results))

    with client.open(), dspy.context(trace=None):
        if count:
            count(0)
        if in_turn or len(jobs) == 1 or client.settings.concurrency == 1:
            for position in range(len(jobs)):
                work(position)
        else:
            threaded = deque[Job[None]](partial(in_thread, partial(work, n)) for n in range(len(jobs)))
            wait(partial(run_all, threaded, client.settings.concurrency))
    return [results[position] for position in range(len(jobs))]
