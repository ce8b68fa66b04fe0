"""Run a search on replies that are paid for, in several orders, and buy only those that it lacks."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Any

import dspy

from dspy_thoughts.data.examples import digest
from dspy_thoughts.eval.evaluation import Result, Scorer
from dspy_thoughts.eval.metrics import is_default
from dspy_thoughts.eval.running import Run, Visit, client_for, facts_of
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.models import price_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.outcome import prediction_of
from dspy_thoughts.optimize.candidate import RoleCandidate
from dspy_thoughts.runtime.asks import Ask, Reply, content_key, model_of
from dspy_thoughts.runtime.client import ModelClient, Prefetch
from dspy_thoughts.runtime.ledger import Ledger, limits_of
from dspy_thoughts.search.budget import Budget, Spend
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.tasks import GraphTask

# These decide which replies a search asks for, and change none of them.
SAMPLING = {"strategy", "samples", "lead", "forks", "use_evaluator", "rounds", "branching", "beam_width", "threshold"}
# Each order starts this many samples after the one before, which is as many as the shortest vote takes.
STRIDE = 2


class _Missing(Exception):
    """Ends a run that needs these replies. It starts again once they are bought."""

    def __init__(self, asks: dict[Hashable, Ask]) -> None:
        self.asks = asks


class Replay:
    """Scores the programs of one study. Any that cannot be replayed is run once, and shares the reply cache."""

    def __init__(self, scorer: Scorer, orders: int) -> None:
        self._scorer, self._orders = scorer, orders
        self._replies: dict[Hashable, Reply] = {}
        self._scored: dict[bytes, Result] = {}

    def results(self, program: dspy.Module, examples: Sequence[dspy.Example]) -> list[Result]:
        """Return each problem's result, as a mean over the orders."""
        if not can_replay(program):
            return self._scorer.evaluate(program, examples).results
        orders = self._orders if program.settings.samples > 1 else 1
        runs = self._runs(program, examples, orders)
        found = self._score(program, [example for example in examples for _ in range(orders)], runs)
        return [_mean(found[start : start + orders]) for start in range(0, len(found), orders)]

    def _runs(self, search: SearchModule, examples: Sequence[dspy.Example], orders: int) -> list[Run]:
        problems = [search.with_defaults(dict(example.inputs().items())) for example in examples]
        settings = search.settings.model_dump(exclude=SAMPLING)
        prompts = {
            role: digest([settings, RoleCandidate.of(role, search.role(role)).model_dump()]) for role in search.roles()
        }
        wanted, done = list(product(range(len(problems)), range(orders))), dict[tuple[int, int], Run]()
        with client_for(search).open() as buyer:
            while len(done) < len(wanted):
                missing: dict[Hashable, Ask] = {}
                for place, order in (pair for pair in wanted if pair not in done):
                    client = _ReplayClient(search, buyer.lm, self._replies, prompts, order, orders)
                    inputs, graph = problems[place], ThoughtGraph()
                    try:
                        outcome = search.search(inputs, client, graph)
                    except _Missing as lacking:
                        missing |= lacking.asks
                        continue
                    pred = prediction_of(search, inputs, graph, client, outcome)
                    visits = [Visit(search, inputs, pred)]
                    done[place, order] = Run(pred, visits, facts_of(pred, visits, client.ledger))
                replies = buyer.ask(list(missing.values()))
                self._replies |= {key: replace(reply, trace=[]) for key, reply in zip(missing, replies, strict=True)}
            runs = [done[pair] for pair in wanted]
            used = Spend(*(sum(run.facts[name] for run in runs) for name in ("calls", "tokens")))
            buyer.ledger.record(used.minus(buyer.ledger.counted._replace(dollars=0)), "", "", sent=False, priced=True)
        return runs

    def _score(self, search: SearchModule, examples: Sequence[dspy.Example], runs: Sequence[Run]) -> list[Result]:
        if not is_default(self._scorer.metric):  # A user's metric may look at more than the outputs.
            return self._scorer.score_all(search, examples, runs).results
        results = []
        for example, run in zip(examples, runs, strict=True):
            if (key := content_key([id(example), run.visits[0].pred.search.outputs])) not in self._scored:
                self._scored[key] = self._scorer.score(search, example, run)
            results.append(self._scored[key].model_copy(update=run.facts))
        return results


def can_replay(program: dspy.Module) -> bool:
    """Return whether it votes on whole answers, runs no user's code, and has no cap that could cut it short."""
    if not getattr(program, "is_a_vote", False) or program.searches_a_module or isinstance(program.task, GraphTask):
        return False
    is_plain = all(map(program.is_one_call, program.roles()))
    calls, most = program.budget.calls, program.most_calls({})
    has_room = program.budget == Budget(calls=calls) and most is not None and (calls is None or most < calls)
    return (
        is_plain
        and has_room
        and not any(role.may_block or role is program.merger for role in program.own_roles().values())
    )


class _ReplayClient(ModelClient):
    def __init__(
        self,
        search: SearchModule,
        lm: Any,
        replies: dict[Hashable, Reply],
        prompts: dict[str, str],
        order: int,
        orders: int,
    ) -> None:
        super().__init__(search.settings, Ledger(limits_of(Budget())), lm)
        self._chain = [self]
        self._replies, self._prompts, self._shift, self._block = replies, prompts, STRIDE * order, STRIDE * orders

    def ask(self, asks: Sequence[Ask], prefetch: Prefetch | None = None) -> list[Reply]:
        models: list[Any] = [model_of(ask.role_module, ask.lm or self.lm) for ask in asks]
        asks = list(map(self._in_order, asks, models))
        keys: list[Hashable] = [
            (self._prompts.get(a.role), id(lm), a.key, repr(a.config)) for a, lm in zip(asks, models, strict=True)
        ]
        if missing := {key: ask for key, ask in zip(keys, asks, strict=True) if key not in self._replies}:
            raise _Missing(missing)
        replies = [replace(reply := self._replies[key], outputs=dict(reply.outputs)) for key in keys]
        for ask, lm, reply in zip(asks, models, replies, strict=True):
            self.ledger.record(reply.spend, ask.role, lm.model, sent=False, priced=price_of(lm) is not None)
        self._count_faults(asks, replies)
        return replies

    def _in_order(self, ask: Ask, lm: dspy.BaseLM) -> Ask:
        """Turn each block of fresh samples round. A greedy first sample is unlike the others, and keeps its place."""
        temperature = (lm.kwargs | (ask.predictor.config if ask.predictor else {})).get("temperature")
        first = int(temperature == 0 or (temperature is None and is_local(lm)))
        if ask.role != "generator" or ask.config or ask.sample < first:
            return ask
        block, place = divmod(ask.sample - first, self._block)
        return replace(ask, sample=first + block * self._block + (place + self._shift) % self._block)


def _mean(results: Sequence[Result]) -> Result:
    first, count = results[0], len(results)
    if count == 1:
        return first
    means: dict[str, Any] = {name: fmean(getattr(one, name) for one in results) for name in ("score", "calls")}
    means["tokens"] = round(fmean(one.tokens for one in results))
    means["cost"] = None if any(one.cost is None for one in results) else fmean(one.cost or 0 for one in results)
    names = dict.fromkeys(name for one in results for name in one.measures)
    means["measures"] = {name: fmean(one.measures[name] for one in results if name in one.measures) for name in names}
    for name in ("calls_by_role", "calls_by_model"):
        total = sum((Counter(getattr(one, name)) for one in results), Counter[str]())
        means[name] = {key: calls / count for key, calls in total.items()}
    return first.model_copy(update=means | {"orders": [(one.confidence, one.score) for one in results]})
