"""Score a program on a data set."""

import math
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import fmean

import dspy
from dspy.utils.exceptions import LMError
from pydantic import BaseModel, Field, computed_field

from dspy_thoughts.data.examples import problem_id, task_of
from dspy_thoughts.eval.intervals import Estimate, estimate, mean_score
from dspy_thoughts.eval.metric_errors import FIRST_PROBLEMS, MetricErrors, describe
from dspy_thoughts.eval.metrics import Metric, checked, exact_match, feedback_of, is_default, near_miss, score_of
from dspy_thoughts.eval.progress import Progress, Reporter, counting
from dspy_thoughts.eval.running import Run, client_for, do_all, run_many
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.deferral import dry_run
from dspy_thoughts.search.record import AnswerStatus
from dspy_thoughts.search.tasks import Task, Values, defines


class Result(BaseModel):
    """One problem's outcome."""

    problem_id: str
    inputs: Values
    outputs: Values
    score: float
    metric: str = "score"
    """What the score is, where the task names it."""
    measures: dict[str, float]
    calls: int | float = 0
    tokens: int = 0
    cost: float | None = 0.0
    calls_by_role: dict[str, int | float] = {}
    calls_by_model: dict[str, int | float] = {}
    judge_calls: int = 0
    judge_tokens: int = 0
    judge_cost: float = 0.0
    """Spent on scoring the answer, and no part of `calls`, `tokens` and `cost`."""
    stop_reason: str = "completed"
    answered: bool = True
    status_reason: str | None = None
    """Why a search's answer is partial or missing."""
    confidence: float | None = None
    """The search's, where the program ran just one."""
    field_confidences: dict[str, float] = {}
    """By path, where that search merged its answer field by field."""
    bad_replies: int = 0
    too_long: int = 0
    """How many of those were prompts that the model's context could not hold."""
    by_code: list[str] = []
    metric_error: str | None = None
    """What the metric raised, which made the score 0."""
    near_miss: str | None = None
    """Where the default metric gave 0, though the reply contains the gold answer or is part of it: the two."""
    orders: list[tuple[float | None, float]] = []
    """For a replayed trial, the confidence and score in each order of its replies. Its figures are their means."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> AnswerStatus:
        """The search's status or, in a pipeline, the worst of its searches'."""
        if not self.answered:
            return "missing"
        return "partial" if self.status_reason else "whole"


class Evaluation(BaseModel):
    """A program's score on a data set. Calls, tokens and cost are means for one problem, as if nothing were cached."""

    score: Estimate
    metric: str
    measures: dict[str, Estimate]
    calls: float
    tokens: float
    cost: float | None
    calls_by_model: dict[str, float] = {}
    judge_calls: float
    bad_replies: float
    by_code: list[str]
    metric_errors: int = 0
    """On how many problems the metric raised."""
    cached_replies: int = 0
    """How many replies, over all problems, came from the cache and not from the model as it is now."""
    results: list[Result] = Field(repr=False)

    @classmethod
    def of(cls, results: list[Result], cached_replies: int = 0) -> "Evaluation":
        costs = [result.cost for result in results if result.cost is not None]
        return cls(
            score=mean_score([result.score for result in results]),
            metric=results[0].metric,
            metric_errors=sum(bool(result.metric_error) for result in results),
            cached_replies=cached_replies,
            measures={
                name: estimate(values, (min(0, *values), float("inf")))
                for name in dict.fromkeys(name for result in results for name in result.measures)
                if (values := [result.measures[name] for result in results if name in result.measures])
            },
            calls=fmean(result.calls for result in results),
            tokens=fmean(result.tokens for result in results),
            cost=fmean(costs) if len(costs) == len(results) else None,
            calls_by_model={
                model: fmean(result.calls_by_model.get(model, 0) for result in results)
                for model in sorted({model for result in results for model in result.calls_by_model})
            },
            judge_calls=fmean(result.judge_calls for result in results),
            bad_replies=fmean(result.bad_replies for result in results),
            by_code=sorted({job for result in results for job in result.by_code}),
            results=results,
        )

    @property
    def scores(self) -> list[float]:
        return [result.score for result in self.results]

    @property
    def confident_error(self) -> float | None:
        """1 less the score of the more confident half of the answers. Those that tie at the middle count in part."""
        levels = sorted((result.confidence or 0 for result in self.results), reverse=True)
        if levels[0] == levels[-1] or max(self.scores) > 1:
            return None
        half, middle = len(levels) / 2, levels[(len(levels) - 1) // 2]
        share = (half - levels.index(middle)) / levels.count(middle)
        confidences = [result.confidence or 0 for result in self.results]
        weights = [share if confidence == middle else confidence > middle for confidence in confidences]
        return 1 - fmean(self.scores, weights)

    @property
    def near_misses(self) -> list[str]:
        """The zeros that may be right answers in a form that the default metric does not know."""
        return [result.near_miss for result in self.results if result.near_miss]

    @property
    def faults(self) -> list[str]:
        """What lowered the score besides wrong answers, in sentences."""
        statuses = Counter(result.status for result in self.results)
        counts = {
            "had no answer": statuses["missing"],
            "had only a partial answer": statuses["partial"],
            "made the metric raise, and scored 0": self.metric_errors,
        }
        faults = [f"{count} of {self.score.n} problems {what}." for what, count in counts.items() if count]
        if near := self.near_misses:
            faults.append(
                f"{len(near)} of the {self.scores.count(0)} zeros were near misses, such as {near[0]}. "
                "If such replies are right, give the output a type, or give a metric."
            )
        return faults

    @property
    def notes(self) -> list[str]:
        """The faults, and how many replies were cached."""
        calls = sum(result.calls for result in self.results)
        cached = f"{self.cached_replies:,} of {calls:,.0f} replies came from the cache."
        return [*self.faults, cached] if self.cached_replies else self.faults

    def __str__(self) -> str:
        figures = ", ".join(f"{name} {found}" for name, found in {self.metric: self.score, **self.measures}.items())
        cost = f"{self.calls:.1f} calls, {self.tokens:,.0f} tokens" + (f", ${self.cost:.5f}" if self.cost else "")
        by_code = f"; by code: {', '.join(self.by_code)}" if self.by_code else ""
        return "\n".join([f"{figures} on {self.score.n} problems; each took {cost}{by_code}", *self.notes])


class Scorer:
    """Runs programs and scores their answers. A metric that asks a model gets `judge`, or else the program's model."""

    def __init__(self, metric: Metric, judge: dspy.BaseLM | None = None, progress: Progress | None = None) -> None:
        self.metric, self.judge, self.progress = metric, judge, progress or Reporter()
        self.errors, self._alone = MetricErrors(), threading.Lock()

    def asks_a_judge(self, program: dspy.Module) -> bool:
        return bool(self.judge or task_of(program).judge_calls)

    def evaluate(self, program: dspy.Module, examples: Sequence[dspy.Example], stage: str = "") -> Evaluation:
        """Run and score the program. With a `stage`, its progress is shown. No deferred tool runs."""
        with dry_run():
            return self._evaluate(program, examples, stage)

    def _evaluate(self, program: dspy.Module, examples: Sequence[dspy.Example], stage: str) -> Evaluation:
        count = counting(self.progress, stage, len(examples)) if stage else lambda done: None
        if len(examples) <= FIRST_PROBLEMS or is_default(self.metric) or not self.errors.is_untried:
            return self.score_all(program, examples, run_many(program, examples, count))
        with client_for(program).open():  # A broken metric shows itself before the others are paid for.
            first, others = examples[:FIRST_PROBLEMS], examples[FIRST_PROBLEMS:]
            begun = self.score_all(program, first, run_many(program, first, count))
            runs = run_many(program, others, lambda done: count(FIRST_PROBLEMS + done))
        rest = self.score_all(program, others, runs)
        return Evaluation.of(begun.results + rest.results, begun.cached_replies + rest.cached_replies)

    def score_all(self, program: dspy.Module, examples: Sequence[dspy.Example], runs: Sequence[Run]) -> Evaluation:
        jobs = [partial(self.score, program, *pair) for pair in zip(examples, runs, strict=True)]
        results = do_all(client_for(program), jobs, in_turn=not self._scores_in_threads(program))
        return Evaluation.of(results, sum(run.cached_calls for run in runs))

    def score(self, program: dspy.Module, example: dspy.Example, run: Run) -> Result:
        task, pred = task_of(program), run.pred
        known = {"problem_id": problem_id(example), "inputs": example.inputs().toDict(), **run.facts}
        if headline := task.headline if getattr(self.metric, "__func__", None) is Task.metric else None:
            known["metric"] = headline
        if pred is None:
            return Result(**known, outputs={}, score=0, measures={}, answered=False)
        error: Exception | None = None
        with self._judging(program) as client:
            try:
                measures = dict(task.measures(example, pred))
                score = measures.pop(headline) if headline else score_of(self.metric, example, pred)
                if math.isnan(score):
                    raise ValueError("its score is nan")
            except Exception as raised:
                if isinstance(raised, LMError):
                    raise
                score, measures, error = 0.0, {}, raised
        answered = all(visit.pred.search.answered for visit in run.visits)
        self.errors.record(known["problem_id"], error, answered)
        known |= {"score": checked(score), "answered": answered, "metric_error": error and describe(error)}
        if not score and answered and is_default(self.metric):
            known["near_miss"] = near_miss(example, pred)
        if isinstance(program, SearchModule):
            outputs = {name: pred[name] for name in program.signature.output_fields}
        else:
            outputs = {name: value for name, value in pred.items() if name != "search"}
        judging: Values = dict(zip(("judge_calls", "judge_tokens", "judge_cost"), client.ledger.counted, strict=True))
        return Result(**known, **judging, outputs=outputs, measures=measures)

    def feedback(self, program: dspy.Module, example: dspy.Example, pred: dspy.Prediction | None, role: str) -> str:
        """Return the metric's own words on a prediction, if it has any."""
        if pred is None or is_default(self.metric):
            return ""
        with self._judging(program):
            return feedback_of(self.metric, example, pred, role)

    def _scores_in_threads(self, program: dspy.Module) -> bool:
        """Only a metric that may wait for a model gains from threads, and a user's may not be safe in them."""
        return self.asks_a_judge(program) or (self.metric is exact_match and not defines(task_of(program), "measures"))

    @contextmanager
    def _judging(self, program: dspy.Module) -> Iterator[ModelClient]:
        client = client_for(program, self.judge, judging=True)
        with nullcontext() if self._scores_in_threads(program) else self._alone, client.open():
            yield client
