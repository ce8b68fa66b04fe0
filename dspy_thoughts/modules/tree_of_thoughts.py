"""Tree of Thoughts (Yao et al., 2023)."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import dspy

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.tree_engines import ENGINES, ByChains, BySteps
from dspy_thoughts.modules.tunable import Labelling
from dspy_thoughts.runtime.asks import Ask, model_of
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.tools import Toolbox, as_tools
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.search.actions import ToolSteps
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import TEMPERATURES, Axes, TreeSettings
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.strategies import BUILT_IN, STEP_WISE, Chains
from dspy_thoughts.search.tasks import GraphTask, Task, TreeTask, Values, defines
from dspy_thoughts.signatures import tree as roles
from dspy_thoughts.signatures.derive import Signature
from dspy_thoughts.signatures.graph import generate_signature, refine_signature
from dspy_thoughts.signatures.records import record_type_of
from dspy_thoughts.signatures.tree import finish_first

# The default `max_depth` with tools.
TOOL_STEPS = 8


def _with_strategy_fields(given: Mapping[str, Any]) -> Values:
    """Turn a strategy that is given as an object into its name and its settings."""
    strategy = given.get("strategy")
    if not isinstance(strategy, TreeSettings):
        return dict(given)
    if not issubclass(TreeSettings.registry.get(getattr(strategy, "name", ""), TreeSettings), type(strategy)):
        raise ValueError(f"Register {type(strategy).__name__} with @register_strategy, so that it can be saved.")
    return strategy.model_dump(exclude_unset=True) | dict(given) | {"strategy": strategy.name}


class TreeOfThoughts(SearchModule[Any]):
    """Search a tree of steps, which a `generator` writes and an `evaluator` ranks.

    Given a signature, in the place of `dspy.ChainOfThought`, it samples whole chains until one answer is `lead` votes
    ahead: the strategy `chains`. With a `TreeTask` or a step-wise setting, it goes by steps, and an `answerer`
    reads the best path. That `strategy` is `beam`, `widening`, `dfs`, `best_first`, `mcts`, `paths`, or one of your
    own from `register_strategy`. With `ab_mcts`, it decides at each turn between a new answer and a refinement.

    Args:
        tools: Functions or `dspy.Tool`s, sync or async, each wrapped in `read_only` or `deferred`. A step calls one.

    Example:
        tot = TreeOfThoughts("question -> answer: int")
        pred = tot(question="What is the sum of the first five primes?")
        print(pred.answer, pred.search.confidence, pred.search.calls)
    """

    settings_type = TreeSettings
    task_type = TreeTask

    def __init__(self, task: Any, *, tools: Sequence[Callable[..., Any] | dspy.Tool] = (), **options: Any) -> None:
        self.tools = as_tools(tools)
        super().__init__(task, **options)
        if self.tools and (self.searches_a_module or isinstance(self.task, TreeTask)):
            raise ValueError("tools= goes with a signature. A module or a TreeTask calls its own tools.")

    @property
    def rules(self) -> Any:
        """A `TreeTask` with no async method. With tools it is a new one each time, which has made no call yet."""
        if isinstance(self.task, TreeTask):
            return with_blocking_methods(self.task)
        return with_blocking_methods(ToolSteps(Toolbox(self.tools, self.settings))) if self.tools else StepByStep()

    @property
    def engine(self) -> BySteps | ByChains:
        return ENGINES[self.settings.engine](self, self.settings)

    @property
    def writes_steps(self) -> bool:
        """Whether the generator writes one step a call."""
        return bool(self.tools) or not self.engine.samples_answers

    @property
    def takes_models(self) -> bool:
        return self.engine.samples_answers

    def suits(self, task: Task) -> bool:
        return super().suits(task) or (isinstance(task, GraphTask) and "strategy" in task.settings)

    def initial_settings(self, given: Mapping[str, Any]) -> Values:
        """Choose the strategy. After this, only `strategy=` changes it."""
        defaults = {"max_depth": TOOL_STEPS} if self.tools else {}
        given = _with_strategy_fields(given)
        named = {**self.task_settings(), **given}
        step_names = {name for kind in STEP_WISE for name in kind.model_fields} - TreeSettings.model_fields.keys()
        step_names |= set() if self.tools else {"max_depth"}
        chain_names = BUILT_IN[Chains.name].model_fields.keys() - step_names - TreeSettings.model_fields.keys()
        is_step_wise = isinstance(self.task, TreeTask) or (named.keys() & step_names and not named.keys() & chain_names)
        strategy = {"strategy": named.get("strategy", "beam" if is_step_wise else Chains.name)}
        inherited = TreeSettings.applicable(defaults | self.task_settings() | strategy)
        return self._checked(inherited | given, named.keys())

    def changed_settings(self, changes: Mapping[str, Any]) -> Values:
        """A new strategy keeps the settings that it shares with the old one."""
        changes, own = _with_strategy_fields(changes), self.settings.model_dump()
        strategy = {"strategy": changes.get("strategy", own["strategy"])}
        return self._checked(TreeSettings.applicable(self.task_settings() | own | strategy) | changes, changes.keys())

    def _checked(self, values: Values, given: Collection[str]) -> Values:
        kind = TreeSettings.class_for(values)
        ENGINES[kind.engine].check(self)
        return kind.completed(values, given, is_one_reply=not (self.tools or self.searches_a_module))

    @property
    def lists_moves(self) -> bool:
        """Whether code does the generator's job."""
        return self.engine.lists_moves

    def role_signatures(self) -> dict[str, Signature]:
        generator = roles.sample_signature if self.settings.generation == "sample" else roles.propose_signature
        evaluator = roles.value_signature if self.settings.evaluation == "value" else roles.vote_signature
        found = {
            "generator": generator(self.signature, self.rules, self.settings.reflect)
            if self.writes_steps
            else generate_signature(self.signature, reasoning=True),
            "evaluator": evaluator(self.signature, self.rules),
        }
        if self.settings.reflect:
            found["reflector"] = roles.reflect_signature(self.signature)
        if getattr(self.settings, "rounds", None) is not None and self.takes_models and not self.searches_a_module:
            found["refiner"] = refine_signature(self.signature, reasoning=True)
        if not defines(self.rules, "answer") and not self.searches_a_module:
            found["answerer"] = roles.answer_signature(self.signature)
        return found

    @property
    def runs_user_code(self) -> bool:
        return self.settings.strategy not in BUILT_IN or super().runs_user_code

    @property
    def labelling(self) -> Labelling:
        return "steps" if self.writes_steps else "chains"

    @property
    def has_oracle(self) -> bool:
        return defines(self.rules, "oracle")

    def tuning_space(self) -> Axes:
        """Join the spaces of the strategies that could take this one's place, as far as they suit the task."""
        names = self.engine.rival_strategies()
        axes: dict[str, Sequence[Any]] = {"strategy": names} if names else {}
        strategies = [self.settings, *(TreeSettings.of(self.changed_settings({"strategy": name})) for name in names)]
        for strategy in strategies:
            axes |= {name: values for name, values in strategy.tuning_space().items() if name not in axes}
        if not defines(self.rules, "solved"):
            axes.pop("try_last", None)
        if self.role("evaluator").compares:
            axes.pop("sure", None)
        if not self.lists_moves:
            axes["temperature"] = TEMPERATURES
        spaces = (ENGINES[strategy.engine](self, strategy).tuning_space() for strategy in strategies)
        return axes | dict(next(filter(None, spaces), {}))

    def first_trials(self, axes: Axes, fewer_demos: Axes) -> list[Axes]:
        return self.engine.first_trials(axes, fewer_demos)

    def needs_new_replies(self, setting: str) -> bool:
        return setting in self.engine.reshaping or super().needs_new_replies(setting)

    @property
    def optional_roles(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.writes_steps else ("aggregator",)

    @property
    def samples_records(self) -> bool:
        return bool(not self.writes_steps and record_type_of(self.signature))

    @property
    def is_a_vote(self) -> bool:
        return not self.writes_steps

    def has_job(self, role: str) -> bool:
        if role == "refiner":
            return not self.writes_steps
        if not self.writes_steps:
            return role != "answerer"
        return not (role == "generator" and self.lists_moves)

    def single_path(self) -> Self:
        return self.replace(**self.engine.single_path())

    def unguided(self) -> Self:
        """A threshold on random scores would only throw states away."""
        return self.replace(
            scoring="random", **{name: None for name in ("threshold", "sure") if hasattr(self.settings, name)}
        )

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        if role == "generator" and by_oracle and defines(self.task, "moves"):
            return self.replace(calls=0)  # Listing takes no model.
        return super().for_labelling(role, by_oracle)

    def pruning(self) -> tuple[int | None, float | None]:
        return self.engine.pruning()

    def typical_calls(self, inputs: Values, share: float) -> float:
        return self.engine.typical_calls(inputs, share)

    def most_calls(self, inputs: Values) -> int | None:
        return self.engine.most_calls()

    def validate_settings(self, inputs: Values) -> list[str]:
        return super().validate_settings(inputs) + self.engine.warnings()

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        return self.engine.search(inputs, client, graph)

    def step_config(self, lm: dspy.BaseLM | None = None) -> Values:
        """Return the stop sequence for a local model that writes one free-form step."""
        free_form = not isinstance(self.task, TreeTask) and self.settings.generation == "sample"
        outputs = [list(own.signature.output_fields) for own in self.generator.predictors()]
        if not free_form or outputs != [["step"]]:
            return {}
        lm = model_of(self.generator, lm or dspy.settings.lm)
        stop = ToolSteps.stop if self.tools else StepByStep.stop
        return {"stop": [stop]} if lm and is_local(lm) else {}

    def is_cut(self, state: Any) -> bool:
        """Return whether a free-form path ends before it has reached an answer."""
        return not isinstance(self.task, TreeTask) and not self.rules.done(state)

    def answer_ask(self, answerer: dspy.Module, inputs: Values, state: Any) -> Ask:
        """Return the call for the outputs of a path. Where that was cut, the answerer first reasons on to the end."""
        intercept = finish_first if self.is_cut(state) else None
        return Ask("answerer", answerer, {**inputs, "state": str(state)}, intercept=intercept)

    def as_outputs(self, answer: Any) -> Values:
        names = list(self.signature.output_fields)
        if answer is None or (isinstance(answer, dict) and answer.keys() == set(names)):
            return answer or {}
        if len(names) > 1:
            raise ValueError(f"{type(self.task).__name__}.answer must return a dict of {names}, not {answer!r}.")
        return {names[0]: answer}
