"""Run a trial beside the untuned program on the training problems that it has not learnt from."""

from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.optimize.budget.reserve import Reserve, cost_of
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.study.choice import MAX_UNSEEN
from dspy_thoughts.optimize.study.merge_plans import LEARNT
from dspy_thoughts.optimize.study.replay import Replay
from dspy_thoughts.optimize.study.trials import Trial


@dataclass(frozen=True)
class UnseenProblems:
    plan: Plan
    validated: Sequence[dspy.Example]
    replay: Replay
    budget: TuningBudget
    reserve: Reserve

    def of(self, trial: Trial) -> list[dspy.Example]:
        space, train = self.plan.space, self.plan.data.train
        learnt = [candidate.problems for candidate in space.candidates_at(trial.point)]
        if None in learnt or trial.point.get(LEARNT):
            return []
        seen = {id for problems in learnt for id in problems or ()} | set(map(problem_id, self.validated))
        return [example for example in train if problem_id(example) not in seen][:MAX_UNSEEN]

    def gaps(self, trial: Trial) -> list[float]:
        """Return its scores less the untuned program's, as far as the cap goes."""
        examples, gaps = self.of(trial), list[float]()
        programs = [self.plan.space.program(point) for point in (trial.point, {})]
        step = 2 if self.budget.is_capped else 32
        stage = f"Checking trial {trial.number} against the untuned program"
        with self.budget.share("Checking the best trial", keep=self.reserve.amount(cost_of(trial.evaluation.results))):
            for start in range(0, len(examples), step):
                self.plan.labeller.scorer.progress(stage, start, len(examples))
                after, before = (self.replay.results(program, examples[start : start + step]) for program in programs)
                gaps += [a.score - b.score for a, b in zip(after, before, strict=True)]
        return gaps
