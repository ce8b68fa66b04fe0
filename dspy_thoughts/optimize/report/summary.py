"""The report on one screen: what to use, how it compares, what each role added, and what to do next."""

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.optimize.baselines import BEST_AT_PRICE, BEST_MODEL
from dspy_thoughts.optimize.candidate import UNTUNED
from dspy_thoughts.optimize.finetuning import FINETUNE
from dspy_thoughts.optimize.report.ablations import NO_EVALUATOR, roles_called
from dspy_thoughts.optimize.report.findings import Findings, lost_to_bad_replies
from dspy_thoughts.optimize.report.next_step import next_step
from dspy_thoughts.optimize.rivals import RAISED
from dspy_thoughts.optimize.study.merge_plans import MODELS
from dspy_thoughts.optimize.study.trials import cost_ratio
from dspy_thoughts.optimize.teaching import TEACHER
from dspy_thoughts.search.views.terminal import as_text

# A command adds three lines of its own.
WIDTH, MAX_LINES = 100, 21
MAX_ROWS, MAX_NAME, LINES_PER_PARAGRAPH = 5, 28, 2
FINDINGS = {1: "helped", 0: "made no clear difference", -1: "hurt"}
DISCARDED = "The tuning was discarded: no trial was clearly better, so the prompts and settings are unchanged."


def summary(report: Findings) -> list[str]:
    """Return at most `MAX_LINES` lines. The remarks that do not fit are counted, and are among the details."""
    if "tuned" in report.test:
        opening = [DISCARDED if report.kept_untuned else "", _advice(report), _conflict(report)]
        findings = [_rival_finding(report), _search_finding(report), _roles(report)]
        head = [*_wrap(*opening), "", *_table(report), "", *_wrap(*findings)]
    else:
        head = [*_wrap(_untested(report)), ""]
    ending = _wrap(f"Next: {next_step(report)}")
    paragraphs = [_wrap(remark) for remark in remarks(report)]
    while paragraphs and len(head) + len(paragraphs[0]) + len(ending) < MAX_LINES:
        head += paragraphs.pop(0)
    more = f"{len(paragraphs)} more {'notes' if paragraphs[1:] else 'note'}" if paragraphs else "Details"
    dollars = f" (${report.sent_dollars:,.2f})" if report.sent_dollars else ""
    time = f"{report.seconds:.0f} seconds" if report.seconds < 120 else f"{report.seconds / 60:.0f} minutes"
    spent = f"Tuning took {time} and {report.sent_calls:,} calls{dollars}."
    return [*head, *ending, f"{spent} {more}: .details() or --verbose."]


def remarks(report: Findings) -> Iterator[str]:
    """Yield what else a reader should know, most important first."""
    if "tuned" not in report.test:
        yield from report.notes
        return
    yield from report.cap_notes[:1]
    yield from _failures(report)
    yield from report.test["tuned"].faults
    if report.recommended not in ("tuned", *report.rivals):
        yield f"In Python, get that baseline with .program({report.recommended!r})."
    if not report.kept_untuned and "untuned" in report.test:
        yield _comparison(report, "Tuning", "untuned")
    yield from _teaching(report)
    yield from (note for note in report.notes if note not in report.cap_notes[:1])
    yield from _finetuning(report)
    yield from _records(report)


def _advice(report: Findings) -> str:
    name = report.recommended
    if not (found := report.methods.get(name)):
        return f"Use {_title(report, name)}, going by validation. The cap left no room to test it."
    figures = f"{found.score.mean:.2f} on {found.score.n} held-out problems, for {_cost(found)} each"
    if name in report.rivals:
        return f"Keep {_title(report, name)}: this tuning found nothing worth the change. It scores {figures}."
    if name == "tuned":
        return f"Use {_title(report, name)}. It scores {figures}."
    return f"Use {_title(report, name)}, a baseline that validation prefers. It scores {figures}."


def _untested(report: Findings) -> str:
    program = "the untuned program" if report.kept_untuned else "the best program so far"
    return f"Nothing was tested, so there is no score and no advice on what to use. You have {program}."


