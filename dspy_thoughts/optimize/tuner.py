"""`ThoughtTuner`: the five steps of tuning a search, in order."""

import time
from collections.abc import Mapping
from random import Random
from typing import Any, TypeVar

import dspy
from dspy.teleprompt import Teleprompter

from dspy_thoughts.data.examples import to_examples
from dspy_thoughts.data.splits import Splits, split
from dspy_thoughts.eval.evaluation import Progress, no_progress
from dspy_thoughts.eval.metrics import Metric, choose_metric
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.door import Door
from dspy_thoughts.modules.tuning import ModelName
from dspy_thoughts.optimize.held_out import compare_methods, measure_role
from dspy_thoughts.optimize.journal import Journal
from dspy_thoughts.optimize.report import Report
from dspy_thoughts.optimize.roles import ROLE_ORDER, Recipe, compile_roles
from dspy_thoughts.optimize.runner import Runner
from dspy_thoughts.optimize.space import Space, search_space
from dspy_thoughts.optimize.study import best_trial, run_study
from dspy_thoughts.search.budget import Budget

Program = TypeVar("Program", bound=SearchModule)


class ThoughtTuner(Teleprompter):
    """Tunes a search: labels its states, compiles each role on its own, calibrates, runs a study, and reports.

    Args:
        metric: Scores `(example, pred)` from 0 to 1. By default the task's, or else exact match.
        trials: Optuna trials. The first is the untuned program.
        teleprompter: A stock teleprompter for every role, or a dict of them by role. It is given the role's own
            metric. By default, `LabeledFewShot` runs on `candidates` balanced draws of `demos` states.
        space: Values to try, by setting, in place of the defaults. A single value holds a setting fixed.
        judge: The model for a metric that asks one. By default, the student's.
        experiment: The MLflow experiment.
        progress: Called with a stage's name and how many of how many items are done.

    Example:
        tuned = ThoughtTuner(trials=10).compile(TreeOfThoughts(Game24()), trainset=puzzles)
        print(tuned.report)
        tuned.save("game24.json")
    """

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        trials: int = 10,
        teleprompter: Teleprompter | Mapping[str, Teleprompter] | None = None,
        demos: int = 8,
        candidates: int = 6,
        space: Space | None = None,
        judge: dspy.BaseLM | None = None,
        experiment: str = "dspy-thoughts",
        seed: int = 0,
        progress: Progress = no_progress,
    ) -> None:
        for name, value, least in (("trials", trials, 2), ("demos", demos, 1), ("candidates", candidates, 1)):
            if value < least:
                raise ValueError(f"{name} must be at least {least}, not {value}.")
        each = teleprompter if isinstance(teleprompter, Mapping) else dict.fromkeys(ROLE_ORDER, teleprompter)
        if unknown := sorted(each.keys() - set(ROLE_ORDER)):
            raise ValueError(f"There is no role {unknown[0]!r} to compile. Choose from: {', '.join(ROLE_ORDER)}.")
        self.metric, self.judge, self.trials, self.space = metric, judge, trials, space or {}
        self.recipe = Recipe(each, demos, candidates)
        self.experiment, self.seed, self.progress = experiment, seed, progress

    def compile(self, student: Program, *, trainset: Any, valset: Any = None, testset: Any = None) -> Program:
        """A tuned copy of the student, with its `report`. A set that is left out is split off from `trainset`."""
        if not isinstance(student, SearchModule):
            raise TypeError(f"ThoughtTuner tunes a search such as TreeOfThoughts, not a {type(student).__name__}.")
        data = _split(student, trainset, valset, testset)
        metric = choose_metric(student.task, self.metric, [*data.train, *data.val, *data.test])
        runner = Runner(metric, self.progress, self.judge)
        space = search_space(student, self.space)
        lm = student.default_lm()
        if lm is None and not all(role.lm for role in student.predictors()):
            raise ValueError("No model is set. Call dspy.configure(lm=...) first.")
        journal = Journal(self.experiment, student, data, {"trials": self.trials, "seed": self.seed})
        with journal.run, Door(student.settings, Budget(), lm).open() as door:
            compiled = compile_roles(student, data, runner, self.recipe, Random(self.seed))
            finalists = {name: role.finalists for name, role in compiled.items() if role.finalists}
            trials = run_study(
                student, space, finalists, data.val, runner, trials=self.trials, seed=self.seed, record=journal.trial
            )
            best = best_trial(trials)
            methods = compare_methods(runner, student, best.program, data.test)
            roles = {
                name: measure_role(runner, student, best, name, role, data.test) for name, role in compiled.items()
            }
            tuned = best.program.deepcopy()
            tuned.tuning.model = lm and ModelName.of(lm)
            tuned.report = Report(
                test=methods,
                roles=roles,
                settings={name: value for name, value in best.settings.items() if name in space},
                trials=trials,
                best_trial=best.number,
                problems={name: len(examples) for name, examples in data._asdict().items()},
                calls=door.ledger.counted.calls,
                tokens=door.ledger.counted.tokens,
                sent_calls=door.ledger.sent.calls,
                sent_tokens=door.ledger.sent.tokens,
                seconds=time.monotonic() - door.ledger.started,
                run_id=journal.run.id,
                tracking_uri=journal.run.tracking_uri,
            )
            journal.result(tuned)
        return tuned


def _split(student: SearchModule, trainset: Any, valset: Any, testset: Any) -> Splits:
    given = {"valset": valset, "testset": testset}
    val, test = (None if rows is None else to_examples(rows, student.task, name) for name, rows in given.items())
    data = split(to_examples(trainset, student.task, "trainset"), val, test)
    data.check_size()
    return data
