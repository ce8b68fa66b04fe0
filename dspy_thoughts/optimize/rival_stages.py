"""The stages of a tuning that has rivals: check them before anything is tuned, and add them to the report."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dspy_thoughts.data.examples import digest
from dspy_thoughts.eval.evaluation import Evaluation, Scorer
from dspy_thoughts.optimize.baselines import as_trials
from dspy_thoughts.optimize.budget.reserve import cost_of
from dspy_thoughts.optimize.build_report import spending
from dspy_thoughts.optimize.context import TuningContext
from dspy_thoughts.optimize.report.records import scores_by_field
from dspy_thoughts.optimize.report.report import Report
from dspy_thoughts.optimize.rivals import CHECKED_PROBLEMS, RAISED, Rival
from dspy_thoughts.optimize.study.trials import best_trial

# Of what is left of the cap.
CHECK_SHARE = 0.3


def check_rivals(context: TuningContext) -> None:
    """Run each rival on a few validation problems, to refuse a broken one and to reserve its part of the cap."""
    for name, rival in context.plan.rivals.items():
        cost = context.checkpoint(f"rival check/{rival.identity}", list[float], partial(_check, context, rival))
        context.reserve.costs[name] = np.array(cost)


def _check(context: TuningContext, rival: Rival) -> list[float]:
    examples, cost = context.plan.data.val[:CHECKED_PROBLEMS], np.zeros(4)
    context.scorer.progress(f"Checking the rival {rival.name}", 0, 1)
    with context.budget.share("Checking the rivals", CHECK_SHARE):
        runs = rival.run(examples)
        if all(run.facts["stop_reason"] == RAISED for run in runs):
            reason = runs[0].facts["status_reason"]
            raise ValueError(f"The rival {rival.name!r} raised on all {len(runs)} problems that it was given: {reason}")
        rival.check_outputs(list({name: None for run in runs if run.pred is not None for name in run.pred}))
        # A scorer of its own, so that a rival's answers do not count as evidence that the metric is broken.
        results = rival.score(examples, runs, Scorer(context.scorer.metric, context.scorer.judge)).results
        if all(result.metric_error for result in results):
            raise ValueError(f"The metric cannot score the rival {rival.name!r}: {results[0].metric_error}")
        cost = cost_of(results)
    return cost.tolist()


def rivals_key(context: TuningContext) -> str:
    """Identify the rivals, for the stored results that depend on them. Empty if there are none."""
    identities = {name: rival.identity for name, rival in context.plan.rivals.items()}
    return digest([identities, context.plan.rivals_note]) if identities or context.plan.rivals_note else ""


def add_rivals(context: TuningContext, report: Report) -> Report:
    """Return the report with the present rivals. It may be a stored one, which was made with others or with none."""
    plan = context.plan
    stored = {identity: report.test[name] for name, identity in report.rivals.items()}
    test = {name: found for name, found in report.test.items() if name not in report.rivals}
    tested = {}
    for name, rival in plan.rivals.items() if "tuned" in test else ():
        if found := stored.get(rival.identity) or _test_late(context, rival, test["tuned"].score.n):
            tested[name] = found
    by_field = {name: scores for name, scores in report.by_field.items() if name not in report.rivals}
    changes = {
        "test": tested | test,
        "rivals": {name: plan.rivals[name].identity for name in tested},
        "by_field": by_field and by_field | scores_by_field(plan.student, plan.data.test, tested),
        "recommended": _winner(context, report, tested) or report.recommended,
        "notes": [*report.notes, *_notes(context, tested)],
    }
    return report.model_copy(update=changes | spending(context) | {"seconds": report.seconds})


def _test_late(context: TuningContext, rival: Rival, problems: int) -> Evaluation | None:
    """Test a rival on the problems that the other methods had. Returns None if the cap does not pay for them all."""

    def work() -> Evaluation | None:
        context.scorer.progress(f"Testing the rival {rival.name}", 0, 1)
        with context.budget.share("Testing the rivals"):
            return rival.evaluate(context.plan.data.test[:problems], context.scorer)
        return None

    return context.checkpoint(f"rival test/{rival.identity}/{problems}", Evaluation | None, work)


def _winner(context: TuningContext, report: Report, rivals: dict[str, Evaluation]) -> str | None:
    """Return the rival, if any, that the test prefers by the rule that validation uses. A tie goes to the rival."""
    tested = report.test | report.models
    methods = rivals | {name: tested[name] for name in (report.recommended, "tuned") if name in tested}
    if not rivals or tested["tuned"].score.n < 2:
        return None
    best = best_trial(as_trials(methods), context.plan.goal.token_limit)
    return best.name if best and best.name in rivals else None


def _notes(context: TuningContext, tested: dict[str, Evaluation]) -> Iterator[str]:
    if context.plan.rivals_note:
        yield context.plan.rivals_note
    if untested := [name for name in context.plan.rivals if name not in tested]:
        yield f"The cap left no room to test {', '.join(untested)}."
    for name, found in tested.items():
        answers = [result.outputs for result in found.results if result.outputs]
        outputs = context.plan.rivals[name].outputs
        if answers and (empty := [key for key in outputs if all(own.get(key) is None for own in answers)]):
            yield f"The rival {name} never gave a value for: {', '.join(empty)}."