def _table(report: Findings) -> list[str]:
    """Set the tuned program beside the methods that a reader would choose among."""
    rivals = sorted(report.rivals, key=lambda name: -report.test[name].score.mean)
    untuned = None if report.kept_untuned else "untuned"
    advised = ["tuned", report.recommended, report.better_than_recommended()]
    wanted = [*advised, *rivals[:1], report.best_baseline(), TEACHER, *rivals[1:], untuned]
    names = [name for name in dict.fromkeys(wanted) if name and name in report.methods][:MAX_ROWS]
    own = "untuned" if report.kept_untuned else "tuned"
    is_priced = any(report.methods[name].cost for name in names)
    rows = []
    for name in names:
        found = report.methods[name]
        row = {"": own if name == "tuned" else name, "score [95%]": str(found.score)}
        row |= {"calls": f"{found.calls:.1f}", "tokens": f"{found.tokens:,.0f}"}
        if is_priced:
            row["dollars"] = "?" if found.cost is None else f"{found.cost:.5f}"
        if name != "tuned":
            row |= {f"{own}'s gain": f"{report.gain(name):+.2f}", "clear": "yes" if report.finding(name) else "no"}
        rows.append(row)
    widths = {key: max(len(key), *(len(row.get(key, "")) for row in rows)) for key in rows[-1] if key}
    first = Column(max_width=max(8, WIDTH - sum(width + 2 for width in widths.values())), no_wrap=True)
    grid = Table(first, *(Column(Text(key), no_wrap=True) for key in widths), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text(_one_line(row.get(key, ""))) for key in ("", *widths)))
    console = Console(width=WIDTH, color_system=None, force_jupyter=False)
    return ["".join(part.text for part in line).rstrip() for line in console.render_lines(grid)]


def _search_finding(report: Findings) -> str:
    if not (baseline := report.best_baseline()):
        return "No baseline was tested, so whether search helped is not known."
    if report.finding(baseline) > 0 and (handicap := report.rival_handicap()):
        return f"Whether search helped is not known. The baseline could not run fairly: {handicap}."
    line, least = _comparison(report, "Search", baseline), report.least_detectable(baseline)
    if report.finding(baseline) or _too_few_differ(report, baseline):
        return line
    return f"{line} This test {f'may miss a gain under {least:.2f}' if least < 1 else 'is too small to show one'}."


def _comparison(report: Findings, subject: str, name: str) -> str:
    gain = f"{report.gain(name).mean:+.2f} against {_title(report, name)}{_ratio(report, name)}"
    doubt = " Too few problems differ to be sure." if _too_few_differ(report, name) else ""
    return f"{subject} {FINDINGS[report.finding(name)]}: {gain}.{doubt}"


def _too_few_differ(report: Findings, name: str) -> bool:
    """Return whether the interval excludes 0, though the permutation test does not agree."""
    gain = report.gain(name)
    return not report.finding(name) and (gain.low or 0) * (gain.high or 0) > 0


def _rival_finding(report: Findings) -> str:
    if not (name := max(report.rivals, key=lambda name: report.test[name].score.mean, default=None)):
        return ""
    program, finding = "Untuned" if report.kept_untuned else "Tuned", report.finding(name)
    if finding > 0 and report.failed_often(name):
        return f"No win is claimed over {_title(report, name)}, which failed on too many problems."
    verdict = {1: "is clearly better than", 0: "is not clearly different from", -1: "is clearly worse than"}[finding]
    return f"{program} {verdict} {_title(report, name)}: {report.gain(name).mean:+.2f}{_ratio(report, name)}."


def _ratio(report: Findings, name: str) -> str:
    other = report.test[name]
    ratio = cost_ratio(report.test["tuned"], other)
    return f", at {ratio:.{1 if ratio >= 1 else 2}f} times its cost" if other.tokens else ""


def _roles(report: Findings) -> str:
    gains = []
    for name, ablation in sorted(report.ablations.items(), key=lambda pair: -abs(pair[1].gain.mean)):
        verdict = "clear" if ablation.is_clear else "not clear"
        gains.append(f"{_part(report, name)} {ablation.gain.mean:+.2f} ({verdict})")
    called = roles_called(report.test["tuned"])
    used = {n: own for n, own in report.roles.items() if n.rpartition(".")[2] in called or own.trained or own.rules}
    others = {name: role for name, role in used.items() if name not in report.ablations}
    changed = [name for name, role in others.items() if role.prompt != UNTUNED or role.trained]
    unchanged = [] if report.kept_untuned else [name for name in others if name not in changed]
    unmeasured = [_part(report, name) for name in changed]
    groups = {"What each part added": gains, "Changed, with no ablation": unmeasured, "Not tuned": unchanged}
    return " ".join(f"{title}: {', '.join(items)}." for title, items in groups.items() if items)


