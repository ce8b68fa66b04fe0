"""What a tuning writes to MLflow: a parent run, and a child for each trial."""

from typing import Any

from dspy_thoughts.data.examples import data_digest
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.saving import program_json
from dspy_thoughts.modules.valuing import model_of
from dspy_thoughts.optimize.report import Report
from dspy_thoughts.optimize.study import Trial
from dspy_thoughts.search.tasks import Task
from dspy_thoughts.tracking.runs import Run


class Journal:
    def __init__(self, experiment: str, student: SearchModule, data: Splits, options: dict[str, Any]) -> None:
        task = student.signature.signature if type(student.task) is Task else type(student.task).__name__
        models = {name: model_of(getattr(student, name), student.default_lm()) for name in student.role_signatures()}
        self._facts = {
            "task": task,
            "module": type(student).__name__,
            **{f"model.{role}": lm.model for role, lm in models.items() if lm},
            "data_digest": data_digest([*data.train, *data.val, *data.test]),
            **{f"{name}_digest": data_digest(examples) for name, examples in data._asdict().items()},
            **{f"{name}_problems": len(examples) for name, examples in data._asdict().items()},
        }
        self.run = Run.start(experiment, f"tune {task}")
        self.run.log(params=self._facts | options)

    def trial(self, trial: Trial) -> None:
        with self.run.child(f"trial {trial.number}") as child:
            child.log(
                params=self._facts | _choices(trial),
                metrics=_metrics(trial.evaluation),
                tags={"split": "val", "pruned": trial.pruned},
                files=_files(trial.program),
            )

    def result(self, tuned: SearchModule) -> None:
        report: Report = tuned.report
        metrics = _metrics(report.test["tuned"]) | {"gain": report.gain().mean}
        for method, evaluation in report.test.items():
            metrics |= {f"{method.replace(' ', '_')}.{name}": value for name, value in _metrics(evaluation).items()}
        for name, role in report.roles.items():
            metrics |= {f"{name}.before": role.before, f"{name}.after": role.after}
        spent = report.model_dump(include={"calls", "tokens", "sent_calls", "sent_tokens", "seconds"})
        self.run.log(
            params=_choices(report.trials[report.best_trial]) | {"best_trial": report.best_trial},
            metrics=metrics | {f"tuning.{name}": value for name, value in spent.items()},
            tags={"split": "test"},
            files=_files(tuned) | {"report.json": report.model_dump_json(indent=2), "report.txt": str(report)},
        )


def _choices(trial: Trial) -> dict[str, Any]:
    return trial.settings | {f"prompt.{role}": name for role, name in trial.prompts.items()}


def _metrics(evaluation: Evaluation) -> dict[str, float | None]:
    return {
        "score": evaluation.score.mean,
        "score_low": evaluation.score.low,
        "score_high": evaluation.score.high,
        **{name: measure.mean for name, measure in evaluation.measures.items()},
        **evaluation.model_dump(include={"calls", "tokens", "cost"}),
    }


def _files(program: SearchModule) -> dict[str, str]:
    files = {"program.json": program_json(program).decode()}
    for name, role in program.named_predictors():
        demos = [
            "\n".join(f"{key}: {demo[key]}" for key in role.signature.fields if key in demo) for demo in role.demos
        ]
        files[f"prompts/{name}.txt"] = "\n\n".join([role.signature.instructions, *demos]) + "\n"
    return files
