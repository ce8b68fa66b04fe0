"""The state that the stages of an optimization share, in one worker."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dspy

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.modules.pipelines import searches_in
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.modules.tuning import HeldOutTest
from dspy_thoughts.optimize.baselines import Baselines
from dspy_thoughts.optimize.budget.reserve import Reserve
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.compile_steps import Step
from dspy_thoughts.optimize.finetuning import FinetuneStep
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.prompts.calibrate import calibrate_confidence
from dspy_thoughts.optimize.prompts.compiler import CompiledRole, RoleCompiler
from dspy_thoughts.optimize.records.tuning import RecordTuning
from dspy_thoughts.optimize.report.run_logger import RunLogger
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.optimize.study.choice import Choice
from dspy_thoughts.optimize.study.replay import Replay
from dspy_thoughts.optimize.study.space import Point
from dspy_thoughts.optimize.study.trials import Trial
from dspy_thoughts.optimize.teaching import Lessons
from dspy_thoughts.optimize.warm_start import EarlierRun
from dspy_thoughts.scoring.calibration import vote_fingerprint


class TuningContext:
    def __init__(self, plan: Plan, store: Store, run_logger: RunLogger, warm_start: EarlierRun | None) -> None:
        self.plan, self.store, self.run_logger = plan, store, run_logger
        self.warm_start = warm_start
        self.space, self.scorer = plan.space, plan.labeller.scorer
        self.budget = TuningBudget(plan.budget, store)
        self.reserve = Reserve(self.budget, len(plan.data.test), tuned_runs=1 + plan.baselines + plan.ablations)
        self.replay = Replay(self.scorer, plan.goal.orders)
        earlier_roles = {}
        if warm_start:
            self.budget.replies.update(warm_start.replies())
            earlier_roles = warm_start.roles_for(plan.student)
        self.compiler = RoleCompiler(
            plan.recipe, plan.labeller, self.budget, plan.data, plan.states, earlier_roles, store.once
        )
        """Its training problems include those that a teacher labelled. The plan's have gold values."""
        plan.reporter.spent = self.budget.settled

        self.called_roles: list[str] = []
        """Those that the student called while its cost was measured."""
        self.lessons = Lessons()
        self.compiled = plan.student
        """The student with each role's best prompt."""
        self.roles: dict[tuple[str, str], CompiledRole] = {}
        """By the search's path and the role's name."""
        self.prompts: dict[str, CompiledRole] = {}
        """By `PATH.ROLE`, before any weights were trained. A warm start begins with these."""
        self.records = RecordTuning()
        self.val = plan.data.val
        """The problems that trials and baselines are scored on."""
        self.baselines = Baselines()
        self.trials: list[Trial] = []
        self.study_was_capped = False
        self.choice = Choice(point={})

    def checkpoint(self, name: str, kind: Any, work: Callable[[], Any]) -> Any:
        """Return a stage's stored result, or do the work. One that a cap cut short is done again under a higher cap."""
        cap, entry = self.budget.cap.tolist(), tuple[list[float], bool, kind]
        stored = self.store.all(f"{name}/", entry)
        stored.sort(key=lambda found: (found[1], [-limit for limit in found[0]]))
        for old_cap, was_cut, result in stored:
            if not was_cut or all(old >= new for old, new in zip(old_cap, cap, strict=True)):
                return result

        def run() -> Any:
            cuts = len(self.budget.cut_short)
            result = work()
            return cap, len(self.budget.cut_short) > cuts, result

        return self.store.once(f"{name}/{digest(self.plan.budget)}", entry, run)[2]

    def compiler_on(self, train: list[dspy.Example]) -> RoleCompiler:
        return replace(self.compiler, data=self.compiler.data._replace(train=train))

    def compiler_for(self, step: Step) -> RoleCompiler:
        """Leave out the problems that a model was fine-tuned on. There, an evaluator would meet only right replies."""
        if isinstance(step, FinetuneStep):
            return self.compiler
        reports = [own.finetuning for own in self.roles.values() if own.finetuning and not own.finetuning.note]
        learnt = {id for report in reports for id in report.problems}
        return self.compiler_on([example for example in self.compiler.data.train if problem_id(example) not in learnt])

    def key(self, point: Point | None) -> str:
        """Identify a result by the prompts, trials and cap that led to it."""
        return digest([self.space.edition, point, len(self.trials), self.plan.budget])

    def trial_at(self, point: Point) -> Trial | None:
        return next((trial for trial in self.trials if trial.point == point), None)

    def program(self, point: Point, trial: Trial | None = None) -> dspy.Module:
        """Build the program at a point, with its confidence calibrated on that trial's validation problems."""
        program = self.space.program(point)
        trial = trial or self.trial_at(point)
        results = trial.evaluation.results if trial else []
        search, *others = searches_in(program).values()
        if results and not others and hasattr(search, "generator") and all(result.score <= 1 for result in results):
            fingerprint = vote_fingerprint(search, search.default_lm())
            search.tuning.confidence = calibrate_confidence(results, fingerprint)
        program = self.with_model_names(program)
        for merge in self.records.trials:
            if all(point.get(name) == value for name, value in merge.point.items()):
                pairs = [(result.confidence, result.score) for result in merge.evaluation.results]
                program.tuning.test = HeldOutTest(program=str(identity_of(program)), results=pairs, fields=merge.fields)
        return program

    def with_model_names(self, program: dspy.Module) -> dspy.Module:
        """Have each search remember its model, which serves when no other is configured."""
        for path, search in searches_in(program).items():
            lm = search.lm or searches_in(self.plan.student)[path].default_lm()
            search.tuning.model = lm and ModelName.of(lm)
        return program
