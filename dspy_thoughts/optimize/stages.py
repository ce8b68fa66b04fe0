"""The stages of an optimization. Each is done once, by whichever worker comes to it first."""

from functools import partial

import dspy
import numpy as np

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.chain_of_thought import ChainOfThought
from dspy_thoughts.modules.pipelines import within
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.modules.tuning import HeldOutTest
from dspy_thoughts.optimize.baselines import Baselines, expected_costs, in_place_of_searches, tune_baselines
from dspy_thoughts.optimize.budget.reserve import WITH_DEMOS, cost_of
from dspy_thoughts.optimize.build_report import build_program, build_report
from dspy_thoughts.optimize.candidate import with_candidate
from dspy_thoughts.optimize.compile_steps import Step
from dspy_thoughts.optimize.context import TuningContext
from dspy_thoughts.optimize.look_back import restore_pages
from dspy_thoughts.optimize.migrations import upgrade_choice
from dspy_thoughts.optimize.prompts.compiler import CompiledRole
from dspy_thoughts.optimize.record_stages import add_merge_trials, learn_to_merge
from dspy_thoughts.optimize.records.gold import judged_fields
from dspy_thoughts.optimize.report.artifacts import Learnt
from dspy_thoughts.optimize.report.report import Report
from dspy_thoughts.optimize.rival_stages import add_rivals, check_rivals, rivals_key
from dspy_thoughts.optimize.sanity_check import check_input_fits, check_something_scores, check_verdicts_are_readable
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.study.choice import Choice, choose
from dspy_thoughts.optimize.study.study import Study
from dspy_thoughts.optimize.study.trials import Trial
from dspy_thoughts.optimize.teaching import TEACHER, Lessons
from dspy_thoughts.optimize.unseen import UnseenProblems

PILOT_PROBLEMS = 3
# Of what is left of the cap beyond the test's part. What a stage does not use passes to the next.
PILOT_SHARE, TEACHER_SHARE, ROLES_SHARE, BASELINES_SHARE = 0.3, 0.5, 0.7, 0.25
# A role that the student does not call as it stands gets this much of another's share. The study may yet turn it on.
IDLE_ROLE_WEIGHT = 0.1


def run_stages(context: TuningContext) -> dspy.Module:
    """Return the tuned program, with its report."""
    for stage in check_rivals, estimate_costs, sanity_check, ask_teacher, compile_roles, learn_to_merge:
        stage(context)
    for stage in compile_baselines, run_study, add_merge_trials, select_program:
        stage(context)
    return test_and_log(context)


def estimate_costs(context: TuningContext) -> None:
    """Under a cap, measure the cost per problem, so that enough is kept for the test."""
    if not context.budget.is_capped:
        return
    kind = tuple[list[list[float]], list[str]]
    (untuned, chain), context.called_roles = context.checkpoint("pilot", kind, partial(_pilot, context))
    context.reserve.costs |= {"untuned": np.array(untuned), "tuned": untuned * WITH_DEMOS}
    if context.plan.has_chain_baselines:
        context.reserve.costs |= expected_costs(context.plan.student, np.array(chain))


def _pilot(context: TuningContext) -> tuple[list[list[float]], list[str]]:
    """Return the highest cost per problem of the student and of a chain of thought, and the roles that are called."""
    plan, called = context.plan, set[str]()
    costs = [np.nan_to_num(context.budget.cap, posinf=0) * [1, 1, 1, 0], np.zeros(4)]
    programs = [plan.student]
    if plan.has_chain_baselines:
        programs.append(in_place_of_searches(plan.student, ChainOfThought))
    with context.budget.share("Measuring costs", PILOT_SHARE):
        for index, program in enumerate(programs):
            evaluation = context.scorer.evaluate(program, plan.data.val[:PILOT_PROBLEMS], "Measuring costs")
            costs[index] = cost_of(evaluation.results, np.max)
            called.update(role for result in evaluation.results for role in result.calls_by_role)
    return [cost.tolist() for cost in costs], sorted(called)


def sanity_check(context: TuningContext) -> None:
    if context.store.count("role/") or context.store.count("study/"):
        return
    with context.budget.share("Sanity check", PILOT_SHARE, keep=context.reserve.amount()):
        check_input_fits(context.plan)
        check_verdicts_are_readable(context.plan)
        check_something_scores(context.plan)


def ask_teacher(context: TuningContext) -> None:
    """Add the problems that a teacher labels to those that roles are compiled on. Nothing is scored on them."""
    if not (teacher := context.plan.teacher):
        return
    work = partial(teacher.answer, context.budget, context.scorer.progress)
    with context.budget.share("Asking the teacher", TEACHER_SHARE, keep=context.reserve.amount()):
        context.lessons = context.checkpoint("lessons", Lessons, work)
    context.reserve.costs[TEACHER] = np.array(context.lessons.cost)
    context.compiler = context.compiler_on(context.plan.data.train + teacher.examples(context.lessons))


