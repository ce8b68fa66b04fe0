"""The cheaper methods that a tuned search has to beat, tuned on the same problems."""

import re
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.chain_of_thought import ChainOfThought
from dspy_thoughts.modules.direct import Direct
from dspy_thoughts.modules.pipelines import searches_in, with_searches, within
from dspy_thoughts.modules.react import LimitedReAct
from dspy_thoughts.modules.self_consistency import SelfConsistency
from dspy_thoughts.optimize.budget.reserve import WITH_DEMOS, cost_of
from dspy_thoughts.optimize.budget.tuning_budget import Amount
from dspy_thoughts.optimize.candidate import UNTUNED, RoleCandidate, with_candidate
from dspy_thoughts.optimize.prompts.compiler import CompiledRole, RoleCompiler
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.study.replay import Replay
from dspy_thoughts.optimize.study.trials import Trial
from dspy_thoughts.runtime.asks import model_of
from dspy_thoughts.search.settings import THINKING

DIRECT, CHAIN, ONE_RUN, REACT, VOTE = "direct", "chain of thought", "one run", "ReAct", "tuned self-consistency"
EQUAL_VOTE, EQUAL_PATHS = "vote at equal cost", "paths at equal cost"
NO_CASCADE, EMPTY_ANSWER = "tuned, with no cascade", "empty answer"
SINGLE_RUNS = [tuned + name for name in (CHAIN, ONE_RUN, REACT) for tuned in ("", "tuned ")]
BEST_AT_PRICE, BEST_MODEL = "best model at this price", "best model"
NAMES = (DIRECT, *SINGLE_RUNS, VOTE, EQUAL_VOTE, EQUAL_PATHS, BEST_AT_PRICE, BEST_MODEL)
SAMPLES = (3, 5, 9)
# A demo holds a whole chain of thought, so a few are as long as many of a search's.
DEMOS, CANDIDATES = 4, 3
TELEPROMPTERS = {
    "demos": "LabeledFewShot",
    "labeled": "LabeledFewShot",
    "bootstrap": "BootstrapFewShot",
    "random-search": "BootstrapFewShotWithRandomSearch",
    "copro": "COPRO",
    "mipro": "MIPROv2",
    "simba": "SIMBA",
    "gepa": "GEPA",
}


class Baselines(BaseModel):
    prompts: dict[str, RoleCandidate] = {}
    """The generator's, by the path of the search that it stands in for."""
    samples: int = SAMPLES[0]
    costs: dict[str, list[float]] = {}
    cut_short: bool = False
    roles: dict[str, CompiledRole] = {}
    validated: dict[str, Evaluation] = {}

    def program(self, student: dspy.Module, name: str) -> dspy.Module:
        if name == VOTE:
            return in_place_of_searches(student, SelfConsistency, self.prompts, samples=self.samples)
        prompts = self.prompts if name.startswith("tuned") else None
        return in_place_of_searches(student, Direct if name == DIRECT else ChainOfThought, prompts)


def teleprompter_of(prompts: Iterable[RoleCandidate]) -> str:
    """Name what made these prompts: `demos-2` is a draw of `LabeledFewShot`, and `labeled+gepa` two in turn."""
    steps = [re.sub(r"-\d+$", "", step) for prompt in prompts for step in prompt.name.split("+")]
    used = [TELEPROMPTERS.get(step, step) for step in steps if step not in (UNTUNED, "no-demos")]
    return " + ".join(dict.fromkeys(used)) or "no teleprompter"


def as_trials(validated: Mapping[str, Evaluation]) -> list[Trial]:
    return [
        Trial(number=-n, point={}, pruned=False, evaluation=evaluation, baseline=name)
        for n, (name, evaluation) in enumerate(validated.items(), 1)
    ]


def one_run_of(student: dspy.Module) -> str:
    """Return what a single run with the student's own tools, or of its own module, is called."""
    searches = searches_in(student).values()
    if any(search.tools for search in searches):
        return REACT
    return ONE_RUN if any(search.searches_a_module for search in searches) else CHAIN


