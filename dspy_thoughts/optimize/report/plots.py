"""A tuning's plots."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, cycle
from typing import Any

import optuna
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.optimize.report.losses import CAUSES
from dspy_thoughts.optimize.report.report import Report, RoleReport
from dspy_thoughts.optimize.study.trials import pareto_front

BLUE, GREEN, ORANGE, GREY = "#2f6db5", "#16794a", "#d9822b", "#9aa2ad"
MARKERS = "sD^vP<>X"
# With fewer trials than this, importance is noise.
MIN_TRIALS = 4


def pictures(report: Report) -> dict[str, bytes]:
    """Draw the plots, as PNG files by name. One that has nothing to show is left out."""
    plots: dict[str, Callable[[Any], None]] = {}
    if report.trials:
        plots |= {"score_against_tokens": partial(_front, report), "history": partial(_history, report)}
    if report.models and all(own.cost for own in report.models.values()):
        plots["score_against_dollars"] = partial(_dollars, report)
    if importances := _importances(report):
        plots["importance"] = partial(_importance, importances)
    if len(found := report.error_by_share()) > 1:
        plots["error_against_share_answered"] = partial(_errors, found)
    if report.losses:
        plots["losses"] = partial(_losses, report)
    for name, role in report.roles.items():
        plots |= {f"reliability.{name}": partial(_reliability, name, role)} if role.reliability else {}
    return {f"plots/{name}.png": _png(draw) for name, draw in plots.items()}


def _png(draw: Callable[[Any], None]) -> bytes:
    figure, file = Figure(figsize=(8, 4.2), dpi=110), io.BytesIO()
    draw(axes := figure.subplots())
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(file, format="png", bbox_inches="tight")
    return file.getvalue()


def _label(text: str) -> str:
    """Matplotlib would read text between dollar signs as mathematics, and hide a label that starts with "_"."""
    return (f" {text}" if text.startswith("_") else text).replace("$", r"\$")


def _front(report: Report, axes: Any) -> None:
    def places(trials: Any) -> list[list[float]]:
        return [[t.evaluation.tokens for t in trials], [t.evaluation.score.mean for t in trials]]

    axes.scatter(*places([t for t in report.trials if not t.pruned]), color=GREY, label="trials (validation)")
    axes.step(*places(report.front), where="post", marker="o", color=BLUE, label="Pareto front (validation)")
    tested = {name: found for name, found in report.test.items() if found.tokens}
    for marker, (name, found) in zip(cycle(MARKERS), tested.items(), strict=False):
        score = found.score
        bars = (
            None if score.low is None or score.high is None else [[score.mean - score.low], [score.high - score.mean]]
        )
        colour = GREEN if name == "tuned" else ORANGE
        axes.errorbar(
            found.tokens, score.mean, bars, fmt=marker, color=colour, elinewidth=0.6, label=_label(f"{name} (test)")
        )
    if all(trial.evaluation.tokens for trial in report.trials):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda tokens, _: f"{tokens:,.0f}"))
    axes.set(title="Score against cost, with 95% intervals", xlabel="tokens a problem", ylabel="score")
    _scale_for_scores(axes)


def _dollars(report: Report, axes: Any) -> None:
    def places(evaluations: Iterable[Evaluation]) -> list[list[float]]:
        return [list(own) for own in zip(*((1000 * (e.cost or 0), e.score.mean) for e in evaluations), strict=True)]

    for number, trial in enumerate(sorted(report.baselines, key=lambda own: own.evaluation.cost or 0), 1):
        name = _label(trial.name.rpartition("/")[2])
        axes.scatter(
            *places([trial.evaluation]), 45 * len(str(number)), "#555b64", marker=f"${number}$", lw=0, label=name
        )
    if front := [trial.evaluation for trial in pareto_front(report.trials)]:
        axes.step(*places(front), where="post", marker="o", color=BLUE, label="merged")
    if chosen := [trial.evaluation for trial in report.trials if trial.number == report.best_trial]:
        axes.scatter(*places(chosen), 180, "none", edgecolors=ORANGE, label="chosen")
    axes.set(
        title="Score against dollars, in validation", xlabel="dollars for 1,000 problems", ylabel="score", xscale="log"
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda dollars, _: f"{dollars:g}"))


def _errors(points: list[tuple[float, float]], axes: Any) -> None:
    axes.plot(*zip(*points, strict=True), marker=".", color=BLUE)
    title = "Error among the most confident answers, on the test problems"
    axes.set(title=title, xlabel="share answered without review", ylabel="error", xlim=(0, 1.03), ylim=(0, None))


def _history(report: Report, axes: Any) -> None:
    for pruned, style in {
        False: {"color": BLUE, "label": "finished"},
        True: {"color": GREY, "label": "pruned"},
    }.items():
        if trials := [trial for trial in report.trials if trial.pruned == pruned]:
            axes.scatter([trial.number for trial in trials], [t.evaluation.score.mean for t in trials], **style)
    best = accumulate((0 if trial.pruned else trial.evaluation.score.mean for trial in report.trials), max)
    axes.step([trial.number for trial in report.trials], list(best), where="post", color=GREEN, label="best so far")
    for trial in (trial for trial in report.trials if trial.number == report.best_trial):
        axes.scatter(trial.number, trial.evaluation.score.mean, 180, "none", edgecolors=ORANGE, label="chosen")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title="Optimisation history", xlabel="trial (0 is untuned)", ylabel="validation score")
    _scale_for_scores(axes)


def _scale_for_scores(axes: Any) -> None:
    top = max(1, axes.dataLim.ymax)
    axes.set_ylim(-0.03 * top, 1.03 * top)


def _importances(report: Report) -> dict[str, float]:
    """Estimate importances by Optuna's default method. A setting that a trial lacks has the value "unused"."""
    trials = [trial for trial in report.trials if trial.point and not trial.pruned and not trial.is_plan]
    columns = {name: [str(trial.point.get(name, "unused")) for trial in trials] for t in trials for name in t.point}
    kinds = {
        n: optuna.distributions.CategoricalDistribution(sorted(set(c))) for n, c in columns.items() if len(set(c)) > 1
    }
    if len(trials) < MIN_TRIALS or len({trial.evaluation.score.mean for trial in trials}) < 2 or not kinds:
        return {}
    study = optuna.create_study(direction="maximize")
    for n, trial in enumerate(trials):
        params = {name: columns[name][n] for name in kinds}
        study.add_trial(
            optuna.create_trial(params=params, distributions=dict(kinds), value=trial.evaluation.score.mean)
        )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _importance(importances: dict[str, float], axes: Any) -> None:
    axes.barh(list(importances)[::-1], list(importances.values())[::-1], color=BLUE)
    axes.set(title="What set the better half of the trials apart", xlabel="importance (PED-ANOVA)")


