"""The tables and notes of a report that its summary leaves out."""

import math
from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from dspy_thoughts.eval.tables import methods_table, table
from dspy_thoughts.optimize.baselines import NO_CASCADE
from dspy_thoughts.optimize.report.ablations import NO_EVALUATOR
from dspy_thoughts.optimize.report.findings import Findings, RoleReport
from dspy_thoughts.optimize.report.summary import remarks, summary
from dspy_thoughts.optimize.study.merge_plans import MODELS
from dspy_thoughts.optimize.training_report import FinetuneReport
from dspy_thoughts.search.views.terminal import as_text


def details(report: Findings) -> Iterator[RenderableType]:
    if "tuned" in report.test:
        methods = {_label(report, name): evaluation for name, evaluation in report.test.items()}
        yield methods_table(methods, f"Held-out problems (n={report.test['tuned'].score.n}), with 95% intervals")
        if len(points := report.error_by_share()) > 1:
            shown = dict(min(points, key=lambda point: abs(point[0] - share)) for share in (0.25, 0.5, 0.75, 1))
            errors = ", ".join(f"{error:.2f} on {share:.0%}" for share, error in shown.items())
            yield Text(f"Error on its most confident answers: {errors}.")
    if report.models:
        ranked = sorted(report.models.items(), key=lambda pair: -pair[1].score.mean)
        rows = [[name, own.score, f"{own.tokens:,.0f}", own.cost and f"{own.cost:.5f}"] for name, own in ranked]
        yield table("Each model alone, on the held-out problems", ["model", "score", "tokens", "dollars"], rows)
    if report.by_field:
        yield _fields_table(report)
    if report.ablations:
        yield _ablations_table(report)
    if any(role.train_states for role in report.roles.values()):
        yield _roles_table(report)
    for name, role in report.roles.items():
        yield from (Text(as_text(line)) for line in _role_notes(name, role))
        if role.depths_after:
            yield _depths_table(name, role)
    yield from (Text(as_text(line)) for line in _cascade_notes(report))
    if any(trial.is_plan for trial in report.front):
        yield _plans_table(report)
    elif len(report.front) > 1:
        front = {trial.name: trial.evaluation for trial in report.front}
        yield methods_table(front, "Best score for each cost, on the validation problems")
    yield from (Text(as_text(line)) for line in _selection(report))
    if causes := Counter(loss.cause for loss in report.losses):
        counts = ", ".join(f"{cause} ({count})" for cause, count in causes.most_common())
        yield Text(f"Where it failed, the answer was: {counts}")
    on_screen = " ".join(summary(report))
    yield from (Text(as_text(note)) for note in remarks(report) if note not in on_screen)
    cached = max(0, report.calls - report.sent_calls)
    yield Text(f"Tuning sent {report.sent_calls:,} calls ({report.sent_tokens:,} tokens). {cached:,} more were cached.")


def _label(report: Findings, name: str) -> str:
    facts = ", ".join(str(own[name]) for own in (report.samples, report.teleprompters) if name in own)
    return f"{name} ({facts})" if facts else name


def _plans_table(report: Findings) -> RenderableType:
    """Show the front of merged models, with one row for each doubling of the cost."""
    shown = {
        math.floor(math.log2(trial.evaluation.cost or trial.evaluation.tokens or 1)): trial for trial in report.front
    }
    rows = []
    for trial in shown.values():
        found, models = trial.evaluation, trial.point.get(MODELS, [trial.baseline or "as given"])
        names = ", ".join(model.rpartition("/")[2] for model in models)
        rows.append(
            [found.score, f"{found.calls:.1f}", f"{found.tokens:,.0f}", found.cost and f"{found.cost:.5f}", names]
        )
    columns = ["score", "calls", "tokens", "dollars", "models, in the order of asking"]
    return table(f"Best score for each cost, cross-validated on {found.score.n} problems", columns, rows)


def _fields_table(report: Findings) -> RenderableType:
    shown = [name for name in (*report.rivals, report.best_baseline(), "untuned", "tuned") if name in report.by_field]
    rows = []
    for key in report.by_field["tuned"]:
        best = max(report.models, key=lambda model: report.by_field[model].get(key, 0), default=None)
        alone = best and f"{report.by_field[best].get(key, 0):.2f} {best}"
        rows.append([key, *(report.by_field[str(name)].get(key) for name in shown), alone])
    return table(
        "F1 by field on the held-out problems, counting only equal values",
        ["field", *map(str, shown), "best model for it"],
        rows,
    )


def _ablations_table(report: Findings) -> RenderableType:
    rows, tested = [], report.test["tuned"].score.n
    for name, ablation in report.ablations.items():
        label = "random values for the evaluator" if name == NO_EVALUATOR else f"the untuned {name}"
        problems = ablation.score.n if ablation.score.n < tested else None
        rows.append([label, ablation.score, f"{ablation.gain:+.2f}", f"{ablation.evaluation.tokens:,.0f}", problems])
    columns = ["tuned program with", "score", "tuned's gain", "tokens", "problems"]
    return table("Ablations, on the held-out problems", columns, rows)


