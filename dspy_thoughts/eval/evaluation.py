"""Run a program on many problems under one concurrency limit, and score it."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from statistics import fmean
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.data.examples import problem_id, to_examples
from dspy_thoughts.eval.intervals import Estimate, estimate, mean_score
from dspy_thoughts.eval.metrics import Metric, choose_metric, score_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.door import Door
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Values

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, and how many of how many items are done."""


def no_progress(stage: str, done: int, total: int) -> None:
    pass


class Result(BaseModel):
    """One problem's outcome."""

    problem_id: str
    inputs: Values
    outputs: Values
    score: float
    measures: dict[str, float]
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    stop_reason: str = "completed"
    bad_replies: int = 0
    by_code: list[str] = []


class Evaluation(BaseModel):
    """A program's score on a data set. Calls, tokens and cost are means for one problem, as if nothing were cached."""

    score: Estimate
    measures: dict[str, Estimate]
    calls: float
    tokens: float
    cost: float | None
    bad_replies: float
    by_code: list[str]
    results: list[Result]

    @classmethod
    def of(cls, results: list[Result]) -> "Evaluation":
        costs = [result.cost for result in results if result.cost is not None]
        return cls(
            score=mean_score([result.score for result in results]),
            measures={
                name: estimate(values, (min(0, *values), float("inf")))
                for name in results[0].measures
                if (values := [result.measures[name] for result in results])
            },
            calls=fmean(result.calls for result in results),
            tokens=fmean(result.tokens for result in results),
            cost=fmean(costs) if len(costs) == len(results) else None,
            bad_replies=fmean(result.bad_replies for result in results),
            by_code=sorted({job for result in results for job in result.by_code}),
            results=results,
        )

    @property
    def scores(self) -> list[float]:
        return [result.score for result in self.results]


def evaluate(
    program: SearchModule, examples: Any, metric: Metric | None = None, *, progress: Progress = no_progress
) -> Evaluation:
    """Score a search or baseline on examples, dicts or a `datasets.Dataset`.

    Unlike `dspy.Evaluate`, it stops at a failure of the model or the task, and never scores one as a 0.

    Example:
        print(evaluate(tot, [{"question": "2 + 2?", "answer": 4}]).score)
    """
    examples = to_examples(examples, program.task)
    metric = choose_metric(program.task, metric, examples)
    preds = predict_all(program, examples, lambda done: progress("Evaluating", done, len(examples)))
    return Evaluation.of([result_of(program, metric, *pair) for pair in zip(examples, preds, strict=True)])


def predict_all(
    program: SearchModule, examples: Sequence[dspy.Example], count: Callable[[int], None]
) -> list[dspy.Prediction]:
    """The predictions, in input order. `count` hears how many are done."""
    # Problems that queued for the model would use up each other's seconds.
    workers = 1 if program.budget.seconds else program.settings.concurrency
    count(0)
    pool = ThreadPoolExecutor(workers, thread_name_prefix="thoughts-problem")
    try:
        with Door(program.settings, Budget(), program.default_lm()).open(), dspy.context(trace=None):
            futures = [pool.submit(contextvars.copy_context().run, program, **e.inputs()) for e in examples]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                count(done)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [future.result() for future in futures]


def result_of(program: SearchModule, metric: Metric, example: dspy.Example, pred: dspy.Prediction) -> Result:
    facts = {}
    if search := pred.get("search"):
        facts = search.model_dump(include={"calls", "tokens", "cost", "stop_reason", "by_code"})
        facts["bad_replies"] = sum(search.bad_replies.values())
    # A metric may ask a judge, whose prompts need the model's adapter but whose cost is not the program's.
    with Door(program.settings, Budget(), program.default_lm()).open():
        measures = dict(program.task.measures(example, pred))
        score = score_of(metric, example, pred)
    return Result(
        problem_id=problem_id(example),
        inputs=example.inputs().toDict(),
        outputs={name: pred[name] for name in program.signature.output_fields},
        score=score,
        measures=measures,
        **facts,
    )
