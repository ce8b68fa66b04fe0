"""How a search holds its roles: it builds them from its keywords, and takes the user's in their place."""

from collections.abc import Mapping
from typing import Any, Generic

import dspy

from dspy_thoughts.modules.tuning import STRUCTURAL, S, Tuning
from dspy_thoughts.roles.aggregators import Aggregator
from dspy_thoughts.roles.base import Prompted, Role, is_same_prompt, with_signature
from dspy_thoughts.roles.evaluators.base import BaseEvaluator
from dspy_thoughts.roles.keywords import build_aggregator, build_evaluator
from dspy_thoughts.roles.saving import SavedRole
from dspy_thoughts.runtime.asks import sole_predictor
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.search.tasks import Task, Values, defines, is_built_in
from dspy_thoughts.signatures.derive import Signature

BASE_CLASSES = {"evaluator": BaseEvaluator, "aggregator": Aggregator}
_NO_AGGREGATOR = Aggregator()


class RoleAttribute:
    """`search.evaluator` or `search.aggregator`. A plain module that is assigned gets a role around it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, search: Any, owner: type | None = None) -> Any:
        if search is None or self._name not in vars(search):
            raise AttributeError(f"This search has no {self._name}.")
        role = search.role(self._name)
        return role.module if isinstance(role, Prompted) and role.is_custom and is_built_in(role) else role

    def __set__(self, search: "WithRoles", module: dspy.Module) -> None:
        search.assign_role(self._name, module)


class WithRoles(Generic[S]):
    evaluator = RoleAttribute()
    aggregator = RoleAttribute()
    searches_a_module = False
    optional_roles: tuple[str, ...] = ()
    """Roles with no prompt, which the search has only once they are assigned."""
    signature: Signature
    task: Task
    tuning: Tuning[S]
    _signatures: dict[tuple[Any, ...], dict[str, Signature]]

    def role_signatures(self) -> dict[str, Signature]:
        raise NotImplementedError

    def roles(self) -> dict[str, Signature]:
        """Return each role's default signature, by its name. DSPy takes milliseconds to build one, so they are kept."""
        settings = self.tuning.settings
        shape = tuple(getattr(settings, name, None) for name in ("engine", *STRUCTURAL))
        shape += (getattr(settings, "rounds", None) is None,)
        if shape not in self._signatures:
            self._signatures[shape] = self.role_signatures()
        return self._signatures[shape]

    def role(self, name: str) -> Any:
        """Return a role. An evaluator or an aggregator is always a `Role`, even where the user gave a plain module."""
        return vars(self)[name]

    def set_role(self, name: str, role: dspy.Module) -> None:
        """Put in another version of a role, which has the same settings."""
        vars(self)[name] = role
        if isinstance(role, Role) and name in self.roles():
            role.bind(self.roles()[name], self.signature)

    def predictor(self, name: str) -> dspy.Module:
        """Return the module that is called with a role's inputs."""
        role = self.role(name)
        return role.predictor if isinstance(role, Role) else role

    def is_one_call(self, name: str) -> bool:
        """Return whether asking the role makes exactly one model call."""
        return sole_predictor(self.predictor(name)) is not None

    def own_roles(self) -> dict[str, Role]:
        """Return the roles that have settings and saved state of their own."""
        return {
            name: role
            for name in (*self.roles(), *self.optional_roles)
            if isinstance(role := vars(self).get(name), Role)
        }

    @property
    def merger(self) -> Aggregator:
        """The aggregator. A search that has none keeps the best answers."""
        return vars(self).get("aggregator") or _NO_AGGREGATOR

    def restore_roles(self, saved: Mapping[str, Any]) -> None:
        """Put in the roles that a saved state describes."""
        for name in self.optional_roles:
            if name not in saved:
                vars(self).pop(name, None)
        for name in saved.keys() & {*self.own_roles(), *self.optional_roles}:
            self.set_role(name, SavedRole.model_validate(saved[name]).restore(vars(self).get(name)))

    def is_custom(self, name: str) -> bool:
        """Return whether the role is the user's module, or holds one."""
        role = self.role(name)
        return role.is_custom if isinstance(role, Role) else type(role) is not dspy.Predict

    def scoring_calls(self, candidates: int) -> int:
        """Return the most calls that scoring takes. An evaluator that cannot tell is counted as one call each."""
        calls = self.role("evaluator").max_calls(candidates)
        return candidates if calls is None else calls

    def assign_role(self, name: str, module: dspy.Module) -> None:
        """Replace the evaluator or aggregator, and set the search's keywords to match."""
        if name in self.optional_roles and getattr(module, "merges_fields", False):
            self.set_role(name, module)
            return
        if name not in self.roles():
            raise ValueError(f"{type(self).__name__} has no {name}.")
        if not isinstance(module, Role):
            self.set_role(name, self._around(name, module))
            return
        if not isinstance(module, BASE_CLASSES[name]):
            raise ValueError(f"A {type(module).__name__} cannot be the {name}.")
        keywords = module.as_keywords()
        if keywords.get("evaluation") == "vote" and "evaluation" not in type(self.tuning.settings).model_fields:
            raise ValueError('A vote compares steps, so it needs a step-wise tree. Give strategy="beam".')
        self._mirror(keywords)
        # Binding rewrites a role's prompt, which another search may still be using.
        self.set_role(name, copy_of(module) if module.has_other_prompt(self.roles()[name]) else module)

    def role_settings(self) -> Values:
        """Return the settings of the roles, as `ROLE.NAME`. Those with a keyword are among the search's settings."""
        layers = [(name, layer) for name, role in self.own_roles().items() for layer in role.layers()]
        return {
            f"{n}.{key}": value for n, own in layers for key, value in own.settings.items() if key not in own.keywords
        }

    def update_roles(self, before: Mapping[str, Signature], changes: Mapping[str, Any]) -> None:
        """Bring the roles in line with changed settings. A role whose fields have changed starts again untuned."""
        for name in {*before, *BASE_CLASSES} - {*self.roles(), *self.optional_roles}:
            vars(self).pop(name, None)
        for name, signature in self.roles().items():
            role = vars(self).get(name)
            is_new = name not in before or not is_same_prompt(signature, before[name])
            if name in BASE_CLASSES:
                self.set_role(name, self._built(name, _untuned(role) if role and is_new else role, changes))
            elif is_new and not (name == "generator" and self.searches_a_module):
                self.set_role(name, with_signature(role, signature))
        for name, value in changes.items():
            if "." in name:
                self._configure(name, value)

    def rebuild_roles(self) -> None:
        """Build the default roles, and put back the modules that an unpickled search holds in their place."""
        held = {name: vars(self).pop(name) for name in self.roles() if name in vars(self)}
        self.update_roles({}, {})
        for name, module in held.items():
            if name not in BASE_CLASSES or isinstance(module, Role):
                self.set_role(name, module)
            else:
                self.role(name).layers()[-1].use(module)

    def _built(self, name: str, current: Role | None, changes: Mapping[str, Any]) -> Role:
        layers = current.layers() if current else []
        held = {keyword: getattr(layer, own) for layer in layers for own, keyword in layer.keywords.items()}
        keywords = vars(self.tuning.settings) | {key: value for key, value in held.items() if key not in changes}
        if name == "evaluator":
            return build_evaluator(keywords, current)
        return build_aggregator(keywords, defines(getattr(self, "rules", self.task), "merge"), current)

    def _around(self, name: str, module: dspy.Module) -> Role:
        """Return a copy of the present role, with its settings, that asks the user's module."""
        role = copy_of(self.role(name))
        if not isinstance(role.layers()[-1], Prompted):
            role = self._built(name, None, {})
        role.layers()[-1].use(module)
        return role

    def _configure(self, path: str, value: Any) -> None:
        name, _, setting = path.partition(".")
        if not (role := self.own_roles().get(name)):
            raise ValueError(f"Unknown setting {path!r}. Roles with settings: {', '.join(self.own_roles())}.")
        owner = next((layer for layer in role.layers() if setting in layer.settings), role.layers()[-1])
        owner.configure(**{setting: value})
        self._mirror({owner.keywords[setting]: value} if setting in owner.keywords else {})
        self.set_role(name, role)

    def _mirror(self, keywords: Values) -> None:
        values = self.tuning.settings.model_dump()
        self.tuning.settings = self.tuning.settings.of({name: keywords.get(name, values[name]) for name in values})


def _untuned(role: Role) -> Role:
    """Return the innermost role, without what was fitted to its old fields."""
    innermost = role.layers()[-1]
    defaults = vars(innermost.schema())
    innermost.configure(**{name: defaults[name] for name in innermost.fitted})
    return innermost
