"""What a study may vary: each search's settings, and each role's prompt and model."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, product, zip_longest
from typing import Any

import dspy

from dspy_thoughts.data.examples import digest
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in, with_searches, within
from dspy_thoughts.modules.runs.records import source_names
from dspy_thoughts.modules.tuning import STRUCTURAL
from dspy_thoughts.optimize.candidate import UNTUNED, RoleCandidate, same_fields, scoring_context, with_candidate
from dspy_thoughts.optimize.prompts.compiler import CompiledRole, Variants
from dspy_thoughts.optimize.prompts.step_demos import step_demos
from dspy_thoughts.optimize.study.default_space import MODEL_SLOTS, default_space, matters, model_order, own_values
from dspy_thoughts.optimize.study.merge_plans import LEARNT, MODELS, with_plan
from dspy_thoughts.records.weights import Weights
from dspy_thoughts.roles.keywords import tuning_axes
from dspy_thoughts.runtime.asks import model_of
from dspy_thoughts.search.settings import Settings, TreeSettings

Choices = Mapping[str, Sequence[Any]]
Point = dict[str, Any]
"""A value by name: `lead`, `generator.prompt`, `evaluator.lm`, `models.1`. In a pipeline, after its search's path."""


# How many of the models that do best alone are tried together.
MIXED = 4
# The keywords that change an evaluator's raw scores.
SCALE_KEYWORDS = ("scoring", "value_batch")


def is_unscored(value: Any) -> bool:
    """Return whether the value names a strategy that can do without the evaluator."""
    return any(value == name and not kind.needs_evaluator for name, kind in TreeSettings.registry.items())


