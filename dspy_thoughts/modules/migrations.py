"""Convert what earlier releases stored, as it is opened."""

import json
import re
from collections.abc import Sequence
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.lm.local import MAX_TOKENS, PREFIX, without_precision
from dspy_thoughts.lm.names import SamplingOptions
from dspy_thoughts.runtime.asks import content_key
from dspy_thoughts.scoring.calibration import fingerprint
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.signatures.derive import Signature, goal_of

ADDRESS_KEY = re.compile("base|url|endpoint|model_list")


def upgrade_program(state: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, the roles' own models stood in the manifest."""
    manifest = state.get("metadata", {}).get("dspy_thoughts", {})
    pinned = manifest.get("role_models", {})
    return state | {name: state[name] | {"lm": model} for name, model in pinned.items()}


def upgrade_settings(settings: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """Up to format 3, a program held the settings of every strategy, and a tree asked for proposals only once."""
    return kind.applicable({"max_asks": 1} | settings if "strategy" in settings else settings)


def is_dspy_model(model: Any) -> bool:
    """Return whether a role's model is in DSPy's form, as it was in a pipeline's file."""
    return isinstance(model, dict) and "own_server" not in model


def upgrade_model(model: Any) -> Any:
    if not is_dspy_model(model):
        return model
    has_address = any(value and ADDRESS_KEY.search(key) for key, value in model.items())
    has_engine = isinstance(model.get("engine"), dict) and not str(model.get("model")).startswith(PREFIX)
    kept = {key: model[key] for key in ("model", "model_type") if key in model}
    return kept | {"own_server": has_address or has_engine, "options": SamplingOptions.among(model)}


def old_digest(program: Any) -> str:
    """Return what stood for a program in its held-out test and in a progress file of format 1."""
    tuning = program.tuning
    lm = tuning.lm or next(iter(program.models), None) or dspy.settings.lm or tuning.model
    roles = [fingerprint(role, program.settings, lm) for role in program.predictors()]
    options = [(SamplingOptions.among(role.config), role.lm and role.lm.model) for role in program.predictors()]
    settings = program.settings.model_dump(exclude_defaults=True, exclude={"concurrency"})
    trained = tuning.cheap_evaluator and (tuning.cheap_evaluator.checksum or tuning.cheap_evaluator.model)
    facts = [roles, options, settings, tuning.budget, tuning.calibration, tuning.confidence, trained]
    return content_key([*facts, [own.model for own in program.models]]).hex()


def is_old_digest(digest: str) -> bool:
    return "-" not in digest


def matches_old_digest(program: Any, digest: str) -> bool:
    """That digest left out the model's options, so those are compared with the saved ones. It left out code too."""
    lm, saved = program.lm or dspy.settings.lm, program.tuning.model
    if lm and saved and not program.models and SamplingOptions.among(lm.kwargs) != saved.options:
        return False
    return digest == old_digest(program)


def upgrade_pickle(attributes: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """A search was pickled as its attributes. Its plain tools stay unmarked, so it does not run until they are."""
    tuning = attributes["tuning"]
    tuning.lm = attributes.pop("lm")
    tuning.cheap_evaluator = vars(tuning).pop("screen", None)
    tuning.settings = kind.of(upgrade_settings(vars(tuning.settings), kind))
    _add_new_fields([tuning.cheap_evaluator, attributes.get("report")])
    return attributes | {"_signatures": {}}


class LineNumber(int):
    """Where a class begins in its file, which Python holds from 3.13 on. The first release's digests include it."""


def first_release_parts(parts: dict[str, Any], signatures: Sequence[Signature]) -> dict[str, Any]:
    """Return the parts of a study's identity that the first release described differently, as it described them.

    A stored digest cannot be converted, so an old study is recognised by these.
    """
    program = json.dumps(parts["program"])
    for signature in signatures:  # Each role's prompt began with DSPy's default instruction.
        program = program.replace(json.dumps(goal_of(signature))[1:-1], json.dumps(signature.instructions)[1:-1])
    models = {name: _before_precisions(parts[name]) for name in ("model", "metric", "options")}
    return models | {"task": parts["task"], "program": json.loads(program)}


def _before_precisions(described: Any) -> Any:
    """Describe each local model as the first release did: with one precision, and a default limit of 256 tokens."""
    match described:
        case [str(model), [temperature, limit, *others]] if model.startswith(PREFIX):
            return [without_precision(model), [temperature, 256 if limit == MAX_TOKENS else limit, *others]]
        case list():
            return list(map(_before_precisions, described))
        case dict():
            return {name: _before_precisions(item) for name, item in described.items()}
    return described


def _add_new_fields(value: Any) -> None:
    """Give each pydantic model within a value the defaults of the fields that were added since it was pickled."""
    if isinstance(value, BaseModel):
        vars(value).update(vars(value.model_construct(**vars(value))))
        value = vars(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _add_new_fields(item)
