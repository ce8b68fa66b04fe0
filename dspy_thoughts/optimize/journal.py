"""What a tuning writes to MLflow: a parent run, and a child for each trial."""

import re
from typing import Any

import dspy
from pydantic_core import to_json

from dspy_thoughts.data.examples import data_digest
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import copy_of, models_in, searches_in, within
from dspy_thoughts.modules.saving import program_json
from dspy_thoughts.optimize.identity import title_of
from dspy_thoughts.optimize.prompts import UNTUNED
from dspy_thoughts.optimize.report import Report
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.optimize.trials import Trial
from dspy_thoughts.tracking.runs import Run


class Journal:
    def __init__(self, experiment: str, student: dspy.Module, data: Splits, seed: int, store: Store) -> None:
        """Workers, and a tuning that is resumed, write to the run that the first one began."""
        self._experiment, self._title = experiment, title_of(student)
        self._facts = {
            "task": self._title,
            "module": type(student).__name__,
            "study": store.study,
            "seed": seed,
            "data_digest": data_digest([*data.train, *data.val, *data.test]),
            **{f"{name}_digest": data_digest(examples) for name, examples in data._asdict().items()},
            **{f"{name}_problems": len(examples) for name, examples in data._asdict().items()},
        }
        self.run = Run.reopen(store.once("run", str, lambda: self._begin().id)) or self._begin()

    def trial(self, trial: Trial, program: dspy.Module) -> None:
        with self.run.child(f"trial {trial.number}") as child:
            child.log(
                params=self._facts | _choices(program, trial.point),
                metrics=_metrics(trial.evaluation),
                tags={"split": "val", "pruned": trial.pruned},
                files=_files(program),
            )

    def result(self, tuned: dspy.Module, point: dict[str, Any], report: Report) -> None:
        metrics: dict[str, float | None] = {}
        if "tuned" in report.test:
            metrics = _metrics(report.test["tuned"]) | {"gain": report.gain().mean}
        for method, evaluation in report.test.items():
            metrics |= {f"{method}.{name}": value for name, value in _metrics(evaluation).items()}
        for name, role in report.roles.items():
            metrics |= {f"{name}.before": role.before, f"{name}.after": role.after}
        spent = report.model_dump(include={"calls", "tokens", "sent_calls", "sent_tokens", "sent_dollars", "seconds"})
        # A run's parameters cannot change, so a study that went on after its result gets a run for the new one.
        run = self._begin() if "best_trial" in self.run.params() else self.run
        report.run_id = run.id
        with run:
            run.log(
                params=_choices(tuned, point) | {"best_trial": report.best_trial, "trials": len(report.trials)},
                metrics=metrics | {f"tuning.{name}": value for name, value in spent.items()},
                tags={"split": "test", "recommended": report.recommended},
                files=_files(tuned) | {"report.json": _json(report), "report.txt": str(report)},
            )

    def _begin(self) -> Run:
        run = Run.start(self._experiment, f"tune {self._title}")
        run.log(params=self._facts)
        return run


def _choices(program: dspy.Module, point: dict[str, Any]) -> dict[str, Any]:
    found = {f"model.{role}": lm.model for role, lm in models_in(program).items() if lm}
    for path, search in searches_in(program).items():
        found |= {within(path, name): value for name, value in search.settings.model_dump().items()}
        for role in (within(path, role) for role in search.roles()):
            found[f"prompt.{role}"] = point.get(f"{role}.prompt", UNTUNED)
    return found


def _metrics(evaluation: Evaluation) -> dict[str, float | None]:
    return {
        "score": evaluation.score.mean,
        "score_low": evaluation.score.low,
        "score_high": evaluation.score.high,
        **{name: measure.mean for name, measure in evaluation.measures.items()},
        **evaluation.model_dump(include={"calls", "tokens", "cost"}),
    }


def _files(program: dspy.Module) -> dict[str, str]:
    if isinstance(program, SearchModule):
        files = {"program.json": program_json(program).decode()}
    else:
        bare = copy_of(program)
        bare.set_lm(None)  # DSPy would save a pinned model's headers and address.
        files = {"program.json": _json(bare.dump_state() | {"metadata": {"dependency_versions": {}}})}
    for name, role in program.named_predictors():
        demos = [
            "\n".join(f"{key}: {demo[key]}" for key in role.signature.fields if key in demo) for demo in role.demos
        ]
        files[f"prompts/{re.sub(r'[^a-zA-Z0-9.]', '_', name)}.txt"] = (
            "\n\n".join([role.signature.instructions, *demos]) + "\n"
        )
    return files


def _json(value: Any) -> str:
    return to_json(value, indent=2, fallback=str).decode()
