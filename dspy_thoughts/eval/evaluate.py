"""`evaluate`: score a program on a data set."""

import uuid
from typing import Any

import dspy

from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Evaluation, Scorer
from dspy_thoughts.eval.metrics import Metric, choose_metric, metric_name
from dspy_thoughts.eval.progress import Listener, Reporter
from dspy_thoughts.lm import cache


def evaluate(
    program: dspy.Module,
    examples: Any,
    metric: Metric | None = None,
    *,
    judge: dspy.BaseLM | None = None,
    experiment: str | None = None,
    progress: Listener | None = None,
) -> Evaluation:
    """Score a search, a baseline or a pipeline on examples, dicts or a `datasets.Dataset`.

    Unlike `dspy.Evaluate`, it raises if the model or the task fails, and never scores that as 0. If the metric raises,
    the problem scores 0, unless that happens on most of the first few. A metric that calls a model uses `judge`, or
    else the program's model. With `experiment`, the result is logged there as an MLflow run.

    A self-hosted model's earlier replies are not reused, since its weights may have changed. Cache hits are reported.

    Example:
        print(evaluate(tot, [{"question": "2 + 2?", "answer": 4}]).score)
    """
    examples = examples_for(program, examples)
    metric = choose_metric(program, metric, examples)
    scorer = Scorer(metric, judge, Reporter(progress))
    with cache.scope(dspy.settings.get(cache.SCOPE) or uuid.uuid4().hex):
        evaluation = scorer.evaluate(program, examples, "Evaluating")
    scorer.errors.check()
    if experiment:
        from dspy_thoughts.eval.logbook import log_evaluation

        log_evaluation(program, examples, evaluation, experiment, {"metric": metric_name(metric)})
    return evaluation
