"""Open programs that an earlier release pickled, as a pipeline's `save` does. A pickle names its classes' modules."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

MOVED = {
    "modules.baselines": {
        "BestOfN": "modules.best_of_n:BestOfN",
        "ChainOfThought": "modules.chain_of_thought:ChainOfThought",
        "Direct": "modules.direct:Direct",
        "IterativeRefinement": "modules.iterative_refinement:IterativeRefinement",
        "SelfConsistency": "modules.self_consistency:SelfConsistency",
    },
    "modules.calibration": {"Calibration": "scoring.calibration:Calibration"},
    "modules.graph_run": {"GraphRun": "modules.runs.graph:GraphRun"},
    "modules.screen": {"Screen": "scoring.cascade:CheapEvaluator"},
    "optimize.losses": {"Loss": "optimize.report.losses:Loss"},
    "optimize.trials": {"Trial": "optimize.study.trials:Trial"},
}


def install() -> None:
    """Give each old module a stand-in, which imports nothing until a class is asked of it."""
    for old, classes in MOVED.items():
        module = sys.modules[f"{__package__}.{old}"] = ModuleType(f"{__package__}.{old}")
        vars(module)["__getattr__"] = partial(_find, classes)


def _find(classes: dict[str, str], name: str) -> Any:
    if name not in classes:
        raise AttributeError(name)
    return resolve_name(f"{__package__}.{classes[name]}")
