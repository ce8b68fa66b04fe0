"""Test the selected program beside its rivals, and put the report together."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import dspy
import numpy as np

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.pipelines import searches_in, within
from dspy_thoughts.optimize.baselines import (
    EQUAL_VOTE,
    NO_CASCADE,
    VOTE,
    as_trials,
    names_for,
    one_run_of,
    teleprompter_of,
)
from dspy_thoughts.optimize.budget.reserve import cost_of
from dspy_thoughts.optimize.context import TuningContext
from dspy_thoughts.optimize.equal_cost import CostMatch, checks_paths, rival_name, rival_program
from dspy_thoughts.optimize.look_back import look_back
from dspy_thoughts.optimize.report.ablations import Ablation, ablated_programs, roles_called, run_ablations
from dspy_thoughts.optimize.report.held_out import compare_methods
from dspy_thoughts.optimize.report.records import best_models, scores_by_field, single_model
from dspy_thoughts.optimize.report.report import Report
from dspy_thoughts.optimize.role_reports import cascade_reports, is_cascade, role_report
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.store import FIGURES
from dspy_thoughts.optimize.study.choice import recommend
from dspy_thoughts.optimize.study.trials import Trial, best_trial
from dspy_thoughts.optimize.teaching import TEACHER

# A smaller share of the cap that is left over is not worth a note.
NOTABLE_REST = 0.1

Samples = Mapping[str, int]
"""By the name of a baseline, how many samples or paths it has."""


def build_report(context: TuningContext) -> Report:
    plan, budget, point = context.plan, context.budget, context.choice.point
    tuned, best = context.program(point), context.trial_at(point)
    samples, validated = _match_cost(context, tuned, best)
    baselines = as_trials(validated)
    recommended = recommend(best, baselines, plan.goal.token_limit)

    alone = {name: single_model(context.space, name) for name in context.records.single_models if plan.baselines}
    methods = _methods(context, samples) | alone
    test = compare_methods(methods, plan.rivals, plan.data.test, context.scorer, budget, context.reserve)
    models = {name: test.pop(name) for name in alone if name in test}
    test = {title: models[name] for title, name in _best_models(context).items() if name in models} | test
    tested, rival = test.get("tuned"), rival_name(tuned)
    if tested and rival in test:
        samples[rival], test[rival] = _top_up(context, tested, samples[rival], test[rival])
    called = roles_called(tested) if tested else set()
    failures, losses = look_back(context, tuned, tested) if tested else ([], [])
    ablations, missing = _ablations(context, tested) if tested and plan.ablations else ({}, [])
    roles = {
        within(path, name): role_report(context, SearchPath(tuned, path), name, name in called)
        for path, search in searches_in(tuned).items()
        for name in search.roles()
        if name in searches_in(plan.student)[path].roles()
    }
    return Report(
        test=test,
        ablations=ablations,
        roles=roles,
        settings={name: value for name, value in point.items() if not name.endswith(".prompt")},
        trials=context.trials,
        baselines=baselines,
        samples=samples,
        teleprompters=_teleprompters(context, tuned, test),
        rivals={name: rival.identity for name, rival in plan.rivals.items() if name in test},
        baselines_cut_short=context.baselines.cut_short,
        evidence=context.choice.evidence,
        recommended=recommended,
        best_trial=best.number if best else None,
        problems={name: len(examples) for name, examples in plan.data._asdict().items()},
        notes=[*_cap_notes(context, tested, missing), *_other_notes(context, best)],
        seconds=budget.spent()[3],
        study=context.store.study,
        models=models,
        by_field=scores_by_field(tuned, plan.data.test, test | models),
        failures=failures,
        losses=losses,
        cascades=cascade_reports(context, tuned),
        taught=(len(context.lessons.answers), len(plan.teacher.problems)) if plan.teacher else None,
        **spending(context),
    )


def spending(context: TuningContext) -> dict[str, Any]:
    """Return the report's fields on what the whole tuning has cost so far."""
    account = context.store.account()
    return {
        "calls": round(account["counted_calls"]),
        "tokens": round(account["counted_tokens"]),
        "sent_calls": round(account["calls"]),
        "sent_tokens": round(account["tokens"]),
        "sent_dollars": account["dollars"] if context.plan.is_priced else None,
    }