def _reliability(name: str, role: RoleReport, axes: Any) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY, label="perfect")
    for (label, bins), colour in zip(role.reliability.items(), (ORANGE, GREEN), strict=True):
        values, rates, shares = zip(*bins, strict=True)
        axes.plot(values, rates, color=colour, label=label)
        axes.scatter(values, rates, [15 + 250 * share for share in shares], colour)
    title = f"The {name} on {role.test_states} test states (area: share of states)"
    axes.set(title=title, xlabel="value given", ylabel="share that can win", xlim=(-0.03, 1.03), ylim=(-0.05, 1.05))


def _losses(report: Report, axes: Any) -> None:
    depths = range(1, max(loss.depth for loss in report.losses) + 1)
    below = [0] * len(depths)
    for cause, colour in zip(CAUSES, (BLUE, ORANGE, GREY), strict=True):
        counts = [sum((loss.cause, loss.depth) == (cause, depth) for loss in report.losses) for depth in depths]
        axes.bar(depths, counts, bottom=below, color=colour, label=cause)
        below = [a + b for a, b in zip(below, counts, strict=True)]
    basis = "by the task's oracle" if report.losses[0].by_oracle else "by their finished answers"
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        title=f"Where failed searches lost the answer, {basis}", xlabel="depth", ylabel="test problems", xticks=depths
    )
