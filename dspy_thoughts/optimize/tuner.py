"""`ThoughtTuner` validates the options, builds a plan, and runs the stages of an optimization."""

import uuid
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Literal

import dspy
from dspy.teleprompt import Teleprompter
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from dspy_thoughts.data.examples import data_digest, examples_for
from dspy_thoughts.data.given_states import read_states
from dspy_thoughts.data.splits import split
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.metrics import Metric, choose_metric, metric_name
from dspy_thoughts.eval.progress import Listener, Reporter
from dspy_thoughts.lm import cache
from dspy_thoughts.lm.models import unpriced
from dspy_thoughts.modules.pipelines import models_in, searches_in
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.optimize.context import TuningContext
from dspy_thoughts.optimize.forecast import Forecast, forecast
from dspy_thoughts.optimize.identity import identify, join, open_store
from dspy_thoughts.optimize.labels.collect import Labeller, has_oracle
from dspy_thoughts.optimize.labels.labels import Policy
from dspy_thoughts.optimize.migrations import upgrade_study
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.prompts.compiler import Recipe
from dspy_thoughts.optimize.report.run_logger import RunLogger
from dspy_thoughts.optimize.rival_choices import with_rivals
from dspy_thoughts.optimize.stages import run_stages
from dspy_thoughts.optimize.study.space import Choices, Space
from dspy_thoughts.optimize.study.study import Goal, quiet_optuna
from dspy_thoughts.optimize.teaching import Teacher, by_gold
from dspy_thoughts.optimize.teleprompter_choices import Chain, by_role, take_finetuned, take_trainer
from dspy_thoughts.optimize.warm_start import EarlierRun
from dspy_thoughts.runtime.copying import Program
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.settings import validated

ORDERS = 3


class _Options(BaseModel):
    trials: Annotated[int, Field(ge=2)]
    demos: PositiveInt | None
    candidates: NonNegativeInt | None
    rollouts: PositiveInt
    orders: PositiveInt | None
    labels: Literal["auto", "rollouts"]
    token_limit: PositiveInt | None
    study: Annotated[str, Field(min_length=1, max_length=200)] | None
    heartbeat: PositiveInt
    traces: NonNegativeInt
    rivals: dict[str, Any] | None