class Space:
    def __init__(self, student: dspy.Module, chosen: Choices) -> None:
        """The default values around the student's own, with `chosen` in their place where given."""
        self.student, self._searches = student, searches_in(student)
        self._axes = {path: default_space(search) for path, search in self._searches.items()}
        self.weights: dict[tuple[str, ...], Weights] = {}
        """For merging records, by the models that they were fitted for."""
        samples_records = "" in self._searches and student.samples_records
        self.chooses_models = samples_records and len(set(source_names(student.models))) > 1
        """Whether plans choose among several models' records. Other settings would need all their replies again."""
        if self.chooses_models or (samples_records and student.merger.merges_fields):
            self._axes[""] = {}
        self._chosen: set[str] = set()
        self._candidates: dict[str, dict[str, RoleCandidate]] = {}
        self._edition: dict[str, Any] = {}
        self.models: dict[str, dspy.BaseLM] = {}
        for path in self._searches:
            if len(names := self._models_of(path)) > 1 and not self.chooses_models:
                first, *optional = MODEL_SLOTS
                self._axes[path] |= {first: names} | {slot: [*names, None] for slot in optional}
        # A name with a search's path is the more particular, so it comes last and wins.
        for name, values in sorted(
            chosen.items(), key=lambda item: (not item[0].endswith("strategy"), item[0].count("."))
        ):
            if isinstance(values, str) or not isinstance(values, Sequence) or not values:
                raise ValueError(f"space[{name!r}] must be a list of the values to try.")
            for path, own in self._homes(name).items():
                self._axes[path][own] = self._checked(self._with_setting(path, own), own, values)
                self._chosen.add(within(path, own))

    @property
    def holds_student(self) -> bool:
        """Whether the student as it came has one of the user's values on each axis that the user gave."""
        for path, search in self._searches.items():
            own = own_values(search)
            for role in search.roles():
                lm = model_of(search.role(role), search.default_lm())
                own[f"{role}.lm"] = next((name for name in self.models if lm and name == lm.model), None)
            chosen = [name for name in self._axes[path] if within(path, name) in self._chosen and name in own]
            if any(own[name] not in self._axes[path][name] for name in chosen):
                return False
        return True

    @property
    def varies_evaluator(self) -> bool:
        """Whether the user's space gives an evaluator a model or a scale."""
        return any(within(path, name) in self._chosen for path in self._axes for name in ("evaluator.lm", "scoring"))

    @property
    def edition(self) -> str:
        """A hash of the candidates. It changes when they are compiled again, which voids the earlier trials."""
        return digest(self._edition)

    def variants(self, path: str, role: str) -> Variants:
        """Return each other model and set of settings that a point may give an evaluator, for its calibration."""
        if role != "evaluator":
            return []
        axes, own = self._axes[path], own_values(self._searches[path])
        models: list[Any] = [self.models[name] for name in axes.get("evaluator.lm", [])] or [None]
        names = [name for name in axes if name in own and (name.startswith("evaluator.") or name in SCALE_KEYWORDS)]
        each = [dict(zip(names, values, strict=True)) for values in product(*(axes[name] for name in names))]
        changes = [{name: value for name, value in settings.items() if value != own[name]} for settings in each]
        return [(lm, settings) for lm, settings in product(models, changes) if lm or settings]

    def rules_out(self, path: str, role: str) -> bool:
        """Return whether no point could use a compiled prompt for the role."""
        axes = self._axes[path]
        unused = {
            "refiner": not any(TreeSettings.registry[name].always_refines for name in axes.get("strategy", [])),
            "evaluator": axes.get("samples") == [1],
        }
        return axes.get("rounds") == [0] and unused.get(role, False)

    def keeps_prompt(self, path: str, role: str) -> bool:
        return within(path, f"{role}.prompt") in self._chosen

    def varies_model(self, path: str, role: str) -> bool:
        """Return whether a role has several models: to choose among, or to sample from in turn."""
        in_turn = role == "generator" and len(self._models_of(path)) > 1
        return in_turn or within(path, f"{role}.lm") in self._chosen

    def add_role(self, path: str, role: str, compiled: CompiledRole) -> None:
        """Let the study choose among a role's finalists, and vary what each of them can."""
        axes, finalists = self._axes[path], compiled.finalists[: 1 if self.chooses_models else None]
        if compiled.unreadable and self._is_open(path, "strategy") and is_unscored(axes["strategy"][0]):
            axes["strategy"] = list(filter(is_unscored, axes["strategy"]))
        if compiled.ranks_answers and self._is_open(path, "use_evaluator"):
            axes["use_evaluator"] = [False, True]
        if not finalists:
            return
        self._candidates[within(path, role)] = {candidate.name: candidate for candidate in finalists}
        self._edition |= compiled.edition or {within(path, role): [own.identity() for own in finalists]}
        if self.chooses_models and finalists[0].name == UNTUNED:
            return
        axes[f"{role}.prompt"] = [candidate.name for candidate in finalists]
        # An evaluator is calibrated with all of its demos.
        if (
            role != "evaluator"
            and not self.chooses_models
            and (most := max(candidate.demos for candidate in finalists)) > 1
        ):
            counts = axes.pop(f"{role}.demos", [])
            axes[f"{role}.demos"] = counts or list(dict.fromkeys([most, most // 2, -(-most // 4)]))
        for candidate in (candidate for candidate in finalists if candidate.role):
            added = tuning_axes(role, candidate.on(self._searches[path].role(role)))
            axes |= {name: list(values) for name, values in added.items() if name not in axes}

    def _is_open(self, path: str, name: str) -> bool:
        """Return whether the study varies a setting whose values the user has not given."""
        return name in self._axes[path] and within(path, name) not in self._chosen

    def candidate(self, path: str, role: str, point: Point) -> RoleCandidate | None:
        """Return the role's candidate at a point. A point that names none has the best, unless it is empty."""
        candidates = self._candidates.get(within(path, role), {}) if point else {}
        candidate = candidates.get(point.get(within(path, f"{role}.prompt"), next(iter(candidates), "")))
        count = point.get(within(path, f"{role}.demos"))
        return candidate.with_demos(count) if candidate and count is not None else candidate

    def point(self, choose: Callable[[str, list[Any]], Any]) -> Point:
        """Ask for each value that can make a difference, given those chosen before it."""
        point: Point = {}
        for path, axes in self._axes.items():
            settings = self._searches[path].settings.model_dump()
            for name, values in axes.items():
                if name.endswith(".demos") and not self._has_demos(path, name.removesuffix(".demos"), point):
                    continue
                is_fixed = within(path, name) in self._chosen or len(values) == 1
                if matters(name, self._searches[path].settings_type, settings, is_fixed):
                    point[within(path, name)] = settings[name] = choose(within(path, name), values)
        return point

    def first_points(self) -> list[Point]:
        """Return those worth a trial before any is drawn by chance, after the nearest."""
        each = []
        for path, axes in self._axes.items():
            fewer_demos = {name: values[1:] for name, values in axes.items() if name.endswith(".demos")}
            each.append(self._searches[path].first_trials(axes, fewer_demos))
        changes = zip_longest(*each, fillvalue={})
        points = [self.nearest(dict(zip(self._searches, own, strict=True))) for own in changes]
        return points[:1] + [point for point in points[1:] if point != self.nearest()]

    def single_models(self) -> list[Point]:
        """Return each of a search's several models by itself."""
        several = [path for path, axes in self._axes.items() if MODEL_SLOTS[0] in axes]
        return [self.nearest({path: model_order([name])}) for path in several for name in self._models_of(path)]

    def mixes(self, singles: Sequence[tuple[Point, float]]) -> list[Point]:
        """Pairs and threes of the first few of these single models, each with its cost. The cheaper come first."""
        points = []
        for path in self._searches:
            first, second, _ = (within(path, slot) for slot in MODEL_SLOTS)
            costs = {point[first]: cost for point, cost in singles if point.get(first) and not point.get(second)}
            turns = [turn for size in (2, 3) for turn in combinations(list(costs)[:MIXED], size)]
            points += [self.nearest({path: model_order(sorted(turn, key=costs.__getitem__))}) for turn in turns]
        return points

    def nearest_to(self, point: Point) -> Point:
        """Return the point that is nearest to one of another study."""
        own = {path: {name: within(path, name) for name in axes} for path, axes in self._axes.items()}
        return self.nearest({p: {n: [point[at]] for n, at in names.items() if at in point} for p, names in own.items()})

    def paid_for(self, point: Point) -> Point:
        """The point's values on the axes where another value needs new replies. The user's own axes are left out."""
        return {
            within(path, name): point.get(within(path, name), values[0])
            for path, axes in self._axes.items()
            for name, values in axes.items()
            if self._searches[path].needs_new_replies(name) and within(path, name) not in self._chosen
        }

    def candidates_at(self, point: Point) -> list[RoleCandidate]:
        found = [
            self.candidate(path, role, point) for path, search in self._searches.items() for role in search.roles()
        ]
        return list(filter(None, found))

    def nearest(self, changes: Mapping[str, Choices] | None = None) -> Point:
        """Return the point that is nearest to the student's settings, with any changes and the best prompts."""
        wanted = {}
        for path, search in self._searches.items():
            turn = model_order([self._name(lm) for lm in search.models])
            own = own_values(search) | {slot: name for slot, [name] in turn.items()}
            for name, values in self._axes[path].items():
                liked = [*((changes or {}).get(path, {}).get(name, [])), *([own[name]] if name in own else [])]
                wanted[within(path, name)] = next((value for value in liked if value in values), values[0])
        return self.point(lambda name, _: wanted[name])

    def program(self, point: Point) -> dspy.Module:
        """Build the student at a point. The empty point is the student as it came."""
        return with_searches(self.student, {path: self._search_at(path, point) for path in self._searches})

    def _search_at(self, path: str, point: Point) -> SearchModule:
        student = self._searches[path]
        own = {name: point[within(path, name)] for name in self._axes[path] if within(path, name) in point}
        settings = {name: value for name, value in own.items() if "." not in name or name in student.role_settings()}
        search = student.replace(**settings)
        if turn := [self.models[own[slot]] for slot in MODEL_SLOTS if own.get(slot)]:
            search.models = turn
        search.tuning.test = None
        search.tuning.confidence = None  # A trial records the votes' own agreement, to calibrate by.
        for role in search.roles():
            if model := own.get(f"{role}.lm"):
                search.role(role).set_lm(self.models[model])
            if not (candidate := self.candidate(path, role, point)):
                continue
            if same_fields(student, search, role):
                search = with_candidate(search, role, candidate, **settings)
            elif role == "generator" and student.labelling == "chains" and not student.is_custom(role):
                search.generator.demos = step_demos(candidate.on(student.generator).demos, search)
        if point and "evaluator" in search.roles():
            evaluator, is_used = search.role("evaluator"), search.settings.is_used("band", vars(search.settings))
            search.set_role(
                "evaluator", evaluator.simplified(scoring_context(search)) if is_used else evaluator.layers()[-1]
            )
        if MODELS in point:
            return with_plan(search, point, self.weights[tuple(point[MODELS])] if point.get(LEARNT) else None)
        return search

    def _has_demos(self, path: str, role: str, point: Point) -> bool:
        candidate = self.candidate(path, role, point)
        return bool(candidate and candidate.name != UNTUNED and candidate.demos)

    def _models_of(self, path: str) -> list[Any]:
        return list(dict.fromkeys(map(self._name, self._searches[path].models)))

    def _homes(self, name: str) -> dict[str, str]:
        """Return the searches that a name applies to, by path, and what each calls it."""
        for path in self._searches:
            if path and name.startswith(f"{path}."):
                return {path: name.removeprefix(f"{path}.")}
        role, _, _ = name.partition(".")
        fits = [p for p, s in self._searches.items() if name in s.settings_type.related_names() or role in s.roles()]
        return dict.fromkeys(fits or self._searches, name)

    def _with_setting(self, path: str, name: str) -> SearchModule:
        """Return the search with the first of the study's strategies that has the setting, or else as it is."""
        search = self._searches[path]
        for strategy in self._axes[path].get("strategy", ()) if "." not in name and name != "strategy" else ():
            kind: type[Settings] = search.settings_type.class_for({"strategy": strategy})
            if name in kind.model_fields:
                return search.replace(strategy=strategy)
        return search

    def _checked(self, search: SearchModule, name: str, values: Sequence[Any]) -> list[Any]:
        role, _, kind = name.partition(".")
        if not kind:
            own = getattr(search.settings, name, None)
            for value in values:
                if getattr(search.replace(**{name: value}).settings, name, None) != own and name in STRUCTURAL:
                    raise ValueError(
                        f"{name} changes a role's fields, so one study cannot vary it. Tune once for each."
                    )
            return list(dict.fromkeys(values))
        if name in search.role_settings():
            prompts = {
                RoleCandidate.of(name, search.replace(**{name: value}).role(role)).model_dump_json() for value in values
            }
            if prompts != {RoleCandidate.of(name, search.role(role)).model_dump_json()}:
                raise ValueError(f"{name} changes the role's prompt, so one study cannot vary it. Tune once for each.")
            return list(dict.fromkeys(values))
        if role not in search.roles() or kind not in ("lm", "prompt", "demos"):
            roles = ", ".join(search.roles())
            raise ValueError(
                f"space[{name!r}] is neither a setting, nor ROLE.lm, ROLE.prompt or ROLE.demos for one of: {roles}."
            )
        if kind == "demos":
            if role == "evaluator" or not all(type(count) is int and count >= 0 for count in values):
                raise ValueError(f"space[{name!r}] takes whole numbers, for a role other than the evaluator.")
            return list(dict.fromkeys(values))
        if kind == "prompt":
            if list(values) != [UNTUNED]:
                raise ValueError(
                    f"space[{name!r}] can only be [{UNTUNED!r}], which keeps the role from being compiled."
                )
            return [UNTUNED]
        return list(dict.fromkeys(self._name(make_lm(lm) if isinstance(lm, str) else lm) for lm in values))

    def _name(self, lm: dspy.BaseLM) -> str:
        """Return the model's own, numbered where two differ only in their options."""
        known = next((name for name, other in self.models.items() if other is lm), None)
        name = known or lm.model + (f" ({len(self.models) + 1})" if lm.model in self.models else "")
        self.models[name] = lm
        return name
