"""The Optuna study over settings, prompts and models, for any number of workers."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial
from statistics import fmean
from typing import Any

import dspy
import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from dspy_thoughts.data.examples import digest
from dspy_thoughts.eval.evaluation import Evaluation, Result, Scorer
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.budget.reserve import Reserve, cost_of
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.store import MISSED_BEATS, POLL_SECONDS, Store
from dspy_thoughts.optimize.study.pruner import PairedPruner
from dspy_thoughts.optimize.study.ranges import as_params, suggest
from dspy_thoughts.optimize.study.replay import Replay
from dspy_thoughts.optimize.study.space import Point, Space, is_unscored
from dspy_thoughts.optimize.study.trials import Trial, best_trial, expense

# Trials that have to be there before TPE takes over from chance. The first three are set points.
STARTUP_TRIALS = 3
# After which of the set points the sampler has a turn, so that it has one in a short study too.
SAMPLER_AFTER = (0, 1)
# After this many, the study varies only what the replies that it has paid for can answer.
RECORDING_TRIALS = 10
# The fewest problems between one look at the pruner, and at the cap, and the next.
BETWEEN_CHECKS = 4
# After this many known points in a row, the space is taken to have no other.
REPEATS = 40
# It leads the sampler to the cheaper of near equals: half the cost is worth 0.7 points.
COST_PENALTY = 0.01
# Of what a cap leaves for the study, this much is kept to check its winner.
CHOICE_SHARE = 0.2


class Origin(StrEnum):
    """Marks a trial that the sampler did not draw. The values are stored with a study."""

    UNTUNED = "untuned"
    BEST_PROMPTS = "whole"
    """It is never pruned."""
    ENQUEUED = "set"


class _Unfinished(Exception):
    """The cap ended a trial."""


@dataclass(frozen=True)
class Goal:
    trials: int
    token_limit: int | None
    pareto: bool
    seed: int
    orders: int


class Study:
    """The first trial is the student as it came, the second has each role's best prompt, and the third is narrow."""

    def __init__(
        self,
        goal: Goal,
        space: Space,
        val: Sequence[dspy.Example],
        scorer: Scorer,
        replay: Replay,
        store: Store,
        budget: TuningBudget,
        reserve: Reserve,
        record: Callable[[Trial], None],
        earlier: Sequence[Point] = (),
    ) -> None:
        self._goal, self._space, self._val, self._scorer = goal, space, val, scorer
        self._store, self._budget, self._reserve, self._record = store, budget, reserve, record
        self._replay, self._earlier = replay, earlier
        self._repeats = 0
        self._capped = False
        self._for_choice = CHOICE_SHARE * np.maximum(np.nan_to_num(budget.left(), posinf=0) - reserve.amount(), 0)

    def run(self, cap: str) -> tuple[list[Trial], bool]:
        """Return the trials, which are the same for every worker, and whether the cap ended them."""
        edition, closed = self._space.edition, f"closed/{self._space.edition}/{self._goal.trials}/{cap}"
        is_first = self._store.once("edition", str, lambda: edition) == edition
        self._name, self._prefix = self._store.study + ("" if is_first else f"-{edition}"), f"trial/{edition}/"
        self._store.once(f"study/{edition}", bool, self._create)
        self._study = optuna.load_study(study_name=self._name, storage=self._store.optuna, pruner=PairedPruner())
        has_several_models = bool(self._space.single_models())
        while not self._store.count(closed):
            optuna.storages.fail_stale_trials(self._study)
            running = [trial for trial in self._study.get_trials(deepcopy=False) if self._is_running(trial)]
            wanted = self._store.count(self._prefix) + len(running) < self._goal.trials
            if wanted and not self._capped and self._repeats < REPEATS:
                if has_several_models and not self._study.get_trials(False, [TrialState.WAITING]):
                    self._store.once(f"mixes/{edition}", bool, self._enqueue_mixes)
                with warnings.catch_warnings():
                    # The user did not choose a trial's settings. The winner's warnings are raised when it is tested.
                    warnings.filterwarnings("ignore", module=SearchModule.__module__)
                    self._study.optimize(self._objective, n_trials=1, catch=_Unfinished)
            elif running:
                self._scorer.progress("Waiting for other workers", 0, len(running))
                time.sleep(POLL_SECONDS)
            else:
                break
        return self._store.once(closed, tuple[list[Trial], bool], lambda: (self.trials(), self._capped))

    def trials(self) -> list[Trial]:
        return sorted(self._store.all(self._prefix, Trial), key=lambda trial: trial.number)

    def _create(self) -> bool:
        directions: Any = ["maximize", "minimize"][: 1 + self._goal.pareto]
        where: dict[str, Any] = {"study_name": self._name, "storage": self._store.optuna}
        study = optuna.create_study(**where, directions=directions, load_if_exists=True)
        study.enqueue_trial({}, user_attrs={Origin.UNTUNED: True})
        first, *others = list(map(self._space.nearest_to, self._earlier)) or [self._space.nearest()]
        study.enqueue_trial(as_params(first), user_attrs={Origin.BEST_PROMPTS: True})
        if self._earlier or self._space.single_models():
            for point in others + self._space.single_models():
                study.enqueue_trial(as_params(point), user_attrs={Origin.ENQUEUED: True})
            return True
        for place, point in enumerate(self._space.first_points()):
            study.enqueue_trial(as_params(point), user_attrs={Origin.ENQUEUED: True})
            if place in SAMPLER_AFTER:
                study.enqueue_trial({})
        return True

    def _enqueue_mixes(self) -> bool:
        """Enqueue mixes, once each model has been tried alone. A pruned trial is judged by the problems that it had."""
        untuned, *trials = self.trials()
        costs = {trial.number: expense(trial.evaluation)[0] or trial.evaluation.tokens for trial in trials}

        def merit(trial: Trial) -> float:
            gain = fmean(a - b for a, b in zip(trial.evaluation.scores, untuned.evaluation.scores, strict=False))
            return _merit(gain, costs[trial.number])

        ranked = [(trial.point, costs[trial.number]) for trial in sorted(trials, key=merit, reverse=True)]
        for point in self._space.mixes(ranked) + self._space.first_points():
            self._study.enqueue_trial(as_params(point), user_attrs={Origin.ENQUEUED: True})
        return True

    def _chooser(self, trial: optuna.Trial) -> Callable[[str, list[Any]], Any]:
        held: Point
        if trial.user_attrs.keys() & {Origin.ENQUEUED, Origin.BEST_PROMPTS}:
            held = {}
        elif self._earlier or self._store.count(self._prefix) >= RECORDING_TRIALS:
            held = self._store.once(f"held/{self._prefix}", Point, self._best_paid_for)
        else:  # Steps cost ten times what chains do, so they are not drawn by chance while chains are ahead.
            held = {name: value for name, value in self._best_paid_for().items() if is_unscored(value)}
        # Optuna holds a study to the choices that a setting first had, whatever the space is now.
        trials = self._study.get_trials(deepcopy=False)
        choices = {name: getattr(kind, "choices", None) for t in trials for name, kind in t.distributions.items()}

        def choose(name: str, values: list[Any]) -> Any:
            if name in held:
                return held[name]
            if known := choices.get(name):
                return trial.suggest_categorical(name, known)
            return suggest(trial, name, values)

        return choose

    def _best_paid_for(self) -> Point:
        best = best_trial([trial for trial in self.trials() if trial.point], self._goal.token_limit)
        return self._space.paid_for(best.point if best else {})

    def _objective(self, trial: optuna.Trial) -> float | tuple[float, float]:
        # A seed for each trial, so that neither a resumed study nor a second worker draws the first points again.
        seed, random_for = (
            (self._goal.seed * 10_007 + trial.number) % 2**32,
            trial.number + 1 if self._repeats > 1 else 0,
        )
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(STARTUP_TRIALS, random_for))
        try:
            point = {} if Origin.UNTUNED in trial.user_attrs else self._space.point(self._chooser(trial))
            found = self._try(trial, point)
        except optuna.TrialPruned:
            self._repeats += 1
            raise
        except BaseException as error:
            # Whoever comes next takes it up again.
            kept = {name: mark for name, mark in trial.user_attrs.items() if name != "point"}
            self._study.enqueue_trial(trial.params, user_attrs=kept)
            self._capped |= isinstance(error, _Unfinished)
            raise
        self._repeats = 0 if found.number == trial.number else self._repeats + 1
        if self._goal.token_limit is not None:
            trial.set_constraint("tokens", found.evaluation.tokens - self._goal.token_limit)
        if found.pruned:
            raise optuna.TrialPruned
        score, (dollars, tokens) = found.evaluation.score.mean, expense(found.evaluation)
        return (score, dollars or tokens) if self._goal.pareto else _merit(score, dollars or tokens)

    def _try(self, trial: optuna.Trial, point: Point) -> Trial:
        """Return the point's result, which is paid for once, whichever trial or worker comes to it."""
        try:
            program = self._space.program(point)
        except ValueError:  # Values that are each allowed, but not together.
            raise optuna.TrialPruned from None
        trial.set_user_attr("point", key := digest(point))
        trials = self._study.get_trials(
            deepcopy=False, states=[TrialState.RUNNING, TrialState.COMPLETE, TrialState.PRUNED]
        )
        earlier = {t.user_attrs.get("point", t.number) for t in trials if t.number < trial.number and self._counts(t)}
        if key not in earlier and len(earlier) >= self._goal.trials:  # Another worker took the last place just now.
            trial.set_user_attr("point", None)
            raise optuna.TrialPruned
        stage = f"Trial {len(earlier) + 1} of {self._goal.trials}"
        return self._store.once(self._prefix + key, Trial, partial(self._evaluate, trial, point, program, stage))

    def _evaluate(self, trial: optuna.Trial, point: Point, program: dspy.Module, stage: str) -> Trial:
        val, results = self._val, list[Result]()
        prunable = bool(point) and Origin.BEST_PROMPTS not in trial.user_attrs
        if (
            self._budget.is_capped
            and len(known := self.trials()) > 1
            and (best := best_trial(known, self._goal.token_limit))
        ):
            self._reserve.costs["tuned"] = cost_of(best.evaluation.results)
        while len(results) < len(val) and not (results and prunable and self._is_behind(trial, results)):
            self._scorer.progress(stage, start := len(results), len(val))
            step = max(BETWEEN_CHECKS, start // 2) if prunable and not self._goal.pareto else len(val)
            step = BETWEEN_CHECKS if self._budget.is_capped else step
            # Should this trial win, its test has to be paid for.
            keep = self._reserve.amount(cost_of(results) if results else None)
            with self._budget.share("The study", keep=keep + self._for_choice * prunable):
                results += self._replay.results(program, val[start : start + step])
            if len(results) == start:
                raise _Unfinished
            for index in range(start, 0 if self._goal.pareto else len(results)):
                trial.report(results[index].score, index)
        found = Trial(
            number=trial.number, point=point, pruned=len(results) < len(val), evaluation=Evaluation.of(results)
        )
        if not point:
            found.in_space = self._space.holds_student
            self._reserve.costs["untuned"] = cost_of(results)
        self._record(found)
        return found

    def _is_behind(self, trial: optuna.Trial, results: list[Result]) -> bool:
        if (limit := self._goal.token_limit) is not None:
            tokens = sum(result.tokens for result in results)
            if tokens > limit * min(len(self._val), 2 * len(results)):
                return True
        return not self._goal.pareto and trial.should_prune()

    def _counts(self, trial: FrozenTrial) -> bool:
        return self._is_running(trial) or (trial.state.is_finished() and bool(trial.user_attrs.get("point")))

    def _is_running(self, trial: FrozenTrial) -> bool:
        """A worker that was killed before its first heartbeat leaves a trial that Optuna never finds stale."""
        grace = timedelta(seconds=MISSED_BEATS * self._store.heartbeat)
        young = trial.datetime_start is not None and datetime.now() - trial.datetime_start < grace
        return trial.state == TrialState.RUNNING and (young or "point" in trial.user_attrs)


def _merit(score: float, cost: float) -> float:
    return score - COST_PENALTY * math.log(cost or 1)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
            warnings.filterwarnings("ignore", module="optuna|scipy")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
