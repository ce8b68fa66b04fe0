"""Tree of Thoughts and Graph of Thoughts as DSPy modules that you compile."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dspy_thoughts import old_pickles

if TYPE_CHECKING:
    from dspy_thoughts.data.examples import invent_examples as invent_examples
    from dspy_thoughts.data.examples import read_examples as read_examples
    from dspy_thoughts.eval.comparison import compare as compare
    from dspy_thoughts.eval.evaluate import evaluate as evaluate
    from dspy_thoughts.eval.metrics import exact_match as exact_match
    from dspy_thoughts.eval.progress import Status as Status
    from dspy_thoughts.eval.states import evaluate_states as evaluate_states
    from dspy_thoughts.lm.compact import CompactAdapter as CompactAdapter
    from dspy_thoughts.lm.local import local_lm as local_lm
    from dspy_thoughts.lm.models import set_price as set_price
    from dspy_thoughts.loading import load as load
    from dspy_thoughts.loading import pick as pick
    from dspy_thoughts.modules.adaptive_graph import AdaptiveGraphOfThoughts as AdaptiveGraphOfThoughts
    from dspy_thoughts.modules.best_of_n import BestOfN as BestOfN
    from dspy_thoughts.modules.chain_of_thought import ChainOfThought as ChainOfThought
    from dspy_thoughts.modules.direct import Direct as Direct
    from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts as GraphOfThoughts
    from dspy_thoughts.modules.iterative_refinement import IterativeRefinement as IterativeRefinement
    from dspy_thoughts.modules.runs.graph import GraphRun as GraphRun
    from dspy_thoughts.modules.self_consistency import SelfConsistency as SelfConsistency
    from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts as TreeOfThoughts
    from dspy_thoughts.optimize.training.trainer import EvaluatorTrainer as EvaluatorTrainer
    from dspy_thoughts.optimize.tuner import ThoughtTuner as ThoughtTuner
    from dspy_thoughts.runtime.tools import deferred as deferred
    from dspy_thoughts.runtime.tools import read_only as read_only
    from dspy_thoughts.search.budget import Budget as Budget
    from dspy_thoughts.search.record import Search as Search
    from dspy_thoughts.search.record import Thought as Thought
    from dspy_thoughts.search.strategies import register_strategy as register_strategy
    from dspy_thoughts.search.tasks import GraphTask as GraphTask
    from dspy_thoughts.search.tasks import IllegalThought as IllegalThought
    from dspy_thoughts.search.tasks import Task as Task
    from dspy_thoughts.search.tasks import TreeTask as TreeTask
    from dspy_thoughts.search.tree import Tree as Tree
    from dspy_thoughts.search.watching import watch as watch
    from dspy_thoughts.tracking.registry import register as register
    from dspy_thoughts.tracking.traces import trace_searches as trace_searches

# Imported on first use, so that running a program never loads MLflow, Optuna, datasets or torch.
_HOMES = {
    "data.examples": ["invent_examples", "read_examples"],
    "eval.comparison": ["compare"],
    "eval.evaluate": ["evaluate"],
    "eval.metrics": ["exact_match"],
    "eval.progress": ["Status"],
    "eval.states": ["evaluate_states"],
    "lm.compact": ["CompactAdapter"],
    "lm.local": ["local_lm"],
    "lm.models": ["set_price"],
    "loading": ["load", "pick"],
    "modules.adaptive_graph": ["AdaptiveGraphOfThoughts"],
    "modules.best_of_n": ["BestOfN"],
    "modules.chain_of_thought": ["ChainOfThought"],
    "modules.direct": ["Direct"],
    "modules.iterative_refinement": ["IterativeRefinement"],
    "modules.self_consistency": ["SelfConsistency"],
    "modules.graph_of_thoughts": ["GraphOfThoughts"],
    "modules.runs.graph": ["GraphRun"],
    "modules.tree_of_thoughts": ["TreeOfThoughts"],
    "optimize.training.trainer": ["EvaluatorTrainer"],
    "optimize.tuner": ["ThoughtTuner"],
    "runtime.tools": ["deferred", "read_only"],
    "search.budget": ["Budget"],
    "search.record": ["Search", "Thought"],
    "search.strategies": ["register_strategy"],
    "search.tasks": ["GraphTask", "IllegalThought", "Task", "TreeTask"],
    "search.tree": ["Tree"],
    "search.watching": ["watch"],
    "tracking.registry": ["register"],
    "tracking.traces": ["trace_searches"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)

old_pickles.install()


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
