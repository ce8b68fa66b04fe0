"""The built-in modules, by the names that the command line gives them."""

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.baselines import ChainOfThought, Direct, SelfConsistency
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts

METHODS: dict[str, type[SearchModule]] = {
    "tree": TreeOfThoughts,
    "graph": GraphOfThoughts,
    "direct": Direct,
    "cot": ChainOfThought,
    "self-consistency": SelfConsistency,
}