def _teleprompters(context: TuningContext, tuned: dspy.Module, tested: Iterable[str]) -> dict[str, str]:
    chains, searches = context.baselines.prompts, searches_in(tuned)
    # Paths are made by the search's own generator.
    at_equal_cost = [
        context.space.candidate(path, "generator", context.choice.point) if checks_paths(search) else chains.get(path)
        for path, search in searches.items()
    ]
    prompts = {name: list(chains.values()) for name in (f"tuned {one_run_of(context.plan.student)}", VOTE)}
    prompts[rival_name(tuned)] = list(filter(None, at_equal_cost))
    return {name: teleprompter_of(prompts[name]) for name in tested if name in prompts}


def build_program(context: TuningContext, samples: Samples, which: str | Trial) -> dspy.Module:
    """Build a trial's program, a method of the test or an ablation."""
    if isinstance(which, Trial) and not which.baseline:
        return context.program(which.point)
    name = which.baseline if isinstance(which, Trial) else which
    if name and name in context.plan.rivals:
        return context.plan.rivals[name].program
    if (model := _best_models(context).get(name or "", name)) in context.records.single_models:
        return context.with_model_names(single_model(context.space, str(model)))
    programs = _methods(context, samples)
    if name not in programs:
        programs |= ablated_programs(context.space, context.choice.point)
    if name not in programs:
        raise ValueError(f"There is no method {name!r}. Choose from: {', '.join([*context.plan.rivals, *programs])}.")
    return programs[name] if name == TEACHER else context.with_model_names(programs[name])


def _best_models(context: TuningContext) -> dict[str, str]:
    chosen = context.trial_at(context.choice.point)
    return best_models(context.records.single_models, chosen.evaluation if chosen else None)


def _methods(context: TuningContext, samples: Samples) -> dict[str, dspy.Module]:
    plan, space, point = context.plan, context.space, context.choice.point
    tuned = context.program(point)
    methods: dict[str, dspy.Module] = {}
    baselines = context.baselines.model_copy(update={"samples": samples.get(VOTE, context.baselines.samples)})
    if plan.has_chain_baselines:
        methods |= {name: baselines.program(plan.student, name) for name in names_for(plan.student)}
    if (rival := rival_name(tuned)) in samples:
        methods[rival] = _rival(context, tuned, samples[rival])
    if plan.teacher:
        methods[TEACHER] = plan.teacher.search
    methods["untuned"] = space.program({})
    cascaded = [path for path, search in searches_in(tuned).items() if is_cascade(search)]
    if cascaded and plan.trainer:
        methods[NO_CASCADE] = space.program(point | {within(path, "band"): 1.0 for path in cascaded})
    return methods | {"tuned": tuned}


def _rival(context: TuningContext, tuned: dspy.Module, samples: int) -> dspy.Module:
    return rival_program(context.plan.student, tuned, context.baselines.prompts, samples)


def _match_cost(
    context: TuningContext, tuned: dspy.Module, best: Trial | None
) -> tuple[dict[str, int], dict[str, Evaluation]]:
    """Size the rival to the selected trial's cost. Returns the baselines' samples and validation results."""
    plan, name = context.plan, rival_name(tuned)
    validated = dict(context.baselines.validated)
    samples = {VOTE: context.baselines.samples} if plan.has_chain_baselines and VOTE in names_for(plan.student) else {}
    if not (plan.baselines and best) or context.space.chooses_models:
        return samples, validated

    def validate(size: int) -> Evaluation:
        context.scorer.progress(f"Validating: {name}", 0, 1)
        return Evaluation.of(context.replay.results(_rival(context, tuned, size), plan.data.val))

    match = CostMatch(best.evaluation, validated.get(f"tuned {one_run_of(plan.student)}"))
    cost = cost_of(best.evaluation.results)
    with context.budget.share("Matching the search's cost", keep=context.reserve.amount(cost)):
        match.run(validate)
    if name == EQUAL_VOTE and VOTE in validated:
        # A vote between the small ones and the search's cost may be the best buy.
        votes = {size: found for size, found in match.results.items() if size > 2} | {samples[VOTE]: validated[VOTE]}
        trials = [Trial(number=size, point={}, pruned=False, evaluation=found) for size, found in votes.items()]
        pick = best_trial(trials) or trials[-1]
        samples[VOTE], validated[VOTE] = pick.number, pick.evaluation
    if name != EQUAL_VOTE or match.samples not in (1, samples.get(VOTE)):
        samples[name] = match.samples
        context.reserve.costs[name] = cost
        if match.final:
            validated[name] = match.final
    return samples, validated


