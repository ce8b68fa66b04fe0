"""Check a loaded model: the engine's forward pass against transformers' own, on a few tokens.

Rounding to 8 or 16 bits turns the least difference into a large one within a few layers, so logits alone cannot tell
rounding from a fault. Instead, transformers' pass records what each linear layer reads and writes. In the engine's
pass each must read the same, and answers from the record. No rounding builds up, and the weights are read only once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from dspy_thoughts.lm.embedded.linear import PackedLinear
from dspy_thoughts.lm.embedded.step import NAME, SlotCache, Step

TOKENS, FIRST_STEP = 8, 5
SLOTS = 2 * TOKENS
# The relative error allowed in a token's activations, by their size in bytes. They have 16 bits only on a GPU.
TOLERANCE = {4: 0.01, 2: 0.25}


class Recording:
    """The inputs and outputs of a model's linear layers, with a row for each token."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._inputs: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._outputs: dict[str, list[torch.Tensor]] = defaultdict(list)

    def record(self, name: str, forward: Callable[..., Any], x: torch.Tensor) -> Any:
        output = forward(x)
        self._inputs[name].append(x.flatten(0, -2).clone())
        self._outputs[name].append(output.flatten(0, -2).clone())
        return output

    def replay(self, name: str, _: Callable[..., Any], x: torch.Tensor) -> torch.Tensor:
        """Return the recorded outputs for these inputs. Rows are matched by value, since a layer may get any subset."""
        rows, inputs = x.flatten(0, -2), torch.cat(self._inputs[name])
        distances = torch.cdist(rows.float(), inputs.float(), compute_mode="donot_use_mm_for_euclid_dist")
        nearest = distances.argmin(1)
        _compare(rows, inputs[nearest], f"the input of {name}", self._tolerance)
        return torch.cat(self._outputs[name])[nearest].unflatten(0, x.shape[:-1])


def use_engine(model: Any, cache: SlotCache, dtype: torch.dtype) -> None:
    """Switch a model from transformers' attention to the engine's, and raise ValueError unless the two agree.

    Args:
        cache: An empty one of `SLOTS` slots, which is left with the check's keys and values.
        dtype: Of the model's activations.
    """
    try:
        _switch_and_compare(model, cache, TOLERANCE[dtype.itemsize])
    except Exception as error:
        cause = error if isinstance(error, NotImplementedError) else f"{type(error).__name__}: {error}"
        raise ValueError(f"the engine cannot run this {model.config.model_type} model: {cause}") from error


@torch.inference_mode()
def _switch_and_compare(model: Any, cache: SlotCache, tolerance: float) -> None:
    size = len(model.get_input_embeddings().weight)
    tokens = [size * n // (TOKENS + 1) for n in range(1, TOKENS + 1)]
    recording = Recording(tolerance)
    with _intercepted(model, recording.record):
        output = model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False)
    expected = output.logits[0].float().cpu()
    if not expected.isfinite().all():
        raise FloatingPointError("its logits are not finite, so its weights may be damaged")
    _drop_image_mask(model.config.get_text_config())
    model.set_attn_implementation(NAME)
    if model.config._attn_implementation != NAME:
        raise NotImplementedError("its attention is code of its own, which transformers cannot replace")
    # A text's start. Then its rest from the cache, packed with the start of a second copy. Then one step of decoding.
    first, second = np.arange(SLOTS).reshape(2, TOKENS)
    start, rest = range(FIRST_STEP), range(FIRST_STEP, TOKENS)
    for parts in ([(first, start)], [(first, rest), (second, start)], [(second, rest[:1])]):
        positions = [position for _, own in parts for position in own]
        step = Step(model, cache, [[slots[: position + 1] for position in own] for slots, own in parts])
        # Not the first of several rows, so that a model that ignores which rows are wanted is found out.
        wanted = list(range(1, len(positions))) or [0]
        with _intercepted(model, recording.replay):
            logits = step.run([tokens[position] for position in positions], wanted)
        _compare(logits[: len(wanted)], expected[positions][wanted], "the logits", tolerance)


def _drop_image_mask(config: Any) -> None:
    """Turn off Gemma's image mask, which uses row indices as positions. The engine takes no images."""
    if getattr(config, "use_bidirectional_attention", None) == "vision":
        config.use_bidirectional_attention = None


def _compare(found: torch.Tensor, expected: torch.Tensor, where: str, tolerance: float) -> None:
    norms = expected.float().norm(dim=-1).clamp(min=1e-20)
    errors = (found.float() - expected.float()).norm(dim=-1) / norms
    if not (errors <= tolerance).all():
        raise NotImplementedError(f"it differs from transformers by {float(errors.max()):.0%} at {where}")


@contextmanager
def _intercepted(model: Any, handler: Callable[..., Any]) -> Iterator[None]:
    """Send the calls of each linear layer to `handler`, with the layer's name and its own `forward`."""
    layers = {name: layer for name, layer in model.named_modules() if type(layer) in (torch.nn.Linear, PackedLinear)}
    for name, layer in layers.items():
        layer.forward = partial(handler, name, layer.forward)
    try:
        yield
    finally:
        for layer in layers.values():
            del layer.forward
