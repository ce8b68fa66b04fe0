"""Tree of Thoughts (Yao et al., 2023)."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import dspy

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.chains import ChainRun
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.steps import search_by_steps
from dspy_thoughts.modules.tunable import LEADS, SAMPLES, TEMPERATURES, Axes, Labelling, around
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.tools import Toolbox, as_tools
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.scoring.values import model_of
from dspy_thoughts.search.actions import ToolSteps
from dspy_thoughts.search.bounds import ANSWERING, chain_calls, tree_calls
from dspy_thoughts.search.branching import first_asks, steps_per_ask
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import (
    AB_MCTS,
    BUILT_IN,
    CHAIN_SETTINGS,
    CHAINS,
    STEP_SETTINGS,
    STEP_WISE,
    WHOLE_ANSWERS,
    TreeSettings,
)
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.tasks import GraphTask, Task, TreeTask, Values, defines
from dspy_thoughts.search.tree import lists_moves
from dspy_thoughts.selection.votes import typical_votes
from dspy_thoughts.signatures import tree as roles
from dspy_thoughts.signatures.derive import Signature
from dspy_thoughts.signatures.graph import generate_signature, refine_signature

# The share of a search that is left once it can stop at a proof.
UNTIL_SOLVED = 0.3
# The default `max_depth` with tools.
TOOL_STEPS = 8


class TreeOfThoughts(SearchModule[TreeSettings]):
    """Search a tree of steps, which a `generator` writes and an `evaluator` ranks.

    Given a signature, in the place of `dspy.ChainOfThought`, it samples whole chains until one answer is `lead` votes
    ahead: the strategy `chains`. Given a `TreeTask` or a step-wise setting, it goes a step at a time, and an `answerer`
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
    chains_by_default = False
    """Whether it samples chains only because nothing has been asked of it that needs another strategy."""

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

    def with_implied(self, given: Mapping[str, Any], is_new: bool) -> Values:
        settings, names = dict(given), set(given)
        if self.tools:  # Chains of actions have a depth too.
            settings, names = {**({"max_depth": TOOL_STEPS} if is_new else {}), **given}, names - {"max_depth"}
        if (is_new and not isinstance(self.task, TreeTask)) or self.chains_by_default:
            self.chains_by_default = not names & {"strategy", *CHAIN_SETTINGS, *STEP_SETTINGS}
            settings.setdefault("strategy", CHAINS if names & CHAIN_SETTINGS or self.chains_by_default else "beam")
        after = ({} if is_new else self.settings.model_dump()) | settings
        if after.get("strategy") not in WHOLE_ANSWERS:
            if self.searches_a_module:
                raise ValueError("A module gives whole answers, so it takes no step-wise strategy or setting.")
            return settings
        if isinstance(self.task, TreeTask):
            raise ValueError("A TreeTask checks each step, so it cannot be searched by whole chains.")
        if self.tools and (after.get("generation") == "propose" or after.get("reflect")):
            raise ValueError("`propose` and `reflect` are for the step-wise strategies.")
        if self.tools or self.searches_a_module:
            if after.get("forks"):
                raise ValueError("Only a chain that is one reply can be forked.")
        elif names & {"branching", "beam_width"}:
            settings.setdefault("forks", True)
        if after["strategy"] == AB_MCTS and after.get("rounds") is None:
            settings["rounds"] = 0  # It needs a refiner.
        return settings

    def __setattr__(self, name: str, value: Any) -> None:
        """A role of the user's that only a step-wise search would call asks for one, as a step-wise setting does."""
        is_plain = self.chains_by_default and not (self.tools or self.searches_a_module)
        if is_plain and name in vars(self) and name in self.roles():
            own, given = self.roles()[name], [role.signature for role in getattr(value, "predictors", list)()]
            is_like = type(value) is dspy.Predict and list(value.signature.fields) == list(own.fields)
            answers = any(self.signature.output_fields.keys() <= one.output_fields.keys() for one in given)
            if not is_like and not (name == "generator" and answers):
                self.change_settings({"strategy": "beam"})
        super().__setattr__(name, value)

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
        if self.settings.rounds is not None and not self.searches_a_module:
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
        settings, by_value = self.settings, self.settings.evaluation == "value"
        axes: dict[str, Sequence[Any]] = {}
        # A share of votes only compares siblings, which is too little for the other strategies.
        # A generator of the user's that writes whole chains would be lost with a change of strategy.
        has_own_chains = self.searches_a_module or not (self.writes_steps or type(self.generator) is dspy.Predict)
        if settings.whole_chains and settings.rounds is not None:
            axes |= {"strategy": WHOLE_ANSWERS, "rounds": [0, 1, 2, 3]}
        elif settings.strategy in BUILT_IN and by_value and not (has_own_chains or self.models):
            axes["strategy"] = STEP_WISE
        if settings.whole_chains:
            forks = [False] if self.tools or self.searches_a_module else [False, True]
            axes |= {"samples": SAMPLES, "lead": LEADS, "forks": forks, "use_evaluator": []}
        if not lists_moves(self.rules, settings):
            axes["branching"] = around(settings.branching, 2, 3 if settings.generation == "propose" else 2)
            axes["temperature"] = TEMPERATURES
        if not (isinstance(self.task, TreeTask) or self.tools):  # A task's rules, or its tools, say how deep it is.
            axes["max_depth"] = range(max(2, settings.max_depth - 1), settings.max_depth + 3)
        if settings.strategy in BUILT_IN:
            axes["beam_width"] = around(settings.beam_width or settings.branching, 1, 2)
            axes |= {"order": ["value", "proposal"], "max_expansions": range(4, 17, 4)}
            axes |= {"iterations": range(4, 17, 4), "exploration": [0.25, 0.5, 0.75, 1.0]}
            axes |= {"try_last": [False, True]} if defines(self.rules, "solved") else {}
        if by_value:
            axes |= {"threshold": [None, *(n / 100 for n in range(1, 21))], "sure": [None, 0.8]}
        if not by_value or settings.scoring in ("verdict", "rating"):
            axes["value_samples"] = [1, 3]
        return axes

    def has_job(self, role: str) -> bool:
        if role == "refiner":
            return self.settings.whole_chains and not self.tools
        if not self.writes_steps:
            return role != "answerer"
        return not (role == "generator" and lists_moves(self.rules, self.settings))

    def single_path(self) -> Self:
        settings = self.settings
        if settings.whole_chains:
            return self.replace(samples=1)
        one = {"branching": 1} if settings.generation == "sample" else {"branching": steps_per_ask(settings)}
        return self.replace(**one, strategy="dfs", order="proposal", max_expansions=settings.max_depth, threshold=None)

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        if role == "generator" and by_oracle and defines(self.task, "moves"):
            return self.replace(calls=0)  # Listing takes no model.
        return super().for_labelling(role, by_oracle)

    def pruning(self) -> tuple[int | None, float | None]:
        return self.settings.beam_width if self.settings.strategy == "beam" else None, self.settings.threshold

    def typical_calls(self, inputs: Values, share: float) -> float:
        settings = self.settings
        if inputs and lists_moves(self.rules, settings):
            moves = len(set(self.rules.moves(self.rules.start(**inputs))))
            return min(moves * (settings.beam_width or settings.branching), self.budget.calls or math.inf)
        if settings.whole_chains:
            steps = settings.max_depth / 2 if self.tools else 1
            return steps * typical_votes(settings.samples, settings.lead)
        return super().typical_calls(inputs, share * (UNTIL_SOLVED if defines(self.rules, "solved") else 1))

    def most_calls(self, inputs: Values) -> int | None:
        if self.settings.whole_chains:
            steps = self.settings.samples * self.settings.max_depth if self.tools else 0
            return None if self.searches_a_module else chain_calls(self.settings) + steps
        if lists_moves(self.rules, self.settings):
            return None
        settings, screen = self.settings, self.tuning.screen
        again = first_asks(settings) if isinstance(self.task, TreeTask) else 0  # After only illegal first steps
        if screen and screen.weights and not (settings.band or settings.near_cut) and settings.evaluation == "value":
            settings = settings.model_copy(update={"scoring": "random"})  # Values cost no call.
        return tree_calls(settings, self.rules) + again + (0 if defines(self.rules, "answer") else ANSWERING)

    def doubts(self, inputs: Values) -> list[str]:
        shallow = "With max_depth=1 there is nothing to search: it picks one first step. Raise it, or use BestOfN."
        return super().doubts(inputs) + [shallow] * (self.settings.max_depth == 1 and not self.settings.whole_chains)

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        if self.settings.whole_chains:
            return ChainRun(self, self.rules, inputs, client, graph).search()
        return search_by_steps(self, self.rules, inputs, client, graph)

    def step_config(self, lm: dspy.BaseLM | None = None) -> Values:
        """Where a local model that writes one free-form step is to stop."""
        free_form = not isinstance(self.task, TreeTask) and self.settings.generation == "sample"
        if not free_form or type(self.generator) is not dspy.Predict:
            return {}
        lm = model_of(self.generator, lm or dspy.settings.lm)
        return {"stop": [(ToolSteps if self.tools else StepByStep).stop]} if lm and is_local(lm) else {}

    def is_cut(self, state: Any) -> bool:
        """Whether a free-form path ends before it has reached an answer."""
        return not isinstance(self.task, TreeTask) and not self.rules.done(state)

    def answer_ask(self, answerer: dspy.Module, inputs: Values, state: Any) -> Ask:
        """The call for the outputs of a path. Where that was cut, the answerer first reasons on to the end."""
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