def names_for(student: dspy.Module) -> list[str]:
    both = [name := one_run_of(student), f"tuned {name}"]
    return [DIRECT, *both, VOTE] if name == CHAIN else both


def expected_costs(student: dspy.Module, one_run: Amount) -> dict[str, Amount]:
    """Return what each baseline is taken to cost on a problem, until that is measured."""
    factors = {f"tuned {one_run_of(student)}": WITH_DEMOS, VOTE: SAMPLES[1] * WITH_DEMOS}
    return {name: factors.get(name, 1) * one_run for name in names_for(student)}


def in_place_of_searches(
    student: dspy.Module, method: type[SearchModule], prompts: dict[str, RoleCandidate] | None = None, **settings: Any
) -> dspy.Module:
    searches, prompts = searches_in(student), prompts or {}
    replaced = {path: in_place_of(search, method, prompts.get(path), **settings) for path, search in searches.items()}
    return with_searches(student, replaced)


def in_place_of(
    search: SearchModule, method: type[SearchModule], prompt: RoleCandidate | None, **settings: Any
) -> SearchModule:
    """Build a simpler method with the search's task, model, tools or module."""
    generator = getattr(search, "generator", search)
    options = search.settings.model_dump(include={"concurrency", "adapter", "max_tokens", *THINKING}) | settings
    if field := getattr(search.settings, "split", None):
        options["truncate"] = field
    searched = generator if search.searches_a_module else search.task
    if search.tools:
        searched = LimitedReAct(search.signature, search.tools, search.settings)
    if search.tools or search.searches_a_module:
        options["signature"] = search.task
    simpler = method(searched, lm=model_of(generator, search.default_lm()), **options)
    return with_candidate(simpler, "generator", prompt) if prompt else simpler


def tune_baselines(
    student: dspy.Module, compiler: RoleCompiler, replay: Replay, earlier: Mapping[str, CompiledRole]
) -> Baselines:
    """Compile the single run as a search's generator is, and then add samples for as long as that helps."""
    recipe, budget, scorer, val = compiler.recipe, compiler.budget, compiler.labeller.scorer, compiler.data.val
    recipe = replace(
        recipe, demos=min(recipe.demos, DEMOS), fewer_if_long=False, candidates=min(recipe.candidates, CANDIDATES)
    )
    named, single = copy(scorer), one_run_of(student)
    named.progress = lambda stage, *count: scorer.progress(f"{single[0].upper()}{single[1:]}. {stage}", *count)
    labeller = replace(compiler.labeller, scorer=named, use_oracle=False)
    compiler = replace(compiler, recipe=recipe, labeller=labeller, given=(), earlier=earlier)
    found, cuts, paths, tuned = Baselines(), len(budget.cut_short), list(searches_in(student)), f"tuned {single}"
    with budget.share("Tuning the baselines", 0.7):
        for done, path in enumerate(paths if recipe.candidates else []):
            with budget.share("Tuning the baselines", 1 / (len(paths) - done)):
                role = compiler.compile(SearchPath(found.program(student, tuned), path), "generator")
                if role.finalists:
                    found.prompts[path], found.roles[within(path, "generator")] = role.finalists[0], role

    def validate(name: str, program: dspy.Module) -> Evaluation:
        scorer.progress(f"Validating: {name}", 0, 1)
        return Evaluation.of(replay.results(program, val))

    with budget.share("Tuning the baselines"):
        best = found.validated[tuned] = validate(tuned, found.program(student, tuned))
        for samples in SAMPLES if single == CHAIN else ():
            voted = validate(VOTE, in_place_of_searches(student, SelfConsistency, found.prompts, samples=samples))
            found.validated.setdefault(VOTE, voted)
            if voted.score.mean <= best.score.mean:
                break
            best, found.samples, found.validated[VOTE] = voted, samples, voted
        for name in (name for name in names_for(student) if name not in found.validated):
            found.validated[name] = validate(name, found.program(student, name))
    found.costs = {name: list(cost_of(evaluation.results)) for name, evaluation in found.validated.items()}
    found.cut_short = len(budget.cut_short) > cuts
    return found
