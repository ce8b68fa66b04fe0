"""Tree of Thoughts (Yao et al., 2023)."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import dspy

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.chains import ChainRun
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.steps import search_by_steps
from dspy_thoughts.modules.tunable import Labelling
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.tools import Toolbox, as_tools
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.scoring.values import model_of
from dspy_thoughts.search.actions import ToolSteps
from dspy_thoughts.search.bounds import ANSWERING
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import TEMPERATURES, Axes, TreeSettings, around
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.strategies import BUILT_IN, STEP_WISE, AdaptiveBranching, Chains, Strategy
from dspy_thoughts.search.tasks import GraphTask, Task, TreeTask, Values, defines
from dspy_thoughts.selection.votes import typical_votes
from dspy_thoughts.signatures import tree as roles
from dspy_thoughts.signatures.derive import Signature
from dspy_thoughts.signatures.graph import generate_signature, refine_signature

# The share of a search that is left once it can stop at a proof.
UNTIL_SOLVED = 0.3
# The default `max_depth` with tools.
TOOL_STEPS = 8


def _with_strategy_fields(given: Mapping[str, Any]) -> Values:
    """Turn a strategy that is given as an object into its name and its settings."""
    strategy = given.get("strategy")
    if not isinstance(strategy, TreeSettings):
        return dict(given)
    if TreeSettings.registry.get(getattr(strategy, "name", "")) is not type(strategy):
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
    def writes_steps(self) -> bool:
        """Whether the generator writes one step a call."""
        return bool(self.tools) or not self.settings.whole_chains

    @property
    def takes_models(self) -> bool:
        return self.settings.whole_chains

    def suits(self, task: Task) -> bool:
        return super().suits(task) or (isinstance(task, GraphTask) and "strategy" in task.settings)

    def initial_settings(self, given: Mapping[str, Any]) -> Values:
        """Choose the strategy. After this, only `strategy=` changes it."""
        defaults = {"max_depth": TOOL_STEPS} if self.tools else {}
        given = _with_strategy_fields(given)
        named = {**self.task_settings(), **given}
        step_names = {name for kind in STEP_WISE for name in kind.model_fields} - TreeSettings.model_fields.keys()
        step_names |= set() if self.tools else {"max_depth"}
        chain_names = Chains.model_fields.keys() - step_names - TreeSettings.model_fields.keys()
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
        if not kind.whole_chains:
            if self.searches_a_module:
                raise ValueError("A module gives whole answers, so it takes no step-wise strategy or setting.")
            return values
        if isinstance(self.task, TreeTask):
            raise ValueError("A TreeTask checks each step, so it cannot be searched by whole chains.")
        if kind is AdaptiveBranching:
            return values | {"rounds": values.get("rounds") or 0}  # It needs a refiner.
        if not self._can_fork and values.get("forks"):
            raise ValueError("Only a chain that is one reply can be forked.")
        is_shaped = "branching" in given or "beam_width" in given
        return values | {"forks": True} if self._can_fork and is_shaped and "forks" not in given else values

    @property
    def _can_fork(self) -> bool:
        return not (self.tools or self.searches_a_module)

    @property
    def lists_moves(self) -> bool:
        """Whether code does the generator's job."""
        return isinstance(self.settings, Strategy) and self.settings.lists_moves(self.rules)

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
        if self.settings.whole_chains and self.settings.rounds is not None and not self.searches_a_module:
            found["refiner"] = refine_signature(self.signature, reasoning=True)
        if not defines(self.rules, "answer") and not self.searches_a_module:
            found["answerer"] = roles.answer_signature(self.signature)
        return found

    @property
    def runs_user_code(self) -> bool:
        return type(self.settings) not in BUILT_IN or super().runs_user_code

    @property
    def labelling(self) -> Labelling:
        return "steps" if self.writes_steps else "chains"

    @property
    def has_oracle(self) -> bool:
        return defines(self.rules, "oracle")

    def tuning_space(self) -> Axes:
        """Join the spaces of the strategies that could take this one's place, as far as they suit the task."""
        settings, names = self.settings, self._rival_strategies()
        axes: dict[str, Sequence[Any]] = {"strategy": names} if names else {}
        strategies = [TreeSettings.of(self.changed_settings({"strategy": name})) for name in names]
        for strategy in settings, *strategies:
            axes |= {name: values for name, values in strategy.tuning_space().items() if name not in axes}
        if not defines(self.rules, "solved"):
            axes.pop("try_last", None)
        if not self.lists_moves:
            axes["temperature"] = TEMPERATURES
        if steps := next((own for own in (settings, *strategies) if isinstance(own, Strategy)), None):
            axes |= self._step_space(steps)
        if settings.evaluation == "vote":
            axes.pop("sure", None)
        if settings.evaluation == "vote" or settings.scoring in ("verdict", "rating"):
            axes["value_samples"] = [1, 3]
        return axes

    def _rival_strategies(self) -> list[str]:
        settings = self.settings
        if settings.whole_chains and settings.rounds is not None:
            return [Chains.name, AdaptiveBranching.name]
        # A user's generator of whole chains would be lost with a change of strategy.
        has_own_chains = self.searches_a_module or not (self.writes_steps or type(self.generator) is dspy.Predict)
        # A share of votes only compares siblings, which is too little for the other strategies.
        if type(settings) not in BUILT_IN or settings.evaluation == "vote" or has_own_chains or self.models:
            return []
        return [kind.name for kind in STEP_WISE]

    def _step_space(self, settings: Strategy) -> Axes:
        axes: dict[str, Sequence[Any]] = {}
        if not self.lists_moves:
            axes["branching"] = around(settings.branching, 2, 3 if settings.generation == "propose" else 2)
        if not (isinstance(self.task, TreeTask) or self.tools):  # A task's rules, or its tools, say how deep it is.
            axes["max_depth"] = range(max(2, settings.max_depth - 1), settings.max_depth + 3)
        if settings.evaluation == "value":
            axes["threshold"] = [None, *(n / 100 for n in range(1, 21))]
        return axes

    def has_job(self, role: str) -> bool:
        if role == "refiner":
            return self.settings.whole_chains and not self.tools
        if not self.writes_steps:
            return role != "answerer"
        return not (role == "generator" and self.lists_moves)

    def single_path(self) -> Self:
        settings = self.settings
        if settings.whole_chains:
            return self.replace(samples=1)
        limits = {"branching": settings.steps_per_ask, "max_expansions": settings.max_depth, "threshold": None}
        return self.replace(strategy="dfs", order="proposal", **limits)

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        if role == "generator" and by_oracle and defines(self.task, "moves"):
            return self.replace(calls=0)  # Listing takes no model.
        return super().for_labelling(role, by_oracle)

    def pruning(self) -> tuple[int | None, float | None]:
        return (None, None) if self.settings.whole_chains else (self.settings.width_limit(), self.settings.threshold)

    def typical_calls(self, inputs: Values, share: float) -> float:
        settings = self.settings
        if inputs and self.lists_moves:
            moves = len(set(self.rules.moves(self.rules.start(**inputs))))
            return min(moves * (settings.width_limit() or settings.branching), self.budget.calls or math.inf)
        if settings.whole_chains:
            steps = settings.max_depth / 2 if self.tools else 1
            return steps * typical_votes(settings.samples, getattr(settings, "lead", None))
        return super().typical_calls(inputs, share * (UNTIL_SOLVED if defines(self.rules, "solved") else 1))

    def most_calls(self, inputs: Values) -> int | None:
        if self.settings.whole_chains:
            steps = self.settings.samples * self.settings.max_depth if self.tools else 0
            return None if self.searches_a_module else self.settings.max_calls() + steps
        if self.lists_moves:
            return None
        settings, cheap_evaluator = self.settings, self.tuning.cheap_evaluator
        again = settings.first_asks if isinstance(self.task, TreeTask) else 0  # After only illegal first steps
        if (
            cheap_evaluator
            and cheap_evaluator.weights
            and not (settings.band or settings.near_cut)
            and settings.evaluation == "value"
        ):
            settings = settings.model_copy(update={"scoring": "random"})  # Values cost no call.
        return settings.max_calls(self.rules) + again + (0 if defines(self.rules, "answer") else ANSWERING)

    def validate_settings(self, inputs: Values) -> list[str]:
        found, settings = super().validate_settings(inputs), self.settings
        if settings.max_depth == 1 and not settings.whole_chains:
            found.append(
                "With max_depth=1 there is nothing to search: it picks one first step. Raise it, or use BestOfN."
            )
        if type(settings) is Chains and not self.tools:
            found += [f'Chains do not call your {role} as it is. Give strategy="beam".' for role in self._step_roles()]
        return found

    def _step_roles(self) -> Iterator[str]:
        """Yield the roles of the user's own that only a step-wise search would call."""
        if any("state" in own.signature.input_fields for own in self.generator.predictors()) and self._can_fork:
            yield "generator"
        if type(self.evaluator) is not dspy.Predict and not self.settings.use_evaluator:
            yield "evaluator"
        if "answerer" in self.roles() and type(self.answerer) is not dspy.Predict:
            yield "answerer"

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        if self.settings.whole_chains:
            return ChainRun(self, self.rules, inputs, client, graph).search()
        return search_by_steps(self, self.rules, inputs, client, graph)

    def step_config(self, lm: dspy.BaseLM | None = None) -> Values:
        """Return the stop sequence for a local model that writes one free-form step."""
        free_form = not isinstance(self.task, TreeTask) and self.settings.generation == "sample"
        if not free_form or type(self.generator) is not dspy.Predict:
            return {}
        lm = model_of(self.generator, lm or dspy.settings.lm)
        stop = ToolSteps.stop if self.tools else StepByStep.stop
        return {"stop": [stop]} if lm and is_local(lm) else {}

    def is_cut(self, state: Any) -> bool:
        """Return whether a free-form path ends before it has reached an answer."""
        return not isinstance(self.task, TreeTask) and not self.rules.done(state)

    def answer_ask(self, answerer: dspy.Module, inputs: Values, state: Any) -> Ask:
        """Return the call for the outputs of a path. Where that was cut, the answerer first reasons on to the end."""
        if self.is_cut(state) and type(answerer) is dspy.Predict:
            answerer = partial(answerer, signature=roles.reasoning_on(answerer.signature), demos=[])
        return Ask("answerer", answerer, {**inputs, "state": str(state)})

    def as_outputs(self, answer: Any) -> Values:
        names = list(self.signature.output_fields)
        if answer is None or (isinstance(answer, dict) and answer.keys() == set(names)):
            return answer or {}
        if len(names) > 1:
            raise ValueError(f"{type(self.task).__name__}.answer must return a dict of {names}, not {answer!r}.")
        return {names[0]: answer}
