"""What every module shares: roles, settings, a budget, and the shape of a run."""

import asyncio
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Self
from weakref import WeakSet

import dspy
from pydantic import ValidationError

from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.modules.copying import copy_of, deep_copy_attributes, shared_by_copies
from dspy_thoughts.modules.field_split import InputTooLong, too_long_message
from dspy_thoughts.modules.frozen import Frozen
from dspy_thoughts.modules.migrations import upgrade_program
from dspy_thoughts.modules.runs.answers import show
from dspy_thoughts.modules.runs.deferred import settle_deferred
from dspy_thoughts.modules.runs.outcome import Outcome, prediction_of
from dspy_thoughts.modules.saving.manifest import write_program
from dspy_thoughts.modules.saving.pickling import pickled_state, unpickle
from dspy_thoughts.modules.saving.roles import guard
from dspy_thoughts.modules.targets import as_module, as_task, task_of_module
from dspy_thoughts.modules.tunable import Tunable
from dspy_thoughts.modules.tuning import STRUCTURAL, S, Tuning
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.runtime.binding import BINDING
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.deferral import dry_run, pending_calls
from dspy_thoughts.runtime.loop import CALLERS_LOOP, from_any_loop, is_on_loop, run_sync
from dspy_thoughts.runtime.status import status_only
from dspy_thoughts.runtime.tools import check_tools_of
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.limits import check_input
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.settings import THINKING, first_fault
from dspy_thoughts.search.tasks import Task, Values, is_built_in, may_block
from dspy_thoughts.search.watching import announcer, is_watched
from dspy_thoughts.signatures.derive import Signature, signature_of
from dspy_thoughts.signatures.graph import refine_inputs

DEFAULT_BUDGET = Budget(calls=500)
# Of a task's default settings, these hold for a method that the task was not written for too.
ANY_MODULES_SETTINGS = ("max_tokens", "temperature", "scoring", "adapter", "concurrency", *THINKING)

_warned: "WeakSet[SearchModule]" = WeakSet()


def _is_same_prompt(one: Signature, other: Signature) -> bool:
    return list(one.fields) == list(other.fields) and one.instructions == other.instructions


def _demos(search: dspy.Module, role: str) -> bool:
    return bool(getattr(vars(search).get(role), "demos", None))


