"""The built-in modules, by the names that the command line gives them."""

from dspy_thoughts.modules.adaptive_graph import AdaptiveGraphOfThoughts
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.best_of_n import BestOfN
from dspy_thoughts.modules.chain_of_thought import ChainOfThought
from dspy_thoughts.modules.direct import Direct
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.iterative_refinement import IterativeRefinement
from dspy_thoughts.modules.self_consistency import SelfConsistency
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
