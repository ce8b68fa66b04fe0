"""Report on each role of the selected program: its labels, its prompt, and its own score."""

from collections import Counter

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in
from dspy_thoughts.optimize.candidate import same_fields
from dspy_thoughts.optimize.context import TuningContext
from dspy_thoughts.optimize.prompts.compiler import CompiledRole
from dspy_thoughts.optimize.report.held_out import describe_role, measure_role
from dspy_thoughts.optimize.report.report import RoleReport
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.study.merge_plans import LEARNT
from dspy_thoughts.optimize.training_report import CascadeReport
from dspy_thoughts.records.partial_gold import gold_names
from dspy_thoughts.roles.base import Role


def role_report(context: TuningContext, target: SearchPath, name: str, is_called: bool) -> RoleReport:
    student, budget = searches_in(context.plan.student)[target.path], context.budget
    role = context.roles.get((target.path, name), CompiledRole())
    if name == "aggregator" and context.choice.point.get(LEARNT):
        report = describe_role(student, target.search, name, role, None)
        fields = sum(map(len, context.records.trials[0].fields))
        return report.model_copy(update={"trained": True, "train_states": fields, "sources": {"gold records": fields}})
    report = describe_role(
        student, target.search, name, role, context.space.candidate(target.path, name, context.choice.point)
    )
    if student.labelling == "chunks":
        report.sources = _sources_of_chunks(context, target, report.sources)
    report.trained = bool(role.training and role.training.train_states and _is_trained(target.search))
    if not role.finalists:
        report.note = role.note or context.plan.why_not(target.path, name)
        return report
    if not is_called:
        report.note = "the tuned program never called it in the test"
    elif not same_fields(student, target.search, name):
        report.note = "the tuned strategy goes step by step, with demos cut from the compiled chains"
    else:
        cuts = len(budget.cut_short)
        with budget.share(f"Testing the {name}"):
            measure_role(report, context.compiler, student, target, name, role)
        if report.after is None and len(budget.cut_short) > cuts:
            report.note = "the cap left no room for that"
    return report


def _sources_of_chunks(context: TuningContext, target: SearchPath, sources: dict[str, int]) -> dict[str, int]:
    """Chunks are labelled with no rollout: by the right answers or, where a search has none, by the final metric."""
    outputs = target.search.signature.output_fields
    has_gold = not target.path and any(gold_names(example.keys(), outputs) for example in context.plan.data.train)
    name = "the metric" if not has_gold else "gold or taught records" if context.lessons.answers else "gold records"
    found = Counter[str]()
    for source, count in sources.items():
        found[name if source in ("rollouts", "gold records") else source] += count
    return dict(found)


def is_cascade(search: SearchModule) -> bool:
    return "evaluator" in search.roles() and len(search.role("evaluator").layers()) > 1


def _is_trained(search: SearchModule) -> bool:
    return any(part.fields.get("weights") for _, part in search.role("evaluator").named_sub_modules(Role))


def cascade_reports(context: TuningContext, tuned: dspy.Module) -> dict[str, CascadeReport]:
    reports = {path: role.training for (path, _), role in context.roles.items() if role.training}
    for path, report in reports.items():
        if not (report.note or is_cascade(search := searches_in(tuned)[path]) or _is_trained(search)):
            report.note = "the study found no band at which the cascade does as well"
    return reports
