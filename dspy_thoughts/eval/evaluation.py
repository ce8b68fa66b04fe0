"""Score a program on a data set."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from statistics import fmean

import dspy
from pydantic import BaseModel

from dspy_thoughts.data.examples import problem_id, task_of
from dspy_thoughts.eval.intervals import Estimate, estimate, mean_score
from dspy_thoughts.eval.metrics import Metric, checked, score_of
from dspy_thoughts.eval.progress import Progress, Reporter, counting
from dspy_thoughts.eval.running import Run, client_for, do_all, run_many
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.search.tasks import Task, Values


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
    calls_by_role: dict[str, int] = {}
    calls_by_model: dict[str, int] = {}
    judge_calls: int = 0
    judge_tokens: int = 0
    judge_cost: float = 0.0
    """Spent on scoring the answer, and no part of `calls`, `tokens` and `cost`."""
    stop_reason: str = "completed"
    confidence: float | None = None
    """The search's, where the program ran just one."""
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
    calls_by_model: dict[str, float] = {}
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
        if levels[0] == levels[-1]:
            return None
        half, middle = len(levels) / 2, levels[(len(levels) - 1) // 2]
        share = (half - levels.index(middle)) / levels.count(middle)
        weights = [share if (own := result.confidence or 0) == middle else own > middle for result in self.results]
        return 1 - fmean(self.scores, weights)


class Scorer:
    """Runs programs and scores their answers. A metric that asks a model gets `judge`, or else the program's model."""

    def __init__(self, metric: Metric, judge: dspy.BaseLM | None = None, progress: Progress | None = None) -> None:
        self.metric, self.judge, self.progress = metric, judge, progress or Reporter()
        self._alone = threading.Lock()

    def asks_a_judge(self, program: dspy.Module) -> bool:
        return bool(self.judge or task_of(program).judge_calls)

    def evaluate(self, program: dspy.Module, examples: Sequence[dspy.Example], stage: str = "") -> Evaluation:
        """With a `stage`, its progress is shown."""
        count = counting(self.progress, stage, len(examples)) if stage else None
        return self.score_all(program, examples, run_many(program, examples, count))

    def score_all(self, program: dspy.Module, examples: Sequence[dspy.Example], runs: Sequence[Run]) -> Evaluation:
        jobs = [partial(self.score, program, *pair) for pair in zip(examples, runs, strict=True)]
        return Evaluation.of(do_all(client_for(program), jobs, in_turn=not self.asks_a_judge(program)))

    def score(self, program: dspy.Module, example: dspy.Example, run: Run) -> Result:
        task, pred = task_of(program), run.pred
        known = {"problem_id": problem_id(example), "inputs": example.inputs().toDict(), **run.facts}
        if pred is None:
            return Result(**known, outputs={}, score=0, measures={})
        # Only a metric that waits for a model gains from threads, and a user's may not be safe in them.
        client = client_for(program, self.judge, judging=True)
        with nullcontext() if self.asks_a_judge(program) else self._alone, client.open():
            measures = dict(task.measures(example, pred))
            if task.headline and getattr(self.metric, "__func__", None) is Task.metric:
                known |= {"metric": task.headline, "score": checked(measures.pop(task.headline))}
            else:
                known["score"] = score_of(self.metric, example, pred)
        if isinstance(program, SearchModule):
            outputs = {name: pred[name] for name in program.signature.output_fields}
        else:
            outputs = {name: value for name, value in pred.items() if name != "search"}
        judging: Values = dict(zip(("judge_calls", "judge_tokens", "judge_cost"), client.ledger.counted, strict=True))
        return Result(**known, **judging, outputs=outputs, measures=measures)
