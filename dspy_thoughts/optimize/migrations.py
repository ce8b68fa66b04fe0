"""Convert the studies and runs that earlier releases stored, as they are opened."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from dspy_thoughts.lm.local import MAX_TOKENS, PREFIX, without_precision
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.migrations import old_checksum, old_evaluator_parts, upgrade_screen
from dspy_thoughts.modules.pipelines import searches_in, within
from dspy_thoughts.optimize.candidate import UNTUNED, RoleCandidate, Wording
from dspy_thoughts.optimize.describe import without_lines
from dspy_thoughts.optimize.merge_rules import MergeRulesStep
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.prompts.compiler import CompiledRole
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.optimize.study.choice import Choice
from dspy_thoughts.optimize.study.space import Point
from dspy_thoughts.optimize.training.step import TrainingStep
from dspy_thoughts.optimize.training.trainer import with_cheap_evaluator
from dspy_thoughts.optimize.training_report import CascadeReport
from dspy_thoughts.roles.saving import SavedRole
from dspy_thoughts.scoring.calibration import Calibration
from dspy_thoughts.signatures.derive import goal_of

Checkpoint: Any = tuple[list[float], bool, dict[str, Any]]
"""A stage's cap, whether that cut it short, and its result."""


def earlier_parts(parts: dict[str, Any], searches: Sequence[SearchModule]) -> list[dict[str, Any]]:
    """Return the parts of a study's identity as each earlier release described them, where that differs.

    A stored digest cannot be converted, so an old study is recognised by these.
    """
    code, name, (prompts, tunings) = parts["program"]
    program = [code, name, [prompts, list(map(_before_roles, tunings, searches))]]
    text = json.dumps(program)
    for search in searches:  # In the first release, each role's prompt began with DSPy's default instruction.
        text = text.replace(
            json.dumps(goal_of(search.signature))[1:-1], json.dumps(search.signature.instructions)[1:-1]
        )
    models = {name: _before_precisions(parts[name]) for name in ("model", "metric", "options")}
    return [{"program": without_lines(program)}, models | {"task": parts["task"], "program": json.loads(text)}]


def aliases_for(stored: dict[str, Any], aliases: list[dict[str, str]]) -> list[dict[str, str]]:
    """Return the digests that an old study may match. Only the first release ignored a model's precision."""
    return aliases[:1] if "as_first_released" in stored else aliases


def _before_roles(tuning: dict[str, Any], search: SearchModule) -> dict[str, Any]:
    calibration, cheap = old_evaluator_parts(search)
    old = {key: part for key, part in tuning.items() if key != "roles"} | {"calibration": calibration}
    if tuning["settings"].get("keep", 1) is None:  # With `split`, the default was 4.
        old["settings"] = tuning["settings"] | {"keep": 4}
    if cheap:
        fields = {name: value for name, value in cheap.fields.items() if name != "calibration"}
        own = {"linear": fields} if "method" in fields else fields
        old["screen"] = dict.fromkeys(["weights", "linear", "model"]) | own | {"calibration": cheap.calibration}
    return to_jsonable_python(old)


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


def upgrade_study(store: Store, plan: Plan) -> None:
    """In format 1 a cheap evaluator was a stage of its own, and not a candidate. No old stage is changed."""
    if store.result_in(store.study, "identity")["format"] > 1:
        return
    for path, search in searches_in(plan.student).items():
        _skip_merge_rules(store, within(path, "aggregator"))
        name = within(path, "evaluator")
        for role in _stored_roles(store, name):
            stage = TrainingStep(None).checkpoint_name(name, role)
            converted = [
                (cap, was_cut, _with_cascade(role, cascade, search, path))
                for cap, was_cut, cascade in store.all(f"cascade/{path}/", Checkpoint)
            ]
            # A study that has trials keeps the evaluators that they were run with.
            untrained: list[Any] = [([], False, None)] if store.count("study/") and not store.count(stage) else []
            for number, entry in enumerate(converted or untrained):
                store.once(f"{stage}/{number}", list, partial(list, entry))


def _stored_roles(store: Store, name: str) -> list[CompiledRole]:
    return [CompiledRole(**role) for *_, role in store.all(f"role/{name}/", Checkpoint)] or [CompiledRole()]


def _skip_merge_rules(store: Store, name: str) -> None:
    """A study that has trials keeps the aggregators that they were run with."""
    for role in _stored_roles(store, name):
        stage = MergeRulesStep().checkpoint_name(name, role)
        if store.count("study/") and not store.count(stage):
            store.once(f"{stage}/0", list, partial(list, ([], False, None)))


def _with_cascade(role: CompiledRole, cascade: dict[str, Any], search: SearchModule, path: str) -> CompiledRole:
    upgraded = role.model_copy(update={"training": CascadeReport(**cascade["report"])})
    if not cascade["screen"]:
        return upgraded
    cheap, best = upgrade_screen(cascade["screen"]), role.best(search.role("evaluator"))
    calibrations = [Calibration(**cascade["calibration"])] if cascade["calibration"] else []
    evaluator = SavedRole.of(with_cheap_evaluator(search, cheap).role("evaluator"))
    candidate = best.model_copy(
        update={"role": evaluator, "calibrations": calibrations + best.calibrations, "problems": None}
    )
    prompts = [own.model_dump(exclude={"problems"}) for own in role.finalists]
    edition = ({within(path, "evaluator"): prompts} if prompts else {}) | {
        path: [old_checksum(cheap), cheap.calibration]
    }
    learnt = {key: cascade[key] for key in ("train_keys", "sources")} if cascade["train_keys"] else {}
    return upgraded.model_copy(update={"finalists": [candidate], "edition": edition, **learnt})


def upgrade_choice(store: Store, points: Iterable[Point], key: Callable[[Point | None], str]) -> None:
    """The first release stored the report on one of these points, with no choice before it."""
    for point in points:
        if store.count(f"report/{key(point)}"):
            store.once(f"choice/{key(None)}", Choice, partial(Choice, point=point))


def roles_in_program(program: dict[str, Any], prompts: Mapping[str, str]) -> dict[str, CompiledRole]:
    """A run of the first release has no `learnt.json`, and so only the prompts of its tuned program."""
    roles = {}
    for name, prompt in prompts.items():
        if prompt != UNTUNED and name in program:
            wording = Wording(signature=program[name]["signature"], demos=program[name]["demos"])
            roles[name] = CompiledRole(finalists=[RoleCandidate(name=prompt, wordings=[wording])])
    return roles