class SearchModule(dspy.Module, Tunable, Generic[S]):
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
    searches_a_module = False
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
        chosen = self.settings_type.of(self.initial_settings(settings))
        self.tuning: Tuning[S] = Tuning(chosen, DEFAULT_BUDGET if budget is None else budget, self.change_settings)
        self.lm, self.models = lm, models
        self._signatures: dict[tuple[Any, ...], dict[str, Signature]] = {}
        for name, own_signature in self.roles().items():
            setattr(self, name, dspy.Predict(own_signature))
        if module is not None:
            check_tools_of(module)
            object.__setattr__(self, "generator", copy_of(module))
            for _, part in self.generator.named_sub_modules():
                part._compiled = False  # DSPy would leave a module that it has compiled out of the saved state.

    def suits(self, task: Task) -> bool:
        """Whether the task's default settings were written for this method."""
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

    def role_signatures(self) -> dict[str, Signature]:
        raise NotImplementedError

    def roles(self) -> dict[str, Signature]:
        """Each role's untuned signature, by its name. DSPy takes milliseconds to build one, so they are kept."""
        shape = self.settings.whole_chains, *(getattr(self.settings, name, None) for name in STRUCTURAL)
        shape += (getattr(self.settings, "rounds", None) is None,)
        if shape not in self._signatures:
            self._signatures[shape] = self.role_signatures()
        return self._signatures[shape]

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        raise NotImplementedError

    def sample_ask(self, inputs: Values, sample: int) -> Ask:
        """The call for one of the generator's answers. Each model numbers its own, so all orders share replies."""
        if not (models := self.models):
            return Ask("generator", self.generator, inputs, sample)
        rounds, place = divmod(sample, len(models))
        own = [lm is models[place] for lm in models]
        return Ask("generator", self.generator, inputs, rounds * sum(own) + sum(own[:place]), lm=models[place])

    def refine_ask(self, inputs: Values, draft: Thought, sample: int) -> Ask:
        """The call for a better answer. A user's module is run again, since only it has its context and tools."""
        if not self.searches_a_module:
            return Ask("refiner", self.refiner, refine_inputs(draft, inputs), sample)
        feedback = f"{show(draft.outputs)}\n{draft.complaint or 'That may be wrong or incomplete.'}"
        return Ask("generator", self.generator, inputs, sample, feedback=feedback)

    def typical_calls(self, inputs: Values, share: float) -> float:
        """For a forecast, in which a search that may stop early makes `share` of the calls that it could.

        Where its settings set no bound, it is the cap.
        """
        if (most := self.most_calls(inputs and self.with_defaults(inputs))) is None:
            return self.budget.calls or DEFAULT_BUDGET.calls or 0
        return max(1, min(most, self.budget.calls or most) * share)

    def most_calls(self, inputs: Values) -> int | None:
        """What the settings allow if each role is one call, or None if they set no bound."""
        return None

    def validate_settings(self, inputs: Values) -> list[str]:
        """Return warnings about the configuration, for the first run."""
        most, cap = self.most_calls(inputs) or 0, DEFAULT_BUDGET.calls or 0
        if self.budget.calls != cap or most <= cap:
            return []
        return [f"These settings allow {most:,} calls, so the default cap of {cap} may cut a run short. Set `calls`."]

    def worst_case_calls(self, **inputs: Any) -> int | None:
        """The most calls that one run can make. A graph that splits its problem needs the inputs to tell.

        Where code decides how far the search goes (listed moves, your own `plan`, a role that you replaced), it is
        the budget's cap on calls, or None with no such cap.
        """
        plain = all(type(getattr(self, name)) is dspy.Predict for name in self.roles())
        bounds = self.most_calls(inputs and self.with_defaults(inputs)) if plain else None, self.budget.calls
        return min((bound for bound in bounds if bound is not None), default=None)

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
        """Whether its generator's calls are made by `sample_ask`."""
        return False

    @property
    def budget(self) -> Budget:
        return self.tuning.budget

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings or caps, as in `tot.replace(beam_width=5, seconds=30)`.

        A role whose fields change, as the generator's do with `generation`, starts again untuned, with a warning.
        """
        other = self.deepcopy()
        caps = {name: changes.pop(name) for name in Budget.model_fields if name in changes}
        try:
            other.tuning.budget = Budget(**self.budget.model_dump() | caps)
        except ValidationError as error:
            raise ValueError(f"Bad budget {first_fault(error)}") from None
        models = changes.pop("models", self.models)
        other.change_settings(changes)
        if lost := [name for name in self.roles() if _demos(self, name) and not _demos(other, name)]:
            warnings.warn(f"These settings change the fields of the {lost[0]}, so its demos are dropped.", stacklevel=1)
        other.models = models
        return other

    def change_settings(self, changes: Mapping[str, Any]) -> None:
        before = self.roles()
        self.tuning.settings = self.settings_type.of(self.changed_settings(changes))
        for name in before.keys() - self.roles().keys():
            delattr(self, name)
        for name, signature in self.roles().items():
            if name == "generator" and self.searches_a_module:
                continue
            if name not in before or not _is_same_prompt(signature, before[name]):
                role: Any = getattr(self, name, None)
                if type(role) is dspy.Predict:
                    role.signature, role.demos = signature, []  # In place, since DSPy may be about to load into it.
                else:
                    setattr(self, name, dspy.Predict(signature))
                    getattr(self, name).lm = getattr(role, "lm", None)
                if name == "evaluator":
                    self.tuning.calibration = self.tuning.cheap_evaluator = None

    def frozen(self) -> Frozen:
        """A copy that no teleprompter around it can change, and that is still saved and loaded with its parent."""
        return Frozen(self.deepcopy())

    def default_lm(self) -> dspy.BaseLM | None:
        """The model for roles with none of their own: the module's, else DSPy's, else the one it was tuned with."""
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
        """As in a call of `dspy.Predict`, `lm` and `config` hold for this call alone. They apply to every role."""
        inputs, around, search = self.with_defaults(inputs), ModelClient.around(), self
        if lm or config:
            search = self.deepcopy()
            for role in search.predictors():
                role.lm, role.config = lm or role.lm, role.config | (config or {})
        run = partial(search._run, traced_as=self)
        return around.stand_in(self, inputs, run) if around and around.stand_in else run(inputs)

    def _run(self, inputs: Values, traced_as: Self) -> dspy.Prediction:
        if self not in _warned and BINDING not in vars(self):
            _warned.add(self)
            for warning in self.validate_settings(inputs):
                warnings.warn(warning, stacklevel=1)
        for role in map(vars(self).get, self.roles()):
            if isinstance(role, dspy.Module) and type(role) is not dspy.Predict:  # It may have been replaced since.
                check_tools_of(role)
        graph, pending = ThoughtGraph(), pending_calls()
        with ModelClient(self.settings, self.budget, self.default_lm()).open() as client, dry_run():
            client.before_asking = announce = announcer(graph)
            if (cheap_evaluator := self.tuning.cheap_evaluator) and cheap_evaluator.linear:
                client.keeps_requests, client.wants_logprobs = True, cheap_evaluator.linear.logprobs
            outcome = settle_deferred(self.search(inputs, client, graph), client, pending)
        # An evaluation or a tuning goes on, and counts these.
        if not outcome.outputs and not client.outer and client.bad_replies.keys() == {"too_long"}:
            raise InputTooLong(too_long_message(inputs, getattr(self.settings, "split", None)))
        for thought in graph.thoughts:
            thought.deferred = ()  # They hold the tools.
            thought.evidence = thought.evidence if client.ledger.is_tuning else None
        if announce:
            announce()
        if (trace := dspy.settings.trace) is not None:
            own = dict(zip(self.predictors(), traced_as.predictors(), strict=True)) if traced_as is not self else {}
            trace += [(own.get(role, role), *call) for role, *call in outcome.trace]
            del trace[: max(0, len(trace) - dspy.settings.max_trace_size)]
        return prediction_of(self, inputs, graph, client, outcome)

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
        return bool(not is_ours or is_watched() or self.tuning.cheap_evaluator or loads_a_model)

    def save(self, path: str | Path, save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """Write the program as JSON, whole or not at all. `dspy_thoughts.load` reads it, and so does DSPy's `load`.

        With `save_program=True`, or a path that ends in `.pkl`, that JSON is pickled. No form holds a key.
        """
        if save_program or Path(path).suffix == ".pkl":
            super().save(path, save_program, modules_to_serialize)
        else:
            write_program(self, Path(path))

    def named_parameters(self) -> list[tuple[str, Any]]:
        """DSPy asks for these before it saves or loads any program that holds the search."""
        parameters = super().named_parameters()
        for name, parameter in parameters:
            if isinstance(parameter, dspy.Predict):
                guard(parameter, name)
        return parameters

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        super().load_state(upgrade_program(state), allow_unsafe_lm_state=allow_unsafe_lm_state)

    def __getstate__(self) -> dict[str, Any]:
        return pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        unpickle(self, state)

    def __copy__(self) -> Self:
        return self.deepcopy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.update(shared_by_copies(self) | memo)
        return deep_copy_attributes(self, memo)

    def with_defaults(self, inputs: Values) -> Values:
        fields = self.signature.input_fields
        defaults = {name: f.get_default(call_default_factory=True) for name, f in fields.items() if not f.is_required()}
        inputs = defaults | inputs
        if inputs.keys() != fields.keys():
            raise TypeError(f"{type(self).__name__} takes the inputs {list(fields)}, and got {list(inputs)}.")
        for name, value in inputs.items():
            check_input(name, value)
        return {name: inputs[name] for name in fields}
