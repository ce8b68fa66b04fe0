"""What a tuning writes to MLflow: a parent run, and a child for each trial, method of the test and ablation."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import dspy
from pydantic_core import to_json

from dspy_thoughts.data.examples import data_digest
from dspy_thoughts.eval import logbook
from dspy_thoughts.eval.metrics import metric_name
from dspy_thoughts.lm.dspy_internals import Responses
from dspy_thoughts.modules.pipelines import searches_in, title_of, within
from dspy_thoughts.modules.saving.manifest import weights_files
from dspy_thoughts.optimize.candidate import UNTUNED
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.report.artifacts import LEARNT, REPLIES, REPORT, Learnt, packed
from dspy_thoughts.optimize.report.failures import field_rows, page_files, problem_rows
from dspy_thoughts.optimize.report.lineage import link_tuned, with_origin
from dspy_thoughts.optimize.report.plots import pictures
from dspy_thoughts.optimize.report.report import Report
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.optimize.study.space import Point
from dspy_thoughts.optimize.study.trials import Trial
from dspy_thoughts.tracking.runs import Run, Tracker

FAILURES, FAILURES_BY_FIELD = "failures.json", "failures_by_field.json"


class _NotLogged(Exception):
    """Leaves a stage undone, so that the same command tries it again."""


class RunLogger:
    def __init__(self, experiment: str, plan: Plan, store: Store) -> None:
        """Workers, and a tuning that is resumed, write to the run that the first one began."""
        self.experiment, self.tracker, self._student, self._store = experiment, Tracker(experiment), plan.student, store
        splits = plan.data._asdict()
        self._facts = {
            "task": title_of(plan.student),
            "study": store.study,
            **({"from": plan.start_run_id} if plan.start_run_id else {}),
            "seed": plan.goal.seed,
            "metric": metric_name(plan.labeller.scorer.metric),
            **{f"{name}_digest": data_digest(examples) for name, examples in splits.items()},
            **{f"{name}_problems": len(examples) for name, examples in splits.items()},
        }
        found = None
        with suppress(_NotLogged):
            found = self.tracker.reopen(store.once("run", str, lambda: self._id_of(self._begin())))
        self.run = found or self._begin()

    def trial(self, trial: Trial, program: dspy.Module) -> None:
        if not self.run.id:
            return
        program = with_origin(program, self.run.id, trial.name)
        with self.run.child(trial.name) as child:
            child.was_stopped = trial.pruned
            logbook.log(child, "trial", program, trial.evaluation, self._on("val") | _prompts(program, trial.point))
            child.log(tags={"pruned": trial.pruned})

    def result(
        self,
        key: str,
        tuned: dspy.Module,
        point: Point,
        report: Report,
        learnt: Learnt,
        replies: Mapping[str, Responses],
    ) -> None:
        """Log the result, once for each report. A store that had failed is tried again for this."""
        self.tracker.is_down, report.tracking_uri = False, self.tracker.uri
        with suppress(_NotLogged):
            work = partial(self._result, tuned, point, report, learnt, replies)
            report.run_id, report.run_name = self._store.once(f"logged/{key}/{self.run.id}", tuple[str, str], work)
            link_tuned(tuned, report.run_id)

    def _result(
        self, tuned: dspy.Module, point: Point, report: Report, learnt: Learnt, replies: Mapping[str, Responses]
    ) -> tuple[str, str]:
        # A run's parameters cannot change, so a study that went on after its result gets a run for the new one.
        with self._begin() if not self.run.id or "best_trial" in self.run.params() else self.run as run:
            report.run_id, report.run_name = run.id, run.name
            if not run.id:
                raise _NotLogged
            link_tuned(tuned, run.id)
            facts = self._on("test") | _prompts(tuned, point)
            facts |= {"best_trial": report.best_trial, "trials": len(report.trials)}
            logbook.log(run, "tuning", tuned, report.test.get("tuned"), facts)
            run.log_prompts({f"{title_of(tuned)}.{name}": text for name, text in logbook.prompt_texts(tuned).items()})
            run.log(metrics=_metrics(report), tags={"recommended": report.recommended})
            _log_verdict(run, report)
            _log_failures(run, report)
            for path, cascade in report.cascades.items():
                run.log(curve=[{within(path, f"training.{k}"): v for k, v in step.items()} for step in cascade.curve])
            finetunings = {name: role.finetuning for name, role in report.roles.items() if role.finetuning}
            for name, finetuning in finetunings.items():
                run.log(curve=[{f"{name}.loss": loss} for loss in finetuning.losses])
            files = {REPORT: to_json(report, indent=2, fallback=str), "report.txt": report.details().encode()}
            files |= {LEARNT: to_json(learnt, fallback=str, bytes_mode="base64"), REPLIES: packed(replies)}
            # A trial that is picked later may have weights which the tuned program has not.
            programs = [tuned, *(report.program(trial) for trial in report.trials if report.cascades or finetunings)]
            for search in (search for program in programs for search in searches_in(program).values()):
                files |= weights_files(search)
            run.log_files(files | logbook.prompt_files(self._student, "prompts_before") | pictures(report))
            if report.by_field:
                run.log_files({"score_by_field.json": to_json(report.by_field, indent=2)})
            methods = report.methods
            for name in (name for name in methods if name not in ("tuned", "empty answer")):
                with run.child(name) as child:
                    if name in report.rivals:  # The state of a user's own module may hold secrets.
                        child.log(self._on("test") | {"method": type(report.program(name)).__name__})
                        logbook.log_scores(child, "baseline", methods[name])
                    else:
                        logbook.log(child, "baseline", report.program(name), methods[name], self._on("test"))
            for name, ablation in report.ablations.items():
                with run.child(f"ablation {name}") as child:
                    logbook.log(child, "ablation", report.program(name), ablation.evaluation, self._on("test"))
        return self._id_of(run), run.name

    def _begin(self) -> Run:
        run = logbook.start(self.tracker, "tune", self._student)
        run.log(self._facts)
        return run

    def _on(self, split: str) -> dict[str, Any]:
        return self._facts | {"split": split, "data_digest": self._facts[f"{split}_digest"]}

    def _id_of(self, run: Run) -> str:
        if not run.id or self.tracker.is_down:
            raise _NotLogged
        return run.id


def _log_verdict(run: Run, report: Report) -> None:
    """Log the summary as the description, and the gain over the best rival."""
    pointer = f"\n\nEach wrong test problem is in the artifact {FAILURES}, with its cause." if report.failures else ""
    run.describe(f"{report}{pointer}")
    if "tuned" in report.test and (rival := report.rival()):
        gain = report.gain(rival)
        figures = {"gain_over_rival": gain.mean, "gain_over_rival_low": gain.low, "gain_over_rival_high": gain.high}
        run.log(metrics=figures, tags={"rival": rival})


def _log_failures(run: Run, report: Report) -> None:
    run.log_table(FAILURES, list(problem_rows(report.failures)))
    run.log_table(FAILURES_BY_FIELD, list(field_rows(report.failures)))
    run.log_files(page_files(report.failures))


def _prompts(program: dspy.Module, point: Point) -> dict[str, str]:
    roles = [within(path, role) for path, search in searches_in(program).items() for role in search.roles()]
    return {f"prompt.{role}": point.get(f"{role}.prompt", UNTUNED) for role in roles}


def _metric_name(name: str) -> str:
    """MLflow takes few characters in a metric's name."""
    return re.sub(r"[^\w.-]+", "_", name)[:200]


def _metrics(report: Report) -> dict[str, float | None]:
    spent = report.model_dump(include={"calls", "tokens", "sent_calls", "sent_tokens", "sent_dollars", "seconds"})
    found = {f"tuning.{name}": value for name, value in spent.items()}
    for name, role in report.roles.items():
        found |= {f"{name}.before": role.before, f"{name}.after": role.after}
    for key, score in report.by_field.get("tuned", {}).items():
        found[f"field.{_metric_name(key)}"] = score
    for name, alone in report.models.items():
        found |= {f"model.{_metric_name(name)}.score": alone.score.mean, f"model.{_metric_name(name)}.cost": alone.cost}
    for name, ablation in report.ablations.items():
        found |= {f"ablation.{name}.score": ablation.score.mean, f"ablation.{name}.gain": ablation.gain.mean}
    return found | ({"gain": report.gain().mean} if "tuned" in report.test else {})
