"""The report, for a terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from dspy_thoughts.eval.tables import methods_table, table
from dspy_thoughts.optimize.baselines import NO_CASCADE
from dspy_thoughts.search.views.text import as_text

if TYPE_CHECKING:
    from dspy_thoughts.optimize.report.report import Report, RoleReport

FINDINGS = {1: "helped", 0: "made no clear difference", -1: "hurt"}


def parts(report: "Report") -> Iterator[RenderableType]:
    yield _roles_table(report)
    for name, role in report.roles.items():
        yield from (Text(as_text(line)) for line in _role_notes(name, role))
        if role.depths_after:
            yield _depths_table(name, role)
    settings = [(name, value) for name, value in report.settings.items() if value or "models." not in name]
    yield Text("Settings: " + (", ".join(f"{name}={value}" for name, value in settings) or "as given"))
    if len(report.front) > 1:
        front = {trial.name: trial.evaluation for trial in report.front}
        yield methods_table(front, "Best score for each cost, on the validation problems")
    yield from map(Text, _choice(report))
    if "tuned" in report.test:
        yield methods_table(report.test, f"Held-out problems (n={report.test['tuned'].score.n}), with 95% intervals")
        yield Text("\n".join(verdicts(report)))
        yield from (Text(as_text(fault)) for fault in report.test["tuned"].faults)
        if (error := (tuned := report.test["tuned"]).confident_error) is not None:
            yield Text(f"Its error is {error:.2f} on its more confident half, and {1 - tuned.score.mean:.2f} on all.")
    if causes := Counter(loss.cause for loss in report.losses):
        yield Text(
            "Where it failed, the answer was: " + ", ".join(f"{cause} ({n})" for cause, n in causes.most_common())
        )
    yield from map(Text, _cascade_notes(report))
    yield from map(Text, report.notes)
    dollars = f", ${report.sent_dollars:.2f}" if report.sent_dollars else ""
    yield Text(
        f"Tuning took {report.seconds / 60:.1f} minutes and sent {report.sent_calls:,} calls ({report.sent_tokens:,} "
        f"tokens{dollars}); {max(0, report.calls - report.sent_calls):,} more came from the cache."
    )


def verdicts(report: "Report") -> Iterator[str]:
    for subject, name in (("Tuning", "untuned"), ("Search", report.rival())):
        if name:
            gain, finding = report.gain(name), FINDINGS[report.finding(name)]
            few = not report.finding(name) and (gain.low or 0) * (gain.high or 0) > 0
            doubt = ", of which too few differ to be sure" if few else ""
            yield f"{subject} {finding}: {gain:+.2f} against {name}, paired on {gain.n} problems{doubt}."
    if report.detectable_gain and not report.finding():
        yield f"A test of this size is likely to miss a gain of less than {report.detectable_gain:.2f}."


def _choice(report: "Report") -> Iterator[str]:
    if found := report.evidence:
        verdict = (
            f"Trial {found.trial} is chosen. It" if found.holds else f"The untuned program stands. Trial {found.trial}"
        )
        yield (
            f"{verdict} gains {found.gain:+.2f} on {found.problems} problems, allowing for luck, and at least "
            f"{found.low:+.2f} with 95% confidence. It had to be above {found.needed + 0:+.2f}"
            + (", as it is cheaper." if found.needed else ".")
        )
    if report.recommended != "tuned":
        rival = next((trial.evaluation for trial in report.baselines if trial.name == report.recommended), None)
        figures = rival and f", which scores {rival.score.mean:.2f} in validation for {rival.tokens:,.0f} tokens"
        yield f"Recommended: {report.recommended}{figures or ''}. These problems do not show that search pays."


def _cascade_notes(report: "Report") -> Iterator[str]:
    for path, found in report.cascades.items():
        name = f"The cheap evaluator of {path}" if path else "The cheap evaluator"
        dollars, states = f", ${found.dollars:.2f}" * bool(found.dollars), f"{found.train_states:,} labelled states"
        yield (
            f"{name} took {found.seconds / 60:.1f} minutes and {found.calls:,} calls ({found.tokens:,} tokens{dollars})"
            + (f", and learnt from {states}." if found.train_states else ".")
        )
        if found.cheap_ranking is not None:
            yield (
                f"On validation states it ranks a winner above a loser {found.cheap_ranking:.0%} of the time, "
                f"and the prompted one {found.prompted_ranking:.0%}."
            )
        if found.note:
            yield f"The prompted evaluator is kept: {found.note}."
    if NO_CASCADE in report.test:
        repaid = report.repaid_after()
        yield "The cascade saves nothing." if repaid is None else f"Those calls are repaid after {repaid:,} problems."


def _role_notes(name: str, role: "RoleReport") -> Iterator[str]:
    if role.note:
        yield f"The {name} {'is not measured' if role.train_states else 'stays untuned'}: {role.note}."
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


def _roles_table(report: "Report") -> RenderableType:
    rows = [
        [
            name,
            role.prompt,
            "same" if len(set(role.instructions)) == 1 else "new",
            role.demos,
            ", ".join(f"{count} by {source}" for source, count in role.sources.items()) or None,
            f"{role.test_states} {'problems' if role.on_problems else 'states'}" if role.test_states else None,
            (role.before, role.after),
            role.gain,
        ]
        for name, role in report.roles.items()
    ]
    columns = ["role", "prompt", "instructions", "demos", "train states", "tested on", "score", "gain"]
    return table("Roles, before -> after, on held-out problems", columns, rows)


def _depths_table(name: str, role: "RoleReport") -> RenderableType:
    figures = ("auroc", "calibration_error", "wrongly_pruned")
    rows = [
        [after.depth, after.states, after.winners, *((getattr(before, name), getattr(after, name)) for name in figures)]
        for before, after in zip(role.depths_before, role.depths_after, strict=True)
    ]
    columns = ["depth", "states", "winners", "AUROC", "calibration error", "winners wrongly pruned"]
    return table(f"The {name} by depth, before -> after", columns, rows)
