"""What each part of the tuning is worth: the tuned program on the test problems, with that part undone."""

from collections.abc import Collection, Mapping, Sequence

import dspy
from pydantic import BaseModel

from dspy_thoughts.eval.evaluation import Evaluation, Result, Scorer
from dspy_thoughts.eval.intervals import Estimate, is_clear, paired_gain
from dspy_thoughts.modules.pipelines import searches_in, with_searches, within
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.candidate import UNTUNED
from dspy_thoughts.optimize.study.merge_plans import LEARNT
from dspy_thoughts.optimize.study.space import Point, Space
from dspy_thoughts.roles.evaluators.trained import TRAINED

NO_EVALUATOR, SETTINGS = "no evaluator", "settings"
# Under a cap, so that little is lost when it is reached.
PROBLEMS_PER_BATCH = 4
# These are read off the tuned evaluator's scale, so they are undone with it.
EVALUATOR_SETTINGS = ("threshold", "sure", "near_cut")


class Ablation(BaseModel):
    """The tuned program with one part undone."""

    evaluation: Evaluation
    gain: Estimate
    """What the part adds: the tuned program's score less this one, paired by problem."""
    is_clear: bool

    @property
    def score(self) -> Estimate:
        return self.evaluation.score


def roles_called(evaluation: Evaluation) -> set[str]:
    """A trained evaluator is called without a request."""
    called = {role for result in evaluation.results for role in result.calls_by_role}
    return called | {"evaluator"} if TRAINED in evaluation.calls_by_model else called


def ablated_programs(space: Space, point: Point, called: Collection[str] | None = None) -> dict[str, dspy.Module]:
    """Return a program for each part that can make a difference. With `called`, other roles are left out."""
    tuned, programs = space.program(point), {}
    searches = searches_in(tuned)
    if called is None or "evaluator" in called:
        programs[NO_EVALUATOR] = with_searches(tuned, {path: search.unguided() for path, search in searches.items()})
    for path, search in searches.items():
        for role in search.roles():
            without = _without_role(space, point, path, role)
            has_rules = role == "aggregator" and search.merges_chunks_by_field  # They make no call.
            if without is not None and (called is None or role in called or has_rules):
                programs[within(path, role)] = space.program(without)
    if point.get(LEARNT):  # A vote on the fields of all the same models.
        return programs | {"aggregator": space.program(point | {LEARNT: None})}
    prompts = {name: value for name, value in point.items() if name.endswith((".prompt", ".demos"))}
    as_given = space.program(prompts)
    if _settings_of(as_given) != _settings_of(tuned):
        programs[SETTINGS] = as_given
    return programs


def run_ablations(
    programs: Mapping[str, dspy.Module],
    test: Sequence[dspy.Example],
    tuned: Evaluation,
    scorer: Scorer,
    budget: TuningBudget,
) -> dict[str, Ablation]:
    """Run each on the problems that the tuned program had, or on as many as its share of the cap pays for."""
    ablations, test = {}, test[: tuned.score.n]
    size = PROBLEMS_PER_BATCH if budget.is_capped else len(test)
    for done, (name, program) in enumerate(programs.items()):
        results: list[Result] = []
        with budget.share("The ablations", 1 / (len(programs) - done)):
            for start in range(0, len(test), size):
                results += scorer.evaluate(program, test[start : start + size], f"Ablation: {name}").results
        if results:
            evaluation = Evaluation.of(results)
            pair = tuned.scores[: len(results)], evaluation.scores
            ablations[name] = Ablation(evaluation=evaluation, gain=paired_gain(*pair), is_clear=is_clear(*pair))
    return ablations


def _without_role(space: Space, point: Point, path: str, role: str) -> Point | None:
    """Return the point with the role as the student had it, or None if it is so already."""
    candidate = space.candidate(path, role, point)
    if not candidate or (candidate.name == UNTUNED and not candidate.role):
        return None
    names = [f"{role}.demos", *(EVALUATOR_SETTINGS if role == "evaluator" else ())]
    undone = {within(path, name) for name in names}
    return {name: value for name, value in point.items() if name not in undone} | {within(path, f"{role}.prompt"): None}


def _settings_of(program: dspy.Module) -> list[object]:
    searches = searches_in(program).values()
    return [
        (own.settings, own.role_settings(), list(own.models), [role.lm for role in own.predictors()])
        for own in searches
    ]
