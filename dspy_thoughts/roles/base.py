"""The base classes of the roles."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, get_origin, get_type_hints

import dspy
from pydantic import BaseModel, ConfigDict, create_model

from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.search.settings import Axes, validated
from dspy_thoughts.search.tasks import Values, is_built_in
from dspy_thoughts.signatures.derive import Signature


class Role(dspy.Module):
    """A module with one job in a search.

    Its annotated class attributes are its fields. They are validated, saved and loaded with the program, and can be set
    as `search.replace(**{"evaluator.NAME": value})`.
    """

    keywords: ClassVar[Mapping[str, str]] = {}
    """The search's keyword for each setting that has one."""
    fitted: ClassVar[tuple[str, ...]] = ()
    """The fields that tuning fits. The others are settings."""
    schema: ClassVar[type[BaseModel]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields: dict[str, Any] = {
            name: (kind, getattr(cls, name))
            for name, kind in hints.items()
            if hasattr(cls, name) and get_origin(kind) is not ClassVar and not name.startswith("_")
        }
        cls.schema = create_model(cls.__name__, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        self.configure(**fields)

    @property
    def fields(self) -> Values:
        return {name: getattr(self, name) for name in self.schema.model_fields}

    @property
    def settings(self) -> Values:
        return {name: value for name, value in self.fields.items() if name not in self.fitted}

    def configure(self, **fields: Any) -> None:
        """Validate the fields, and set them in place."""
        if unknown := sorted(fields.keys() - self.schema.model_fields.keys()):
            known = ", ".join(self.settings) or "none"
            hint = " A setting needs a default value." if unknown[0] in get_type_hints(type(self)) else ""
            raise ValueError(f"{type(self).__name__} has no setting {unknown[0]!r}. Its settings are: {known}.{hint}")
        self.__dict__.update(validated(self.schema, "setting", **self.fields | fields))

    def as_keywords(self) -> Values:
        """Return the search's keywords that describe this role."""
        return {keyword: getattr(self, name) for name, keyword in self.keywords.items()}

    def tuning_space(self) -> Axes:
        """Return the values that a study tries, by setting."""
        return {}

    def bind(self, default: Signature, user: Signature) -> None:
        """Build the prompts. `default` is the search's signature for this role, and `user` that of the search."""
        for part in self.parts().values():
            part.bind(default, user)

    def has_other_prompt(self, default: Signature) -> bool:
        """Return whether it was bound by a search with another signature for this role."""
        return any(part.has_other_prompt(default) for part in self.parts().values())

    def parts(self) -> dict[str, "Role"]:
        """Return the roles that this one holds, by attribute."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Role)}

    def layers(self) -> list["Role"]:
        """Return this role and those that it wraps, outermost first."""
        return [self]

    @property
    def predictor(self) -> dspy.Module:
        """The module that is called with the role's inputs."""
        return self

    @property
    def is_custom(self) -> bool:
        """Whether it is, or holds, code of the user's."""
        return not is_built_in(self) or any(part.is_custom for part in self.parts().values())

    @property
    def may_block(self) -> bool:
        """Whether a run calls code of this role that must be kept off the event loop."""
        return not is_built_in(self) or any(part.may_block for part in self.parts().values())

    def pop_files(self) -> dict[str, bytes]:
        """Remove what is saved beside the program's JSON, and return it by file name."""
        return {}

    def load_files(self, folder: Path) -> None:
        """Read back what `pop_files` removed."""

    def connect(self, lm_for: Callable[[ModelName], dspy.BaseLM]) -> None:
        """Connect to any model that its fields hold by name."""


def _delegated(name: str) -> Any:
    return property(lambda self: getattr(self.module, name), lambda self, value: setattr(self.module, name, value))


class Wrapper(Role):
    """A role around one module, which is a predictor, a user's module or another role.

    It adds no level to the names of DSPy's parameters, so a prompt is saved under one name whatever wraps it.
    """

    signature, demos, lm, config = map(_delegated, ("signature", "demos", "lm", "config"))

    def __init__(self, module: dspy.Module | None = None, **fields: Any) -> None:
        super().__init__(**fields)
        self.module: Any = module

    def forward(self, **inputs: Any) -> dspy.Prediction:
        return self.module(**inputs)

    def named_parameters(self) -> list[tuple[str, Any]]:
        own = self.module.named_parameters() if self.module else []
        others = {name: part for name, part in self.parts().items() if part is not self.module}
        return own + [(f"{name}.{key}", item) for name, part in others.items() for key, item in part.named_parameters()]

    def layers(self) -> list[Role]:
        return [self, *self.module.layers()] if isinstance(self.module, Role) else [self]

    @property
    def predictor(self) -> dspy.Module:
        return self.module.predictor if isinstance(self.module, Role) else self.module


class Prompted(Wrapper):
    """A role that prompts a model. Its module is a `dspy.Predict` that it builds itself, unless the user gives one."""

    _bound_to: tuple[Signature, Signature] | None = None

    def __init__(self, module: dspy.Module | None = None, **fields: Any) -> None:
        super().__init__(module, **fields)
        self.untuned: Signature | None = None
        self._is_given = module is not None

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting that is assigned, such as a rubric, reaches the prompt."""
        if self._bound_to and name in self.settings:
            self.configure(**{name: value})
            self.bind(*self._bound_to)
        else:
            super().__setattr__(name, value)

    def has_other_prompt(self, default: Signature) -> bool:
        return bool(self._bound_to and not is_same_prompt(self._bound_to[0], default))

    @property
    def is_custom(self) -> bool:
        return self._is_given or not is_built_in(self)

    def use(self, module: dspy.Module) -> None:
        """Ask the user's module from now on."""
        self.module, self._is_given = module, type(module) is not dspy.Predict

    def signature_for(self, default: Signature, user: Signature) -> Signature:
        """Return the signature before tuning."""
        return default

    def bind(self, default: Signature, user: Signature) -> None:
        signature = self.signature_for(default, user)
        before = self.untuned or default
        if self._is_given and (not self.untuned or list(signature.fields) == list(before.fields)):
            if signature.instructions != before.instructions:
                _instruct(self.module, signature)
        elif self.module is None or not is_same_prompt(signature, before):
            self.module, self._is_given = with_signature(self.module, signature), False
        self.untuned, self._bound_to = signature, (default, user)

    def adopt(self, other: "Prompted") -> None:
        """Take over another role's prompt."""
        self.module, self._is_given, self.untuned = other.module, other._is_given, other.untuned


def is_same_prompt(one: Signature, other: Signature) -> bool:
    return list(one.fields) == list(other.fields) and one.instructions == other.instructions


def _instruct(module: dspy.Module, signature: Signature) -> None:
    """Give new instructions to the predictors that write the role's last output, and drop their demos."""
    *_, output = signature.output_fields
    for predictor in module.predictors():
        if output in predictor.signature.output_fields:
            predictor.signature, predictor.demos = predictor.signature.with_instructions(signature.instructions), []


def with_signature(module: dspy.Module | None, signature: Signature) -> dspy.Predict:
    """Return an untuned predictor on the module's model. A predictor is reset in place, since DSPy may load into it."""
    if isinstance(module, dspy.Predict):
        module.signature, module.demos = signature, []
        return module
    predictor = dspy.Predict(signature)
    predictor.lm = getattr(module, "lm", None)
    return predictor
