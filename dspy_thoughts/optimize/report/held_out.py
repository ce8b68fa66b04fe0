"""The last step of a tuning, and the only one that touches the test problems."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, get_origin

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluation import Evaluation, Result, Scorer
from dspy_thoughts.eval.evaluator import Valued, reliability, report_by_depth
from dspy_thoughts.eval.intervals import paired_gain
from dspy_thoughts.eval.metrics import is_solved
from dspy_thoughts.eval.progress import counting
from dspy_thoughts.eval.running import Run, client_for, do_all, is_timed
from dspy_thoughts.eval.states import judged
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.baselines import EMPTY_ANSWER
from dspy_thoughts.optimize.budget.reserve import Reserve, cost_of
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.candidate import UNTUNED, RoleCandidate, predictors_of
from dspy_thoughts.optimize.prompts.compiler import CompiledRole, RoleCompiler
from dspy_thoughts.optimize.prompts.halving import Objective, Tried
from dspy_thoughts.optimize.report.report import RoleReport
from dspy_thoughts.optimize.rivals import Rival
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.roles.evaluators.base import ScoringContext
from dspy_thoughts.runtime.copying import copy_of

# A role is measured on at most this many states, from searches that stop once they have this many of each label.
MEASURED_STATES = 200
ENOUGH = 24
ENOUGH_BY_ROLLOUTS = 6


def compare_methods(
    methods: Mapping[str, dspy.Module],
    rivals: Mapping[str, Rival],
    test: Sequence[dspy.Example],
    scorer: Scorer,
    budget: TuningBudget,
    reserve: Reserve,
) -> dict[str, Evaluation]:
    """Evaluate every method on the same problems: all of them, or as many as the cap pays for."""
    results: dict[str, list[Result]] = {name: [] for name in (*rivals, *methods)}
    done, timed = 0, [methods["tuned"], *(rival.program for rival in rivals.values())]

    def run(name: str, problems: Sequence[dspy.Example]) -> None:
        found = rivals[name].evaluate(problems, scorer) if name in rivals else scorer.evaluate(methods[name], problems)
        results[name] += found.results

    with budget.share("The test"):
        while done < len(test):
            # The costs are estimates, so under a cap a first few problems are made sure of before the rest.
            size = max(1, min(reserve.affordable(), 2 + 2 * done)) if budget.is_capped else len(test)
            order = sorted(results, key=lambda name: name not in ("untuned", "tuned"))
            jobs = [partial(run, name, test[done : done + size]) for name in order]
            count = counting(scorer.progress, "Testing", len(jobs))
            do_all(
                client_for(methods["untuned"]),
                jobs,
                in_turn=budget.is_capped or any(map(is_timed, timed)),
                count=count,
            )
            done = len(results["tuned"])
            reserve.costs = {name: cost_of(found) for name, found in results.items()}
    # With no problem that all have had, the comparison of those that got so far is still worth having.
    done = done or len(results["tuned"])
    found = {name: Evaluation.of(some[:done]) for name, some in results.items() if done and len(some) >= done}
    return _empty_answer(methods["untuned"], test[:done], scorer) | found


def _empty_answer(student: dspy.Module, test: Sequence[dspy.Example], scorer: Scorer) -> dict[str, Evaluation]:
    if not test or not isinstance(student, SearchModule) or scorer.asks_a_judge(student):
        return {}
    if scorer.metric is is_solved:
        return {}
    kinds = {name: get_origin(field.annotation) for name, field in student.signature.output_fields.items()}
    if not all(kind in (list, set, dict) for kind in kinds.values()):
        return {}
    nothing = Run(dspy.Prediction(**{name: kind() for name, kind in kinds.items() if kind}), [], {})
    return {EMPTY_ANSWER: scorer.score_all(student, test, [nothing] * len(test))}


def describe_role(
    student: SearchModule, tuned: SearchModule, name: str, role: CompiledRole, prompt: RoleCandidate | None
) -> RoleReport:
    before, after = (predictors_of(search.role(name)) for search in (student, tuned))
    fitted = tuned.own_roles()[name].fields if name in tuned.own_roles() else {}
    return RoleReport(
        prompt=prompt.name if prompt else UNTUNED,
        note=role.note,
        instructions=tuple("\n".join(p.signature.instructions for p in side) for side in (before, after)),
        demos=tuple(sum(len(p.demos) for p in side) for side in (before, after)),
        train_states=len(role.train_keys),
        sources=role.sources,
        rules=fitted.get("tuned_rules", {}),
        unquoted=fitted.get("unquoted", []),
        rollouts=role.rollouts,
        on_problems=role.on_problems,
        answer_ranking=role.answer_ranking,
        finetuning=role.finetuning,
    )


def measure_role(
    report: RoleReport, compiler: RoleCompiler, student: SearchModule, target: SearchPath, name: str, role: CompiledRole
) -> None:
    """Measure a role before and after, in the tuned program, on the test problems or on the states met there."""
    tuned, states = target.search, list[LabelledState]()
    if not role.on_problems:
        # A tuned tree has searched every test problem already, so an oracle labels all its states for nothing.
        free = tuned.labelling in ("chains", "steps") and name == "evaluator"
        by_oracle = None if free else ENOUGH
        enough = by_oracle if compiler.labeller.by_oracle(target, name) else ENOUGH_BY_ROLLOUTS
        if not (
            states := compiler.labels(
                target, name, "test", enough, 0.5, compiler.given_for(target, name)["test"]
            ).states
        ):
            report.note = "the test problems gave it no labelled state"
            return
    objective = compiler.objective(
        target, name, states, "test", MEASURED_STATES // (1 if name == "evaluator" else 4), Random(0)
    )
    items = [item for group in objective.groups for item in group]
    compiler.labeller.scorer.progress(f"Testing the {name}", 0, 1)
    is_value = bool(states and states[0].is_value)
    before, after = (
        _judged(own, items) if is_value else _tried(objective, own, name, items) for own in (student, tuned)
    )
    report.test_states, report.before, report.after = len(items), objective.score(before), objective.score(after)
    trained_on = set(role.train_keys)
    report.shared_states = sum(state.key in trained_on for state in items) if states else 0
    if is_value:
        report.reliability = {"before": reliability(before), "after": reliability(after)}
        report.depths_before = report_by_depth(before, *student.pruning())
        report.depths_after = report_by_depth(after, *tuned.pruning())
    else:
        report.gain = paired_gain(*([score for _, score in tried] for tried in (after, before)))
    rival = next((prompt for prompt in role.finalists if prompt.name != UNTUNED), None)
    if rival and report.prompt == UNTUNED and not report.trained:
        report.passed_over = objective.score(objective.run(rival, items))


def _judged(search: SearchModule, states: Sequence[LabelledState]) -> list[Valued]:
    with client_for(search).open() as client:
        return judged(search.role("evaluator"), ScoringContext(client, search), states)


def _tried(objective: Objective, search: SearchModule, name: str, items: Sequence[Any]) -> Tried:
    """Try the role that this search has, with its own model, in the objective's search."""
    target = objective.target.search.deepcopy()
    target.set_role(name, copy_of(search.role(name)))
    own = replace(objective, target=objective.target.holding(target))
    return own.run(RoleCandidate.of(UNTUNED, target.role(name)), items)