def compile_roles(context: TuningContext) -> None:
    """Run each role's steps, with the best candidates of the roles before it in place."""
    plan = context.plan
    jobs = [(path, name, step) for path, name in plan.roles() for step in plan.steps(path, name)]
    weights = [0 if step.is_idle else 1 if name in context.called_roles else IDLE_ROLE_WEIGHT for _, name, step in jobs]
    with context.budget.share("Compiling", ROLES_SHARE, keep=context.reserve.amount()):
        for done, job in enumerate(jobs):
            with context.budget.share("Compiling", weights[done] / (sum(weights[done:]) or 1) or 1):
                _run_step(context, *job)
    for (path, name), role in context.roles.items():
        context.space.add_role(path, name, role)


def _run_step(context: TuningContext, path: str, name: str, step: Step) -> None:
    target, so_far = SearchPath(context.compiled, path), context.roles.get((path, name), CompiledRole())
    work = partial(step.compile, context.compiler_for(step), target, name, so_far)
    if not (role := context.checkpoint(step.checkpoint_name(within(path, name), so_far), CompiledRole | None, work)):
        return
    context.roles[path, name] = role
    for candidate in role.finalists:
        candidate.remember(context.plan.models())
    if role.finalists:
        context.compiled = target.holding(with_candidate(target.search, name, role.finalists[0])).program
    if role.finalists and not (role.training or role.finetuning):
        context.prompts[within(path, name)] = role


def compile_baselines(context: TuningContext) -> None:
    plan = context.plan
    if not plan.has_chain_baselines:
        return
    earlier = context.warm_start.learnt.baselines if context.warm_start else {}
    work = partial(tune_baselines, plan.student, context.compiler, context.replay, earlier)
    with context.budget.share("Tuning the baselines", BASELINES_SHARE, keep=context.reserve.amount()):
        context.baselines = context.checkpoint("baselines", Baselines, work)
    context.reserve.costs |= {name: np.array(cost) for name, cost in context.baselines.costs.items()}


def run_study(context: TuningContext) -> None:
    plan = context.plan

    def log_trial(trial: Trial) -> None:
        if not trial.pruned:
            plan.reporter.best = max(plan.reporter.best or 0, trial.evaluation.score.mean)
        context.run_logger.trial(trial, context.program(trial.point, trial))

    study = Study(
        plan.goal,
        context.space,
        context.val,
        context.scorer,
        context.replay,
        context.store,
        context.budget,
        context.reserve,
        log_trial,
        context.warm_start.points() if context.warm_start else [],
    )
    context.trials, context.study_was_capped = study.run(digest(plan.budget))


def select_program(context: TuningContext) -> None:
    upgrade_choice(context.store, [*(trial.point for trial in context.trials), context.space.nearest()], context.key)
    context.choice = context.store.once(f"choice/{context.key(None)}", Choice, partial(_select, context))


def _select(context: TuningContext) -> Choice:
    space, limit = context.space, context.plan.goal.token_limit
    unseen = UnseenProblems(context.plan, context.val, context.replay, context.budget, context.reserve)
    choice = choose(context.trials, limit, lambda trial: len(unseen.of(trial)), unseen.gaps)
    return choice or Choice(point={} if space.holds_student else space.nearest())


def test_and_log(context: TuningContext) -> dspy.Module:
    plan, point = context.plan, context.choice.point
    tuned, key = context.program(point), context.key(point)
    report = context.store.once(f"report/{key}", Report, partial(build_report, context))
    if (rivals := rivals_key(context)) or report.rivals:
        key += f"+{rivals}"
        report = context.store.once(f"compared/{key}", Report, partial(add_rivals, context, report))
    tuned.report = report
    restore_pages(context, report.failures)
    report._build = partial(build_program, context, report.samples)
    if isinstance(tuned, SearchModule) and (tested := report.test.get("tuned")):
        results = [(result.confidence, result.score) for result in tested.results]
        # A learnt merge was cross-validated on all the labelled problems, which are more than the test has.
        fields = tuned.tuning.test.fields if tuned.tuning.test else []
        if not fields:
            fields = judged_fields(tuned, context.scorer, plan.data.test, tested)
            if not point and (untuned := context.trial_at(point)):  # It learnt nothing from the validation problems.
                fields += judged_fields(tuned, context.scorer, context.val, untuned.evaluation)
        tuned.tuning.test = HeldOutTest(program=str(identity_of(tuned)), results=results, fields=fields)
    earlier = context.warm_start.learnt.train if context.warm_start else ()
    learnt = Learnt(
        roles=context.prompts,
        baselines=context.baselines.roles,
        train=sorted({*map(problem_id, context.compiler.data.train), *earlier}),
    )
    context.run_logger.result(key, tuned, point, report, learnt, context.budget.replies)
    return tuned
