"""The built-in modules, by the names that the command line gives them."""

from dspy_thoughts.modules.adaptive_graph import AdaptiveGraphOfThoughts
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.baselines import BestOfN, ChainOfThought, Direct, IterativeRefinement, SelfConsistency
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts

METHODS: dict[str, type[SearchModule]] = {
    "tree": TreeOfThoughts,
    "graph": GraphOfThoughts,
    "adaptive": AdaptiveGraphOfThoughts,
    "direct": Direct,
    "cot": ChainOfThought,
    "self-consistency": SelfConsistency,
    "best-of-n": BestOfN,
    "refine": IterativeRefinement,
}
