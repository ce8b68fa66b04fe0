"""Load a trained evaluator's network. Only this imports torch, and only when it is called."""

from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from dspy_thoughts.lm.learned.weights import Weights

if TYPE_CHECKING:
    from dspy_thoughts.lm.learned.network import Network


def has_torch() -> bool:
    return all(map(find_spec, ("torch", "transformers", "safetensors", "cachetools", "psutil")))


def require_torch() -> None:
    if not has_torch():
        raise ImportError('A trained evaluator needs the [train] extra: run pip install ".[train]" in a clone.')


@lru_cache(maxsize=4)
def load_network(weights: Weights) -> "Network":
    if weights.safetensors is None:
        raise ValueError(f"The trained evaluator's weights are in {weights.file_name}. Use dspy_thoughts.load.")
    require_torch()
    from dspy_thoughts.lm.learned.network import Network
    from dspy_thoughts.lm.threads import on_worker

    return on_worker(Network.load, weights)
