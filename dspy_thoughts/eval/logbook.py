"""Log tunings, trials, baselines and evaluations to MLflow under the same names, so that they can be compared."""

import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import dspy
from pydantic_core import to_json

from dspy_thoughts.data.examples import data_digest
from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in, searches_in, title_of, within, without_models
from dspy_thoughts.modules.saving.manifest import program_json
from dspy_thoughts.tracking.records import KIND
from dspy_thoughts.tracking.runs import RESULTS, Run, Tracker

COLUMNS = ("problem_id", "inputs", "outputs", "score", "calls", "tokens", "cost", "stop_reason", "bad_replies")
PROMPT_TEXT, MAX_PARAMETER = "prompt_text.", 5000
VERSIONS = {f"version.{name}": version(name) for name in ("dspy-thoughts", "dspy", "optuna", "mlflow")}


def start(tracker: Tracker, verb: str, program: dspy.Module) -> Run:
    """Start a run with a name such as tune-game24-gpt-6-luna-3f2a."""
    return tracker.start(verb, title_of(program), _main_model(program).rpartition("/")[2])


def log_evaluation(
    program: dspy.Module,
    examples: Sequence[dspy.Example],
    evaluation: Evaluation,
    experiment: str,
    facts: Mapping[str, Any],
) -> Run:
    with start(Tracker(experiment), "eval", program) as run:
        log(run, "evaluation", program, evaluation, {"data_digest": data_digest(examples), **facts})
    return run


def log(run: Run, kind: str, program: dspy.Module, evaluation: Evaluation | None, facts: Mapping[str, Any]) -> None:
    params = {"task": title_of(program), "method": type(program).__name__, "model": _main_model(program)}
    params |= {f"model.{role}": lm.model for role, lm in models_in(program).items() if lm}
    for path, search in searches_in(program).items():
        values = search.settings.model_dump()
        chosen = {name: value for name, value in values.items() if search.settings.is_used(name, values)}
        if "split" in chosen:  # The parameter `split` already names the data split.
            chosen["split_field"] = chosen.pop("split")
        chosen |= {name: value for name, value in search.role_settings().items() if value is not None}
        chosen |= {f"budget.{k}": v for k, v in search.budget if v is not None}
        params |= {within(path, name): value for name, value in chosen.items()}
    # Prompts are logged as parameters too, since MLflow's compare view does not show artifacts.
    params |= {f"{PROMPT_TEXT}{name}": text[:MAX_PARAMETER] for name, text in prompt_texts(program).items()}
    run.log({**params, **VERSIONS, **facts})
    run.log_files({"program.json": _serialized(program), **prompt_files(program, "prompts")})
    if evaluation:
        log_scores(run, kind, evaluation)


def log_scores(run: Run, kind: str, evaluation: Evaluation) -> None:
    rows = [result.model_dump() for result in evaluation.results]
    run.log_table(RESULTS, [{name: _cell(row[name]) for name in COLUMNS} for row in rows])
    # Last, since the tag marks a run that `compare` can read.
    metrics = {f"partial.{name}" if run.was_stopped else name: own for name, own in metrics_of(evaluation).items()}
    run.log({"problems": len(rows)}, metrics, {KIND: kind})


def metrics_of(evaluation: Evaluation) -> dict[str, float | None]:
    return {
        "score": evaluation.score.mean,
        "score_low": evaluation.score.low,
        "score_high": evaluation.score.high,
        **{name: measure.mean for name, measure in evaluation.measures.items()},
        **evaluation.model_dump(include={"calls", "tokens", "cost", "bad_replies"}),
    }


def prompt_texts(program: dspy.Module) -> dict[str, str]:
    """Return each role's instructions and demos, by its name."""
    texts = {}
    for name, role in program.named_predictors():
        fields = role.signature.fields
        demos = ["\n".join(f"{key}: {demo[key]}" for key in fields if key in demo) for demo in role.demos]
        texts[re.sub(r"[^a-zA-Z0-9.]", "_", name)] = "\n\n".join([role.signature.instructions, *demos]) + "\n"
    return texts


def prompt_files(program: dspy.Module, folder: str) -> dict[str, bytes]:
    return {f"{folder}/{name}.txt": text.encode() for name, text in prompt_texts(program).items()}


def _main_model(program: dspy.Module) -> str:
    return next((lm.model for lm in models_in(program).values() if lm), "none")


def _serialized(program: dspy.Module) -> bytes:
    if isinstance(program, SearchModule):
        return program_json(program)
    state = without_models(program).dump_state() | {"metadata": {"dependency_versions": {}}}
    return to_json(state, indent=2, fallback=str)


def _cell(value: Any) -> Any:
    return to_json(value, fallback=str).decode() if isinstance(value, dict) else value
