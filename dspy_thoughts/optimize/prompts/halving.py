"""Find a role's best prompts by successive halving, on labelled states or on whole problems."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

import dspy

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.evaluator import rival_ranking
from dspy_thoughts.eval.progress import Progress, counting
from dspy_thoughts.eval.running import client_for, do_all
from dspy_thoughts.eval.states import judged
from dspy_thoughts.modules.pipelines import within
from dspy_thoughts.optimize.candidate import UNTUNED, RoleCandidate, with_candidate
from dspy_thoughts.optimize.prompts.teleprompters import grade
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.roles.evaluators.base import ScoringContext
from dspy_thoughts.runtime.asks import Ask

FINALISTS = 2
# A first round on fewer items than this would drop prompts by chance.
MIN_ITEMS = 4

Tried = list[tuple[Any, float]]


@dataclass
class Objective:
    """Scores candidate prompts for one role."""

    target: SearchPath
    role: str
    groups: Sequence[Sequence[Any]]
    """Items that belong together, such as the states of one beam."""

    def run(self, prompt: RoleCandidate, items: Sequence[Any]) -> Tried:
        raise NotImplementedError

    def score(self, tried: Tried) -> float:
        return fmean(found for _, found in tried)


class OnStates(Objective):
    """Scores a prompt with one call for each state: an evaluator by its ranking, and other roles by mean grade."""

    def run(self, prompt: RoleCandidate, items: Sequence[LabelledState]) -> Tried:
        search = self.target.search.deepcopy()
        search.set_role(self.role, role := prompt.on(search.role(self.role)))
        with client_for(search).open() as client:
            if all(state.is_value for state in items):
                return judged(role.layers()[-1], ScoringContext(client, search, calibrated=False), items)
            replies = client.ask([Ask(self.role, search.predictor(self.role), state.inputs) for state in items])
        outputs = [{} if reply.fault else reply.outputs for reply in replies]
        jobs = [partial(grade, state, reply) for state, reply in zip(items, outputs, strict=True)]
        grades = do_all(client_for(search), jobs, in_turn=all(state.source != "rollouts" for state in items))
        return [(state, found.score) for state, found in zip(items, grades, strict=True)]

    def score(self, tried: Tried) -> float:
        return rival_ranking(tried) if tried[0][0].is_value else super().score(tried)


@dataclass
class OnProblems(Objective):
    """Scores a prompt by the final metric, for a role whose single replies cannot be graded more cheaply."""

    scorer: Scorer

    def run(self, prompt: RoleCandidate, items: Sequence[dspy.Example]) -> Tried:
        program = self.target.holding(with_candidate(self.target.search, self.role, prompt)).program
        return list(zip(items, self.scorer.evaluate(program, items).scores, strict=True))


@dataclass
class SuccessiveHalving:
    """Runs all prompts on a quarter of the items, the better half on half, and so on. It can stop at any point."""

    objective: Objective
    prompts: list[RoleCandidate]
    tried: dict[str, Tried] = field(default_factory=dict)

    def run(self, progress: Progress, in_turn: bool) -> None:
        """With `in_turn` the prompts run one at a time, so that some finish a round that a cap interrupts."""
        role = within(self.objective.target.path, self.objective.role)
        groups, start = self.objective.groups, 0
        for rung, share in enumerate((4, 2, 1), 1):
            end = max(-(-len(groups) // share), min(MIN_ITEMS, len(groups)))
            if not (items := [item for group in groups[start:end] for item in group]):
                continue
            jobs = [partial(self._try, prompt, items) for prompt in self.prompts]
            count = counting(progress, f"Trying {role} prompts, round {rung}", len(jobs))
            do_all(client_for(self.objective.target.program), jobs, in_turn=in_turn, count=count)
            self.prompts, start = self.ranked()[: max(FINALISTS, -(-len(self.prompts) // 2))], end

    def _try(self, prompt: RoleCandidate, items: list[Any]) -> None:
        """Run the prompt and record its results. Halve its demos while they overflow the model's context."""
        tried, overflows = self._run(prompt, items)
        if overflows and prompt.name != UNTUNED:
            _, unavoidable = self._run(prompt.with_demos(0), items)
            while overflows > unavoidable and prompt.demos:
                prompt.wordings = prompt.with_demos(prompt.demos // 2).wordings
                tried, overflows = self._run(prompt, items)
        self.tried[prompt.name] = self.tried.get(prompt.name, []) + tried

    def _run(self, prompt: RoleCandidate, items: list[Any]) -> tuple[Tried, int]:
        with client_for(self.objective.target.program).open() as client:
            return self.objective.run(prompt, items), client.bad_replies["too_long"]

    def scores(self) -> dict[str, float]:
        """Return the scores of the prompts tried so far, by name, on the items that all have been run on."""
        started = [prompt.name for prompt in self.prompts if prompt.name in self.tried]
        common = min((len(self.tried[name]) for name in started), default=0)
        return {name: self.objective.score(self.tried[name][:common]) for name in started}

    def ranked(self) -> list[RoleCandidate]:
        """Return the prompts tried so far, best first."""
        scores = self.scores()
        return sorted((own for own in self.prompts if own.name in scores), key=lambda own: -scores[own.name])