def _part(report: Findings, name: str) -> str:
    if name in report.roles and report.roles[name].prompt.startswith(FINETUNE):
        return f"fine-tuned {name}"
    return "evaluator over random scores" if name == NO_EVALUATOR else name


def _conflict(report: Findings) -> str:
    if not (better := report.better_than_recommended()):
        return ""
    winner, loser = report.test[better], report.methods[report.recommended]
    return (
        f"The test conflicts with this advice: {better} scores {winner.score.mean:.2f} for {_cost(winner)}, "
        f"against {loser.score.mean:.2f} for {_cost(loser)}."
    )


def _failures(report: Findings) -> Iterator[str]:
    for name in report.rivals:
        results, title = report.test[name].results, _title(report, name)
        if errors := [result.status_reason for result in results if result.stop_reason == RAISED]:
            yield f"{title} raised on {len(errors)} of {len(results)} problems, which scored 0: {errors[0]}"
        if errors := [result.metric_error for result in results if result.metric_error]:
            yield f"The metric raised on {len(errors)} answers of {title}, which scored 0: {errors[0]}"
    lost = {name: lost_to_bad_replies(found) for name, found in report.test.items() if name != "tuned"}
    if counts := [f"{name} ({count})" for name, count in lost.items() if count]:
        yield f"Problems with no answer, because of empty, cut off or unreadable replies: {', '.join(counts)}."


def _teaching(report: Findings) -> Iterator[str]:
    if not (report.taught and TEACHER in report.test):
        return
    labelled = "The teacher labelled {:,} of {:,} rows.".format(*report.taught)
    if (repaid := report.teaching_repaid_after()) is None:
        yield f"{labelled} The student costs no less, so teaching is never repaid."
    else:
        yield f"{labelled} This tuning is repaid after {repaid:,} problems."


def _finetuning(report: Findings) -> Iterator[str]:
    for name, role in report.roles.items():
        if role.finetuning and role.finetuning.note:
            yield f"The {name} has no fine-tuned model: {role.finetuning.note}."


def _records(report: Findings) -> Iterator[str]:
    if models := report.settings.get(MODELS):
        yield f"The search asks, in this order: {', '.join(models)}."
    if weakest := report.weakest_fields()[:3]:
        yield f"Its weakest fields, by F1: {', '.join(f'{key} {score:.2f}' for key, score in weakest)}."


def _title(report: Findings, name: str) -> str:
    """Name a method, with its samples, its teleprompter or its model."""
    if name == "tuned":
        return "the untuned program" if report.kept_untuned else "the tuned program"
    if name in (BEST_MODEL, BEST_AT_PRICE):
        model = next((model for model, found in report.models.items() if found == report.test.get(name)), None)
        return f"the {name} ({model})" if model else name
    samples = f"{report.samples[name]} samples" if report.samples.get(name, 0) > 1 else None
    facts = ", ".join(filter(None, [samples, report.teleprompters.get(name)]))
    short = _one_line(name)
    if name in report.rivals and len(short) > MAX_NAME:
        short = f"…{short[1 - MAX_NAME :]}"
    return f"{short} ({facts})" if facts else short


def _cost(evaluation: Evaluation) -> str:
    return f"${evaluation.cost:.5f}" if evaluation.cost else f"{evaluation.tokens:,.0f} tokens"


def _wrap(*paragraphs: str) -> list[str]:
    wrapper = textwrap.TextWrapper(WIDTH, max_lines=LINES_PER_PARAGRAPH, placeholder=" …", break_on_hyphens=False)
    return [line for paragraph in paragraphs for line in wrapper.wrap(_one_line(paragraph))]


def _one_line(text: str) -> str:
    return " ".join(as_text(text).split())
