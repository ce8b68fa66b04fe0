"""Ask each source once about each labelled problem, for all the trials to replay."""

from collections.abc import Sequence
from typing import NamedTuple

import dspy

from dspy_thoughts.eval.progress import Progress
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.lm.models import price_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.answer_run import sample_ask, source_of
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.records.merge import Candidate
from dspy_thoughts.runtime.asks import model_of
from dspy_thoughts.search.budget import Spend

# With one model, this many of its samples are the sources.
SAMPLES = 5
PROBLEMS_AT_ONCE = 16


class Recorded(NamedTuple):
    example: dspy.Example
    candidates: list[Candidate]
    """Their cost is in dollars or, where a model has no price, in tokens."""
    spends: list[Spend]


def record(
    search: SearchModule, examples: Sequence[dspy.Example], budget: TuningBudget, progress: Progress
) -> list[Recorded]:
    """Return the first of the examples, as many as the cap pays for. The requests are those that the search makes."""
    count = len(search.models) if len(search.models) > 1 else SAMPLES
    lms = search.models or [model_of(search.generator, search.default_lm())]
    is_priced = all(lm and price_of(lm) for lm in lms)
    step, recorded = 1 if budget.is_capped else PROBLEMS_AT_ONCE, []
    with budget.share("Asking every model"):
        for start in range(0, len(examples), step):
            progress("Asking every model", start, len(examples))
            batch = examples[start : start + step]
            problems = [search.with_defaults(dict(example.inputs().items())) for example in batch]
            asks = [sample_ask(search, inputs, sample) for inputs in problems for sample in range(count)]
            with client_for(search).open() as client:
                replies = client.ask(asks)
                candidates = [
                    Candidate(
                        source_of(search, ask.lm or client.lm),
                        client.answer_in(reply, search.signature) or None,
                        reply.spend.dollars if is_priced else reply.spend.tokens,
                    )
                    for ask, reply in zip(asks, replies, strict=True)
                ]
            for n, example in enumerate(batch):
                own = slice(n * count, (n + 1) * count)
                recorded.append(Recorded(example, candidates[own], [reply.spend for reply in replies[own]]))
    return recorded