def _selection(report: Findings) -> Iterator[str]:
    if found := report.evidence:
        figures = f"{found.gain:+.2f} over the untuned program (95% lower bound {found.low:+.2f}, n={found.problems})"
        allowance = f" As it is cheaper, the bound had to exceed {found.needed:+.2f}." if found.needed else ""
        if found.holds:
            yield f"Selected trial {found.trial}: {figures}.{allowance}"
        else:
            yield f"Kept the untuned program. Trial {found.trial} gains {figures}.{allowance}"
    settings = [f"{name}={value}" for name, value in report.settings.items() if value or "models." not in name]
    yield f"Settings: {', '.join(settings) or 'as given'}"


def _cascade_notes(report: Findings) -> Iterator[str]:
    for path, found in report.cascades.items():
        name = "The cheap evaluator" + (f" of {path}" if path else "") + (f" ({found.method})" if found.method else "")
        dollars = f", ${found.dollars:.2f}" if found.dollars else ""
        states = f"{found.train_states:,} labelled states"
        yield (
            f"{name} took {found.seconds / 60:.1f} minutes and {found.calls:,} calls ({found.tokens:,} tokens{dollars})"
            + (f", and learnt from {states}." if found.train_states else ".")
        )
        if found.cheap_ranking is not None:
            yield (
                f"On validation states it ranks a winner above a loser {found.cheap_ranking:.0%} of the time, "
                f"and the prompted one {found.prompted_ranking:.0%}."
            )
        for method, ranking in found.rivals.items():
            yield f"Also tried: {method}, with {ranking:.0%}."
        if found.note:
            yield f"The prompted evaluator is kept: {found.note}."
    if NO_CASCADE in report.test:
        repaid = report.repaid_after()
        yield "The cascade saves nothing." if repaid is None else f"Those calls are repaid after {repaid:,} problems."


def _role_notes(name: str, role: RoleReport) -> Iterator[str]:
    if role.note:
        yield f"The {name} {'was not measured' if role.train_states else 'was not tuned'}: {role.note}."
    if role.rules:
        yield f"The {name} merges {', '.join(f'{path} by {rule}' for path, rule in role.rules.items())}."
    if role.unquoted:
        yield f"These fields need no quotation: {', '.join(role.unquoted)}."
    if role.finetuning:
        yield from _finetuning_notes(name, role.finetuning)
    if role.passed_over is not None:
        yield f"Validation kept the untuned {name}. The best compiled one scores {role.passed_over:.2f}."
    if ranking := role.answer_ranking:
        verdict = "so the study could have it weigh votes" if (ranking.low or 0) > 0.5 else "which may be chance"
        yield (
            f"On {ranking.n} validation problems, the {name} ranks a right answer above a wrong one {ranking:.0%} of "
            f"the time, {verdict}."
        )
    if role.shared_states:
        yield f"Of the {name}'s {role.test_states} test states, {role.shared_states} were also trained on."
    before, after = role.instructions
    if before != after:
        yield f"The {name}'s instructions were:\n{before}\nThey are now:\n{after}"


def _finetuning_notes(name: str, found: FinetuneReport) -> Iterator[str]:
    if found.examples:
        learnt = f"{found.examples:,} examples from {len(found.problems):,} problems"
        yield f"The {name}'s model was fine-tuned on {learnt}, in {found.seconds / 60:.1f} minutes."
    if found.score is not None:
        yield f"In validation it scores {found.score:.2f}, and the best prompt {found.prompted:.2f}."


def _roles_table(report: Findings) -> RenderableType:
    rows = [
        [
            name,
            "trained" if role.trained else role.prompt,
            None if len(set(role.instructions)) == 1 else "new",
            None if role.trained else role.demos,
            ", ".join(f"{count:,} by {source}" for source, count in role.sources.items()) or None,
            f"{role.test_states} {'problems' if role.on_problems else 'states'}" if role.test_states else None,
            (role.before, role.after),
            role.gain,
        ]
        for name, role in report.roles.items()
        if role.train_states
    ]
    columns = ["role", "prompt", "instructions", "demos", "train states", "tested on", "score", "gain"]
    return table("Roles, before -> after, on held-out problems", columns, rows)


def _depths_table(name: str, role: RoleReport) -> RenderableType:
    figures = ("auroc", "calibration_error", "wrongly_pruned")
    rows = [
        [after.depth, after.states, after.winners, *((getattr(before, name), getattr(after, name)) for name in figures)]
        for before, after in zip(role.depths_before, role.depths_after, strict=True)
    ]
    columns = ["depth", "states", "winners", "AUROC", "calibration error", "winners wrongly pruned"]
    return table(f"The {name} by depth, before -> after", columns, rows)
