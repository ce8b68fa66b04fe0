"""Run a program on many problems under one concurrency limit, and score it."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

import dspy
from pydantic import BaseModel

from dspy_thoughts.data.examples import problem_id, to_examples
from dspy_thoughts.eval.intervals import Estimate, estimate, mean_score
from dspy_thoughts.eval.metrics import Metric, checked, choose_metric, score_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.door import Door
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Task, Values

T = TypeVar("T")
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
    metric: str = "score"
    """What the score is, where the task names it."""
    measures: dict[str, float]
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    judge_calls: int = 0
    """Spent on scoring the answer, and no part of `calls`."""
    stop_reason: str = "completed"
    bad_replies: int = 0
    by_code: list[str] = []


class Evaluation(BaseModel):
    """A program's score on a data set. Calls, tokens and cost are means for one problem, as if nothing were cached."""

    score: Estimate
    metric: str
    measures: dict[str, Estimate]
    calls: float
    tokens: float
    cost: float | None
    judge_calls: float
    bad_replies: float
    by_code: list[str]
    results: list[Result]

    @classmethod
    def of(cls, results: list[Result]) -> "Evaluation":
        costs = [result.cost for result in results if result.cost is not None]
        return cls(
            score=mean_score([result.score for result in results]),
            metric=results[0].metric,
            measures={
                name: estimate(values, (min(0, *values), float("inf")))
                for name in results[0].measures
                if (values := [result.measures[name] for result in results])
            },
            calls=fmean(result.calls for result in results),
            tokens=fmean(result.tokens for result in results),
            cost=fmean(costs) if len(costs) == len(results) else None,
            judge_calls=fmean(result.judge_calls for result in results),
            bad_replies=fmean(result.bad_replies for result in results),
            by_code=sorted({job for result in results for job in result.by_code}),
            results=results,
        )

    @property
    def scores(self) -> list[float]:
        return [result.score for result in self.results]


def evaluate(
    program: SearchModule,
    examples: Any,
    metric: Metric | None = None,
    *,
    judge: dspy.BaseLM | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Score a search or baseline on examples, dicts or a `datasets.Dataset`.

    Unlike `dspy.Evaluate`, it stops at a failure of the model or the task, and never scores one as a 0. A metric that
    asks a model gets `judge`, or else the program's model.

    Example:
        print(evaluate(tot, [{"question": "2 + 2?", "answer": 4}]).score)
    """
    examples = to_examples(examples, program.task)
    metric = choose_metric(program.task, metric, examples)
    preds = predict_all(program, examples, lambda done: progress("Evaluating", done, len(examples)))
    return score_all(program, metric, judge, examples, preds)


def predict_all(
    program: SearchModule, examples: Sequence[dspy.Example], count: Callable[[int], None]
) -> list[dspy.Prediction]:
    """The predictions, in input order. `count` hears how many are done."""
    # Problems that queued for the model would use up each other's seconds.
    workers = 1 if program.budget.seconds else program.settings.concurrency
    return _run_all(program, [partial(program.__call__, **example.inputs()) for example in examples], workers, count)


def score_all(
    program: SearchModule,
    metric: Metric,
    judge: dspy.BaseLM | None,
    examples: Sequence[dspy.Example],
    preds: Sequence[dspy.Prediction],
) -> Evaluation:
    jobs = [partial(_result, program, metric, judge, *pair) for pair in zip(examples, preds, strict=True)]
    # Only a metric that waits for a model gains from threads, and a user's may not be safe in them.
    workers = program.settings.concurrency if judge or program.task.judge_calls else 1
    return Evaluation.of(_run_all(program, jobs, workers, lambda done: None))


def _run_all(
    program: SearchModule, jobs: Sequence[Callable[[], T]], workers: int, count: Callable[[int], None]
) -> list[T]:
    count(0)
    pool = ThreadPoolExecutor(workers, thread_name_prefix="thoughts-problem")
    try:
        with Door(program.settings, Budget(), program.default_lm()).open(), dspy.context(trace=None):
            futures = [pool.submit(contextvars.copy_context().run, job) for job in jobs]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                count(done)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [future.result() for future in futures]


def _result(
    program: SearchModule, metric: Metric, judge: dspy.BaseLM | None, example: dspy.Example, pred: dspy.Prediction
) -> Result:
    task, facts = program.task, {}
    if search := pred.get("search"):
        facts = search.model_dump(include={"calls", "tokens", "cost", "stop_reason", "by_code"})
        facts["bad_replies"] = sum(search.bad_replies.values())
    with Door(program.settings, Budget(), judge or program.default_lm()).open() as door:
        measures = dict(task.measures(example, pred))
        if task.headline and getattr(metric, "__func__", None) is Task.metric:
            facts |= {"metric": task.headline, "score": checked(measures.pop(task.headline))}
        else:
            facts["score"] = score_of(metric, example, pred)
    return Result(
        problem_id=problem_id(example),
        inputs=example.inputs().toDict(),
        outputs={name: pred[name] for name in program.signature.output_fields},
        measures=measures,
        judge_calls=door.ledger.counted.calls,
        **facts,
    )