@dataclass(eq=False, repr=False)  # A repr would show the password in `storage`.
class ThoughtTuner(Teleprompter):
    """Tunes each search in a program: labels its states, compiles each role, calibrates, runs a study, and reports.

    Args:
        metric: Scores `(example, pred)` from 0 to 1. By default the task's, or else F1 over a record's fields,
            or exact match.
        trials: The number of configurations for Optuna to try, over all workers. The first is the untuned program.
        budget: A cap on the whole tuning. Cache hits are free. A part is reserved for the final test.
        teleprompter: A stock teleprompter or its name, a list of them to run in turn, or a dict of either by role.
            Each is given the role's own metric. By default, `LabeledFewShot` runs on several draws of states.
            The evaluator also takes an `EvaluatorTrainer`, or its method. By default, one is tried only with
            plentiful labels, or on a local model's chunks. For another role, `finetune` trains its own model.
        teacher: A stronger model, to run the rollouts, bootstrap demos and write instructions. Or a tuned search,
            whose confident answers label the rows of `trainset` that have no gold values.
        cheap_lm: A smaller model that scores states first. Only those that it is unsure of reach the evaluator.
        demos: The number of demos in a compiled prompt. By default 8, or 4 where they are long.
        candidates: How many draws of demos are tried for each role. By default 6 or, with no oracle, one for
            each four validation problems. With 0, no prompt is compiled.
        labels: With `rollouts`, states are labelled by the final metric even if the task has an oracle.
        rollouts: The number of rollouts from each state that is labelled.
        space: Values to try in place of the defaults, by setting, `ROLE.lm` or `ROLE.prompt`. One value fixes it.
        token_limit: The maximum mean tokens per problem for the tuned program.
        orders: The number of sample orders in which a vote's trials are replayed. More cost more, but reduce noise.
            By default 3, or 1 with a budget, where more could leave none for trials of the compiled prompts.
        pareto: Search for the Pareto front of score and cost, and not for the best score alone.
        baselines: Whether to tune and test the simple methods too: one chain, a vote, and a rival at equal cost.
        rivals: Programs of your own to test beside the search, by name: any DSPy module, or a loaded program.
            Each runs on its own model, or else on the configured one, or else on the student's.
        ablations: Whether to test the tuned program again with each role's tuning undone, and with no evaluator.
        judge: The model for a metric that calls one. By default, the student's.
        storage: An Optuna database URL. With one, a tuning resumes, and workers join it.
        study: The study's name in the storage. By default, one made from the task, data, models and options.
        heartbeat: Seconds between a worker's heartbeats. After three are missed, its work is taken over.
        experiment: The MLflow experiment. Within an active run, that run's.
        traces: How many of the tuned program's test searches to log as MLflow traces.
        progress: Called with a `Status`: the stage, how far it is, the best score and what is spent.

    Example:
        tuner = ThoughtTuner(trials=10, budget=Budget(dollars=5))
        tuned = tuner.compile(TreeOfThoughts("question -> answer: int"), trainset=rows)
        print(tuned.report)
        tuned.save("tuned.json")
    """

    metric: Metric | None = None
    _: KW_ONLY
    trials: int = 10
    budget: Budget | None = None
    teleprompter: Chain | Mapping[str, Chain] = None
    teacher: dspy.BaseLM | dspy.Module | None = None
    cheap_lm: dspy.BaseLM | None = None
    demos: int | None = None
    candidates: int | None = None
    labels: Literal["auto", "rollouts"] = "auto"
    rollouts: int = 4
    space: Choices | None = None
    token_limit: int | None = None
    pareto: bool = False
    orders: int | None = None
    baselines: bool = True
    rivals: Mapping[str, dspy.Module] | None = None
    ablations: bool = True
    judge: dspy.BaseLM | None = None
    storage: str | None = None
    study: str | None = None
    heartbeat: int = 10
    experiment: str = "dspy-thoughts"
    traces: int = 0
    seed: int = 0
    progress: Listener | None = None

    def __post_init__(self) -> None:
        validated(_Options, **vars(self))
        self.teleprompters = by_role(self.teleprompter)
        self.finetuned = take_finetuned(self.teleprompters)
        self.trainer = take_trainer(self.teleprompters, self.cheap_lm, self.seed)

    def compile(
        self,
        student: Program,
        *,
        trainset: Any,
        valset: Any = None,
        testset: Any = None,
        states: Any = None,
        start: str | None = None,
    ) -> Program:
        """Return a tuned copy of the student, with its `report`. A set that is left out is split off from `trainset`.

        `states` are labels of your own: a file from `thoughts label`, step-labelled traces, or rows of either.
        `start` is an earlier tuning's MLflow run, to warm start from its prompts, trials, labels and replies.
        That run's program is tested as the rival `earlier run`, on this tuning's models.
        """
        warm_start = EarlierRun(start) if start else None
        plan = self._plan(student, trainset, valset, testset, states, warm_start)
        if warm_start:
            plan = replace(plan, start_run_id=warm_start.id)
            warm_start.check_unseen(plan.data)
            metric = metric_name(plan.labeller.scorer.metric)
            if warm_start.metric != metric:
                message = f"{warm_start.name} had the metric {warm_start.metric}, and this has {metric}."
                warnings.warn(message, stacklevel=2)
        with quiet_optuna():
            identity = self._identify(plan)
            with closing(open_store(self.storage, self.study, self.heartbeat, identity)) as store:
                join(store, identity)
                upgrade_study(store, plan)
                run_logger = RunLogger(self.experiment, plan, store)
                scope = store.once("cache scope", str, lambda: uuid.uuid4().hex)
                with run_logger.run, cache.scope(scope):
                    return run_stages(TuningContext(plan, store, run_logger, warm_start))

    def estimate(
        self,
        student: dspy.Module,
        *,
        trainset: Any,
        valset: Any = None,
        testset: Any = None,
        states: Any = None,
        start: str | None = None,
    ) -> Forecast:
        """Estimate the calls, tokens and dollars that `compile` would take, by stage. No model is called."""
        return forecast(self._plan(student, trainset, valset, testset, states, EarlierRun(start) if start else None))

    def _identify(self, plan: Plan) -> dict[str, Any]:
        options = [vars(plan.recipe), plan.labeller.policy, self.labels, dict(self.space or {}), self.judge]
        options += [self.baselines, self.token_limit, self.pareto]
        options += filter(None, [self.trainer, plan.start_run_id])
        options += [[key, step.lm.train_kwargs] for key, step in plan.finetunings().items()]
        if plan.teacher:
            options += [str(identity_of(plan.teacher.search)), data_digest(plan.teacher.problems)]
        if self.orders is not None:  # The default depends on the budget, which may change on resuming.
            options.append(self.orders)
        return identify(plan.student, plan.data, plan.states, plan.labeller.scorer.metric, options)

    def _plan(
        self, student: dspy.Module, trainset: Any, valset: Any, testset: Any, states: Any, warm_start: EarlierRun | None
    ) -> Plan:
        if not isinstance(student, dspy.Module) or not searches_in(student):
            kind = type(student).__name__
            raise TypeError(f"ThoughtTuner tunes searches such as TreeOfThoughts, and a {kind} has none.")
        given = {"valset": valset, "testset": testset}
        val, test = (None if rows is None else examples_for(student, rows, name) for name, rows in given.items())
        examples, is_taught = examples_for(student, trainset, "trainset"), isinstance(self.teacher, dspy.Module)
        examples, unlabelled = by_gold(student, examples) if is_taught else (examples, [])
        data = split(examples, val, test)
        data.check_size()
        teacher = Teacher.of(self.teacher, student, unlabelled, data) if is_taught else None
        metric = choose_metric(student, self.metric, [*data.train, *data.val, *data.test])
        reporter = Reporter(self.progress)
        policy = Policy(self.rollouts, None if is_taught else self.teacher)
        labeller = Labeller(Scorer(metric, self.judge, reporter), policy, self.labels == "auto")
        labelled = [] if states is None else read_states(states, student)
        space = Space(student, self.space or {})
        # An oracle labels every state of a problem, which gives enough data to compare more draws of demos.
        draws = 6 if labeller.use_oracle and has_oracle(student) else min(max(len(data.val) // 4, 2), 6)
        draws = draws if self.candidates is None else self.candidates
        recipe = Recipe(self.teleprompters, self.demos or 8, draws, self.seed, fewer_if_long=not self.demos)
        budget = self.budget or Budget()
        orders = self.orders or (ORDERS if budget == Budget() else 1)
        plan = Plan(
            student,
            data,
            labelled,
            labeller,
            recipe,
            space,
            Goal(self.trials, self.token_limit, self.pareto, self.seed, orders),
            budget,
            self.baselines,
            reporter,
            self.trainer,
            self.traces,
            self.ablations,
            finetuned=self.finetuned,
            teacher=teacher,
        )
        if not all(models_in(student).values()):
            raise ValueError("No model is set. Call dspy.configure(lm=...) first.")
        plan.check_trainers()
        plan.check_finetuning()
        plan = with_rivals(plan, self.rivals or {}, warm_start)
        if budget.dollars is not None and not plan.is_priced:
            raise unpriced(plan.unpriced_models()[0])
        return plan
