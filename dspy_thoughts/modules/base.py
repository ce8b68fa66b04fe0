"""What every module shares: roles, settings, a budget, and the shape of a run."""

import asyncio
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self
from weakref import WeakSet

import dspy

from dspy_thoughts.lm.dspy_internals import COMPILED_FLAG
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.modules.frozen import Frozen
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.run import run_search
from dspy_thoughts.modules.saving.module import SavedAsJson
from dspy_thoughts.modules.targets import as_module, as_task, task_of_module
from dspy_thoughts.modules.tunable import Tunable
from dspy_thoughts.modules.tuning import S, Tuning
from dspy_thoughts.modules.with_roles import WithRoles
from dspy_thoughts.runtime.binding import BINDING
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.runtime.loop import CALLERS_LOOP, from_any_loop, is_on_loop, run_sync
from dspy_thoughts.runtime.restater import with_restatements
from dspy_thoughts.runtime.status import status_only
from dspy_thoughts.runtime.tools import check_tools_of
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.limits import check_input
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import THINKING, validated
from dspy_thoughts.search.tasks import Task, Values, is_built_in, may_block
from dspy_thoughts.search.watching import is_watched
from dspy_thoughts.signatures.derive import Signature, signature_of

DEFAULT_BUDGET = Budget(calls=500)
# Of a task's default settings, these hold for a method that the task was not written for too.
ANY_MODULES_SETTINGS = ("max_tokens", "temperature", "scoring", "adapter", "concurrency", *THINKING)

_warned: "WeakSet[SearchModule]" = WeakSet()


def _without_role_settings(settings: Mapping[str, Any]) -> Values:
    return {name: value for name, value in settings.items() if "." not in name}


def _demos(search: dspy.Module, role: str) -> bool:
    return role in search.roles() and any(own.demos for own in search.role(role).predictors())


