"""Demos for a generator of single steps, cut from those of a generator of whole chains."""

from collections.abc import Sequence

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.by_rollouts.paths import as_path
from dspy_thoughts.search.steps import Steps


def step_demos(chains: Sequence[dspy.Example], tree: SearchModule) -> list[dspy.Example]:
    """Return one step from each chain, cycling through the depths, so that the prompt grows no longer."""
    demos = []
    for n, chain in enumerate(chains if tree.settings.generation == "sample" else ()):
        outputs = {name: chain.get(name) for name in tree.signature.output_fields}
        path = as_path(str(chain.get("reasoning") or ""), outputs, tree.settings.max_depth)
        *before, step = path[: n % len(path) + 1]
        inputs = {name: chain.get(name) for name in tree.signature.input_fields}
        demos.append(dspy.Example({**inputs, "state": str(Steps(tuple(before))), "step": step}))
    return demos
