"""The cheaper methods that a tuned search has to beat, tuned on the same problems."""

from copy import copy
from dataclasses import replace
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.chain_of_thought import ChainOfThought
from dspy_thoughts.modules.direct import Direct
from dspy_thoughts.modules.pipelines import searches_in, with_searches
from dspy_thoughts.modules.self_consistency import SelfConsistency
from dspy_thoughts.optimize.budget.reserve import cost_of
from dspy_thoughts.optimize.prompts.compiler import RoleCompiler
from dspy_thoughts.optimize.prompts.prompt import Prompt, with_prompt
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.scoring.values import model_of
from dspy_thoughts.search.settings import THINKING

CHAIN, VOTE = "tuned chain of thought", "tuned self-consistency"
NO_CASCADE = "tuned, with no cascade"
NAMES = ("direct", "chain of thought", CHAIN, VOTE)
SAMPLES = (3, 5, 9)
# A demo holds a whole chain of thought, so a few are as long as many of a search's.
DEMOS, CANDIDATES = 4, 3


class Baselines(BaseModel):
    prompts: dict[str, Prompt] = {}
    """The generator's, by the path of the search that it stands in for."""
    samples: int = SAMPLES[0]
    costs: dict[str, list[float]] = {}
    cut_short: bool = False

    def programs(self, student: dspy.Module) -> dict[str, dspy.Module]:
        return {
            "direct": in_place_of_searches(student, Direct),
            "chain of thought": in_place_of_searches(student, ChainOfThought),
            CHAIN: in_place_of_searches(student, ChainOfThought, self.prompts),
            VOTE: in_place_of_searches(student, SelfConsistency, self.prompts, samples=self.samples),
        }


def in_place_of_searches(
    student: dspy.Module, method: type[SearchModule], prompts: dict[str, Prompt] | None = None, **settings: Any
) -> dspy.Module:
    replaced = {}
    for path, search in searches_in(student).items():
        lm = model_of(getattr(search, "generator", search), search.default_lm())
        shared = search.settings.model_dump(include={"concurrency", "adapter", "max_tokens", *THINKING})
        replaced[path] = method(search.task, lm=lm, **shared, **settings)
        if prompt := (prompts or {}).get(path):
            replaced[path] = with_prompt(replaced[path], "generator", prompt)
    return with_searches(student, replaced)


def tune_baselines(student: dspy.Module, compiler: RoleCompiler) -> Baselines:
    """Compile the chain of thought as a search's generator is, and then add samples for as long as that helps."""
    recipe, budget, scorer, val = compiler.recipe, compiler.budget, compiler.labeller.scorer, compiler.data.val
    recipe = replace(
        recipe, demos=min(recipe.demos, DEMOS), fewer_if_long=False, candidates=min(recipe.candidates, CANDIDATES)
    )
    named = copy(scorer)
    named.progress = lambda stage, *count: scorer.progress(f"Chain of thought. {stage}", *count)
    labeller = replace(compiler.labeller, scorer=named, use_oracle=False)
    compiler = replace(compiler, recipe=recipe, labeller=labeller, given=())
    found, cuts, paths = Baselines(), len(budget.cut_short), list(searches_in(student))
    with budget.share("Tuning the baselines", 0.7):
        for done, path in enumerate(paths if recipe.candidates else []):
            with budget.share("Tuning the baselines", 1 / (len(paths) - done)):
                role = compiler.compile(SearchPath(found.programs(student)[CHAIN], path), "generator")
                if role.finalists:
                    found.prompts[path] = role.finalists[0]
    with budget.share("Tuning the baselines"):
        best = scorer.evaluate(found.programs(student)[CHAIN], val, "Validating: chain of thought")
        found.costs = {CHAIN: list(cost_of(best)), VOTE: list(found.samples * cost_of(best))}
        for samples in SAMPLES:
            program = in_place_of_searches(student, SelfConsistency, found.prompts, samples=samples)
            voted = scorer.evaluate(program, val, f"Validating: self-consistency of {samples}")
            if voted.score.mean <= best.score.mean:
                break
            best, found.samples, found.costs[VOTE] = voted, samples, list(cost_of(voted))
    found.cut_short = len(budget.cut_short) > cuts
    return found