class SearchModule(SavedAsJson, WithRoles[S], Tunable):
    """The base of the searches and baselines. An instance keeps nothing from a run, so it serves many threads.

    Args:
        task: A DSPy signature, a task, or a module of your own, a copy of which becomes the `generator`.
        signature: For a module that has no signature. A task will do too, and brings its checker and metric.
        budget: Caps on each run; 500 calls unless given.
        lm: The model for roles that have none of their own; DSPy's configured one unless given.
        models: Several to sample from in turn, as LMs or model strings. The first also serves the other roles.
        **settings: See `docs/reference.md`.
    """

    settings_type: type[S]
    task_type: ClassVar[type[Task] | None] = None
    """The kind of task whose default settings apply."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    tools: Sequence[dspy.Tool] = ()

    def __init__(
        self,
        task: str | Signature | Task | dspy.Module,
        *,
        signature: str | Signature | Task | None = None,
        budget: Budget | None = None,
        lm: dspy.BaseLM | None = None,
        models: Sequence[dspy.BaseLM | str] = (),
        **settings: Any,
    ) -> None:
        super().__init__()
        if (module := as_module(task)) is None and signature is not None:
            raise ValueError("signature= goes with a module of your own. Give a signature or a task by itself.")
        self.task = as_task(task) if module is None else task_of_module(module, signature)
        self.searches_a_module = module is not None
        self.signature = signature_of(self.task)
        self.report: Any = None
        """Set by `ThoughtTuner` on the program that it returns."""
        chosen = self.settings_type.of(self.initial_settings(_without_role_settings(settings)))
        self.tuning = Tuning(chosen, DEFAULT_BUDGET if budget is None else budget, self)
        self.lm, self.models = lm, models
        self._signatures = {}
        if module is not None:
            check_tools_of(module)
            self.generator = copy_of(module)
            for _, part in self.generator.named_sub_modules():
                setattr(part, COMPILED_FLAG, False)  # DSPy would leave a compiled module out of the saved state.
        self.update_roles({}, settings)
        if "samples" not in settings and (samples := self.default_samples()):
            self.change_settings({"samples": samples})

    def default_samples(self) -> int | None:
        """Return the number of samples that suits the models, if that is not the method's usual one."""
        return None

    def suits(self, task: Task) -> bool:
        """Return whether the task's default settings were written for this method."""
        return bool(self.task_type and isinstance(task, self.task_type))

    def task_settings(self) -> Values:
        """Return the task's default settings, as far as they hold for this method."""
        own = self.task.settings
        return {name: own[name] for name in own if self.suits(self.task) or name in ANY_MODULES_SETTINGS}

    def initial_settings(self, given: Mapping[str, Any]) -> Values:
        """Return the settings of a new module: those that are given, over the task's and the method's defaults."""
        return {**self.defaults, **self.task_settings(), **given}

    def changed_settings(self, changes: Mapping[str, Any]) -> Values:
        return self.settings.model_dump() | dict(changes)

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        raise NotImplementedError

    def typical_calls(self, inputs: Values, share: float) -> float:
        """Estimate a run's calls, where a search that may stop early makes `share` of those that it could.

        Where its settings set no bound, it is the cap.
        """
        if (most := self.most_calls(inputs and self.with_defaults(inputs))) is None:
            return self.budget.calls or DEFAULT_BUDGET.calls or 0
        return max(1, min(most, self.budget.calls or most) * share)

    def most_calls(self, inputs: Values) -> int | None:
        """Return the most calls that the settings allow if each role is one call, or None if they set no bound."""
        return None

    def validate_settings(self, inputs: Values) -> list[str]:
        """Return warnings about the configuration, for the first run."""
        most, cap = self.most_calls(inputs) or 0, DEFAULT_BUDGET.calls or 0
        if self.budget.calls != cap or most <= cap:
            return []
        return [f"These settings allow {most:,} calls, so the default cap of {cap} may cut a run short. Set `calls`."]

    def worst_case_calls(self, **inputs: Any) -> int | None:
        """Return the most calls that one run can make. A graph that splits its problem needs the inputs to tell.

        Where code decides how far the search goes (listed moves, your own `plan`, a role that you replaced), it is
        the budget's cap on calls, or None with no such cap.
        """
        plain = all(map(self._has_known_calls, self.roles()))
        most = self.most_calls(inputs and self.with_defaults(inputs)) if plain else None
        bounds = most and with_restatements(most, self.signature), self.budget.calls
        return min((bound for bound in bounds if bound is not None), default=None)

    def _has_known_calls(self, name: str) -> bool:
        if name == "evaluator":
            return self.role(name).max_calls(1) is not None
        return self.is_one_call(name)

    @property
    def settings(self) -> S:
        return self.tuning.settings

    @property
    def lm(self) -> dspy.BaseLM | None:
        return self.tuning.lm

    @lm.setter
    def lm(self, lm: dspy.BaseLM | None) -> None:
        self.tuning.lm = lm

    @property
    def models(self) -> Sequence[dspy.BaseLM]:
        return self.tuning.models

    @models.setter
    def models(self, given: Sequence[dspy.BaseLM | str]) -> None:
        if isinstance(given, str) or not isinstance(given, Sequence):
            raise ValueError(f"models takes a list of models, not {given!r}.")
        if wrong := [lm for lm in given if not isinstance(lm, str | dspy.BaseLM)]:
            raise ValueError(f"Each of the models is a dspy.LM or a model string, and {wrong[0]!r} is neither.")
        if given and not self.takes_models:
            raise ValueError("models= goes with a search that samples whole answers, such as chains or a vote.")
        named = {name: make_lm(name) for name in given if isinstance(name, str)}
        self.tuning.models = [named[lm] if isinstance(lm, str) else lm for lm in given]

    @property
    def takes_models(self) -> bool:
        """Whether it samples whole answers, which several models can take in turn."""
        return False

    @property
    def budget(self) -> Budget:
        return self.tuning.budget

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other settings or caps, as in `tot.replace(beam_width=5, seconds=30)`.

        A role whose fields change, as the generator's do with `generation`, starts again untuned, with a warning.
        """
        other = self.deepcopy()
        caps = {name: changes.pop(name) for name in Budget.model_fields if name in changes}
        other.tuning.budget = validated(Budget, "budget", **self.budget.model_dump() | caps)
        models = changes.pop("models", self.models)
        other.change_settings(changes)
        if lost := [name for name in self.roles() if _demos(self, name) and not _demos(other, name)]:
            warnings.warn(f"These settings change the fields of the {lost[0]}, so its demos are dropped.", stacklevel=1)
        other.models = models
        if "samples" not in changes and len(other.models) != len(self.models) and (samples := other.default_samples()):
            other.change_settings({"samples": samples})
        return other

    def change_settings(self, changes: Mapping[str, Any]) -> None:
        """Change settings in place."""
        before = self.roles()
        self.tuning.settings = self.settings_type.of(self.changed_settings(_without_role_settings(changes)))
        self.update_roles(before, changes)

    def frozen(self) -> Frozen:
        """Return a copy that no outer teleprompter can change, and that is still saved and loaded with its parent."""
        return Frozen(self.deepcopy())

    def default_lm(self) -> dspy.BaseLM | None:
        """Return the model for roles with none of their own: the module's, else DSPy's, else the tuning's."""
        if own := self.lm or next(iter(self.models), None):
            return own
        lm = dspy.settings.lm
        if lm is None and self.tuning.model and not all(role.lm for role in self.predictors()):
            return self.tuning.model.connect()
        if lm and self.tuning.model:
            self.tuning.model.check_stand_in(lm)
        return lm

    def get_lm(self) -> dspy.BaseLM | None:
        return super().get_lm() or self.lm

    def forward(self, *, lm: dspy.BaseLM | None = None, config: Values | None = None, **inputs: Any) -> dspy.Prediction:
        """Run the search. As with `dspy.Predict`, `lm` and `config` hold for this call alone, and for every role."""
        inputs, search, originals = self.with_defaults(inputs), self, {}
        if self not in _warned and BINDING not in vars(self):
            _warned.add(self)
            for warning in self.validate_settings(inputs):
                warnings.warn(warning, stacklevel=1)
        if lm or config:
            search = self.deepcopy()
            originals = dict(zip(search.predictors(), self.predictors(), strict=True))
            for role in originals:
                role.lm, role.config = lm or role.lm, role.config | (config or {})
        run, around = partial(run_search, search, originals), ModelClient.around()
        return around.stand_in(self, inputs, run) if around and around.stand_in else run(inputs)

    async def aforward(self, **inputs: Any) -> dspy.Prediction:
        forward = partial(type(self).forward, self, **inputs)
        # A search that is awaited from our own loop has its caller's already.
        loop = dspy.settings.get(CALLERS_LOOP) if is_on_loop() else asyncio.get_running_loop()
        with status_only(), dspy.context(**{CALLERS_LOOP: loop}):
            return await from_any_loop(partial(run_sync, forward, may_block=self.runs_user_code))

    @property
    def runs_user_code(self) -> bool:
        """Whether a run, its roles apart, may block, and so needs a thread. A network and a model to load count too."""
        loads_a_model = self.tuning.model and not (self.lm or self.models or dspy.settings.lm)
        is_ours = is_built_in(self) and not may_block(self.task)
        has_slow_role = any(role.may_block for role in self.own_roles().values())
        return bool(not is_ours or is_watched() or has_slow_role or loads_a_model)

    def with_defaults(self, inputs: Values) -> Values:
        fields = self.signature.input_fields
        defaults = {name: f.get_default(call_default_factory=True) for name, f in fields.items() if not f.is_required()}
        inputs = defaults | inputs
        if inputs.keys() != fields.keys():
            raise TypeError(f"{type(self).__name__} takes the inputs {list(fields)}, and got {list(inputs)}.")
        for name, value in inputs.items():
            check_input(name, value)
        return {name: inputs[name] for name in fields}
