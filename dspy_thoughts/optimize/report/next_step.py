"""Choose the step that is likeliest to improve on a tuning's result."""

from collections import Counter

from dspy_thoughts.optimize.report.findings import MAX_FAILURES, Findings

# With a higher score, cost has more to gain than accuracy.
NEARLY_PERFECT = 0.98
# A smaller gain would take too many problems to show.
NOTABLE_GAIN = 0.02
# Fewer test problems leave any score too uncertain to act on.
FEW_PROBLEMS = 10
BY_CAUSE = {
    "never proposed": "most failures never had the right answer proposed. Try more samples or a stronger generator.",
    "pruned": "most failures had the right answer and dropped it. Give the evaluator more labels or a stronger model.",
    "cut by the budget": "most failures hit the search's own cap. Raise it, as with --set calls=N.",
}


def next_step(report: Findings) -> str:
    """Return one suggestion. What makes the figures unreliable comes before what could raise them."""
    if "tuned" not in report.test or report.cap_notes:
        return "raise the budget, which cut this tuning short, and run it again. A stored study resumes."
    return _repair(report) or _more_evidence(report) or _improvement(report)


def _repair(report: Findings) -> str | None:
    tuned = report.test["tuned"]
    tolerated = MAX_FAILURES * tuned.score.n
    if broken := [name for name in report.rivals if report.failed_often(name)]:
        return f"fix {broken[0]} and run this again."
    if tuned.metric_errors > tolerated:
        return "fix the metric, so that it does not raise, and run this again."
    if len(tuned.near_misses) > tolerated:
        return "give the output a type, or give a metric, since right answers may have scored 0."
    if report.failed_often("tuned"):
        return "find out why the model's replies are unusable, with `thoughts check`."
    return None


def _more_evidence(report: Findings) -> str | None:
    if report.better_than_recommended():
        return "add validation problems, since these were too few to choose well."
    rival, tested = report.rival(), report.test["tuned"].score.n
    if tested < FEW_PROBLEMS:
        return f"add test problems, since {tested} leave these scores uncertain."
    if report.recommended != "tuned" or not rival or report.finding(rival):
        return None
    if (gain := abs(report.gain(rival).mean)) < NOTABLE_GAIN:
        return None
    needed = tested * max(2, (report.least_detectable(rival) / gain) ** 2)
    return f"test on about {round(needed + 5, -1):,.0f} problems, to tell whether the difference from {rival} is real."


def _improvement(report: Findings) -> str:
    if report.methods.get(report.recommended, report.test["tuned"]).score.mean >= NEARLY_PERFECT:
        return "the score has little left to gain, so try a cheaper model, or harder problems."
    if report.recommended != "tuned":
        return "to do better than that, try a stronger model, or new instructions from --teleprompter gepa."
    if weakest := report.weakest_fields():
        return f"read the failures of {weakest[0][0]} in MLflow, and check that field's description and gold values."
    causes = Counter(loss.cause for loss in report.losses)
    if causes and (cause := causes.most_common(1)[0])[0] in BY_CAUSE and 2 * cause[1] > causes.total():
        return BY_CAUSE[cause[0]]
    return "read the failed test problems in MLflow, and add training problems like them."
