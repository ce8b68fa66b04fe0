"""Convert what earlier releases stored, as it is opened."""

import re
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, get_origin

import dspy
from pydantic import BaseModel

from dspy_thoughts.lm.local import PREFIX
from dspy_thoughts.lm.names import SamplingOptions
from dspy_thoughts.parsing.fields import without_none
from dspy_thoughts.roles.chunk_aggregator import ChunkAggregator
from dspy_thoughts.roles.evaluators.base import BaseEvaluator
from dspy_thoughts.roles.evaluators.cascade import Cascade, SmallerModel
from dspy_thoughts.roles.evaluators.probe import ProbeEvaluator
from dspy_thoughts.roles.evaluators.trained import TrainedEvaluator
from dspy_thoughts.roles.keywords import build_evaluator
from dspy_thoughts.roles.saving import SavedRole
from dspy_thoughts.runtime.asks import content_key
from dspy_thoughts.scoring.calibration import Calibration, fingerprint
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import class_name
from dspy_thoughts.signatures.derive import Signature

ADDRESS_KEY = re.compile("base|url|endpoint|model_list")
COLLECTING = re.compile(
    r"summar|overview|digest|abstract|synopsis|outline|timeline|report|notes|review|translat"
    r"|(?:^|_)(?:total|count|sum|num|number|all|average|mean)(?:$|_)",
    re.IGNORECASE,
)


def upgrade_program(state: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, the roles' own models stood in the manifest."""
    manifest = state.get("metadata", {}).get("dspy_thoughts", {})
    pinned = manifest.get("role_models", {})
    return state | {name: state[name] | {"lm": model} for name, model in pinned.items()}


def upgrade_settings(settings: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """Up to format 3, a program held the settings of every strategy, and a tree asked for proposals only once."""
    return kind.applicable({"max_asks": 1} | settings if "strategy" in settings else settings)


def upgrade_roles(tuning: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Up to format 4, the evaluator's calibration and its cheap evaluator (`screen`) were the search's own."""
    if "roles" in tuning:
        return tuning["roles"]
    evaluator = build_evaluator(vars(settings))
    evaluator.configure(calibration=tuning["calibration"])
    if tuning.get("screen") and not evaluator.compares:
        evaluator = build_evaluator(vars(settings), Cascade(upgrade_screen(tuning["screen"]), evaluator))
    return {"evaluator": SavedRole.of(evaluator).model_dump()}


def upgrade_split(roles: Mapping[str, Any], signature: Signature) -> Mapping[str, Any]:
    """Up to format 4, chunks' whole answers were merged, or competed, by the outputs' types and names."""
    if "aggregator" in roles:
        return roles
    types = {name: without_none(field.annotation) for name, field in signature.output_fields.items()}
    kinds = {name: get_origin(kind) or kind for name, kind in types.items()}
    collects = any(kind in (list, set, dict) or COLLECTING.search(name) for name, kind in kinds.items())
    mode = "merge" if collects or len(signature.input_fields) == 1 else "rank"
    is_joined = all(kind in (list, set) for kind in kinds.values())
    fields = {"mode": mode, "tuned_rules": dict.fromkeys(kinds, "dedupe") if is_joined else {}}
    return {**roles, "aggregator": {"kind": class_name(ChunkAggregator), "fields": fields}}


def upgrade_screen(screen: dict[str, Any]) -> BaseEvaluator:
    if screen.get("linear"):
        return ProbeEvaluator(**screen["linear"], calibration=screen["calibration"])
    if screen.get("weights"):
        return TrainedEvaluator(weights=screen["weights"], calibration=screen["calibration"])
    return SmallerModel(model=screen["model"], calibration=screen["calibration"])


def old_evaluator_parts(search: Any) -> tuple[Calibration | None, Any]:
    """Return what format 4 held as the calibration, and the cheap evaluator."""
    evaluator = search.own_roles().get("evaluator")
    return evaluator and evaluator.layers()[-1].calibration, getattr(evaluator, "cheap", None)


def old_checksum(cheap: Any) -> str | None:
    return (
        cheap.weights.checksum
        if isinstance(cheap, TrainedEvaluator) and cheap.weights
        else getattr(cheap, "checksum", None)
    )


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
    if "use_evaluator" in settings:  # It was the last of its strategy's settings.
        settings["use_evaluator"] = settings.pop("use_evaluator")
    calibration, cheap = old_evaluator_parts(program)
    trained = cheap and (old_checksum(cheap) or getattr(cheap, "model", None))
    facts = [roles, options, settings, tuning.budget, calibration, tuning.confidence, trained]
    return content_key([*facts, [own.model for own in program.models]]).hex()


def is_old_digest(digest: str) -> bool:
    return "-" not in digest


def matches_old_digest(program: Any, digest: str) -> bool:
    """That digest left out the model's options, so those are compared with the saved ones. It left out code too."""
    lm, saved = program.lm or dspy.settings.lm, program.tuning.model
    if lm and saved and not program.models and SamplingOptions.among(lm.kwargs) != saved.options:
        return False
    return digest == old_digest(program)


def upgrade_pickle(search: Any, attributes: dict[str, Any]) -> None:
    """A search was pickled as its attributes. Its plain tools stay unmarked, so it does not run until they are."""
    old, kind = vars(attributes["tuning"]), search.settings_type
    settings = kind.of(upgrade_settings(vars(old["settings"]), kind))
    screen, calibration = old.pop("screen", None), old.pop("calibration", None)
    old |= {"settings": settings, "lm": attributes.pop("lm"), "search": search}
    del old["apply"]
    _add_new_fields(attributes.get("report"))
    dspy.Module.__setstate__(search, attributes | {"_signatures": {}})
    search.rebuild_roles()
    search.restore_roles(upgrade_roles({"calibration": calibration, "screen": screen and screen.fields}, settings))


class _PickledModel:
    """Stands for a pydantic class that is gone."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.fields = state["__dict__"]


def _moved(old_name: str, find: Callable[[], Any]) -> None:
    """Let old pickles find a class under the name that it had."""
    module, _, name = old_name.rpartition(".")
    sys.modules[module] = ModuleType(module)

    def attribute(wanted: str) -> Any:
        if wanted != name:
            raise AttributeError(wanted)
        return find()

    vars(sys.modules[module])["__getattr__"] = attribute


_moved("dspy_thoughts.scoring.cascade.CheapEvaluator", lambda: _PickledModel)
_moved(
    "dspy_thoughts.optimize.training.screening.CascadeReport",
    lambda: import_module("dspy_thoughts.optimize.training_report").CascadeReport,
)


def _add_new_fields(value: Any) -> None:
    """Give each pydantic model within a value the defaults of the fields that were added since it was pickled."""
    if isinstance(value, BaseModel):
        vars(value).update(vars(value.model_construct(**vars(value))))
        value = vars(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _add_new_fields(item)