def _top_up(context: TuningContext, tested: Evaluation, samples: int, rival: Evaluation) -> tuple[int, Evaluation]:
    """Give the rival more samples if it came out cheaper in the test. This goes by cost alone, and never by score."""
    tuned, problems = context.program(context.choice.point), context.plan.data.test[: tested.score.n]
    match = CostMatch(tested, None)

    def evaluate(size: int) -> Evaluation:
        if size == samples:
            return rival
        return context.scorer.evaluate(_rival(context, tuned, size), problems, f"Testing: {rival_name(tuned)}")

    with context.budget.share("The test"):
        match.run(evaluate, samples)
    return max(match.results.items(), key=lambda pair: pair[0], default=(samples, rival))


def _ablations(context: TuningContext, tested: Evaluation) -> tuple[dict[str, Ablation], list[str]]:
    """Return the ablations, and the names of those that the cap left out."""
    programs = ablated_programs(context.space, context.choice.point, roles_called(tested))
    ablations = run_ablations(programs, context.plan.data.test, tested, context.scorer, context.budget)
    return ablations, [name for name in programs if name not in ablations]


def _cap_notes(context: TuningContext, tested: Evaluation | None, missing_ablations: list[str]) -> Iterator[str]:
    plan, trials = context.plan, len(context.trials)
    cut = [f"the {within(*key)}" for key, role in context.roles.items() if role.cut_short]
    if context.baselines.cut_short:
        cut.append("the baselines")
    if cut:
        yield f"The cap cut short the tuning of {', '.join(cut)}."
    if trials < plan.goal.trials and (context.study_was_capped or not context.records.trials):
        why = "The cap ended the study" if context.study_was_capped else "The study found no new point to try"
        yield f"{why} after {trials} of {plan.goal.trials} trials. This is the best program so far."
    if context.study_was_capped and trials < 2 and any(role.finalists for role in context.roles.values()):
        yield "No compiled prompt had a whole trial. Raise the cap, or use fewer validation problems."
    if (count := tested.score.n if tested else 0) < len(plan.data.test):
        yield f"The cap paid for {count} of the {len(plan.data.test)} test problems."
    if missing_ablations:
        yield f"The cap left no room for the ablations of: {', '.join(missing_ablations)}."
    if (cut or context.study_was_capped) and (rest := _unspent(context)):
        yield (
            f"Of the cap, {rest} are unspent. They were held back for checking the best trial and for the test, at an "
            "estimate made before either ran. Fewer test problems would leave the study more."
        )


def _unspent(context: TuningContext) -> str | None:
    """Describe what is left of the tightest cap, if that is much."""
    cap, left = context.budget.cap, context.budget.left()
    shares = {n: left[n] / cap[n] for n in np.flatnonzero(np.isfinite(cap) & (cap > 0))}
    tightest = min(shares, key=shares.__getitem__, default=None)
    if tightest is None or shares[tightest] < NOTABLE_REST:
        return None
    unit = (*FIGURES, "seconds")[tightest]
    return f"{left[tightest]:,.{2 if unit == 'dollars' else 0}f} {unit}"


def _other_notes(context: TuningContext, best: Trial | None) -> Iterator[str]:
    plan, limit = context.plan, context.plan.goal.token_limit
    for key, role in context.roles.items():
        yield from (f"In compiling the {within(*key)}, {fault}" for fault in role.faults)
    if context.records.note:
        yield context.records.note
    chains = {within(path, "generator") for path, s in searches_in(plan.student).items() if s.labelling == "chains"}
    if steps := sum(state.role in chains and "state" in state.inputs for state in plan.states):
        yield f"{steps} of your states teach single steps, which only a step-wise student learns from."
    if (errors := context.scorer.errors).count:
        yield f"The metric raised on {errors.count} predictions, which scored 0. One was {errors.first}."
    if limit is not None and not (best and not best.pruned and best.evaluation.tokens <= limit):
        yield f"No trial kept within {limit:,} tokens a problem. This is the cheapest."
    if earlier := sum(bool(report.test) for report in context.store.all("report/", Report)):
        yield f"This study's test problems have been used {earlier + 1} times, as it was extended."
