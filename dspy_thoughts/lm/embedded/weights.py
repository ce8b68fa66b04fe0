"""Load a causal language model at a precision, on the fastest device that has it."""

import ctypes
import hashlib
import mmap
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import safetensors.torch
import torch
import transformers

from dspy_thoughts.lm.embedded.linear import FusedLinear, PackedLinear, has_bfloat16, has_int8
from dspy_thoughts.lm.lora import Lora
from dspy_thoughts.lm.threads import limiter

# By transformers' names, the layers of one block that read the same input.
SAME_INPUT = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def fastest_precision() -> str:
    if _gpu():
        return "bfloat16"
    if has_int8():
        return "int8"
    return "bfloat16" if has_bfloat16() else "float32"


def device_for(precision: str) -> torch.device:
    if precision == "int8" and not has_int8():
        raise ValueError("int8 needs an x86 CPU with AVX2. Choose the precision bfloat16 or float32")
    return torch.device("cpu" if precision == "int8" else _gpu() or "cpu")


def dtype_for(precision: str) -> torch.dtype:
    """Return the type of all but the linear layers: norms, attention and the cache."""
    return torch.float32 if device_for(precision).type == "cpu" else getattr(torch, precision)


def weights_size(config: Any, precision: str) -> int:
    """Return the bytes that the loaded model takes, known before any weight is read or downloaded."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    total = sum(weight.numel() for weight in model.parameters())
    if device_for(precision).type != "cpu":
        return total * dtype_for(precision).itemsize
    stored = (config.dtype or torch.float32).itemsize
    linear = sum(layer.weight.numel() for layer in model.modules() if type(layer) is torch.nn.Linear)
    embedding = sum(table.weight.numel() for table in _embedding_tables(model))
    others = max(0, total - linear - embedding)
    each = {"int8": 1, "bfloat16": 2, "float32": stored if has_int8() else 4}[precision]
    return linear * each + embedding * stored + others * 4


def pretrained(name: str) -> Any:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype="auto", use_safetensors=True, trust_remote_code=False
    ).eval()


def load_model(name: str, precision: str, lora: Lora | None = None) -> Any:
    model = pretrained(name)
    if lora:
        _merge(model, lora)
    if (device := device_for(precision)).type != "cpu":
        # Buffers hold the rotary frequencies, which 16 bits would spoil.
        for weight in model.parameters():
            weight.data = weight.data.to(device, dtype_for(precision))
        return model.to(device)
    _pack_linear_layers(model, precision)
    tables = _embedding_tables(model)
    for table in tables:
        table.forward = partial(_look_up, table)
    narrow = {table.weight for table in tables}
    for weight in model.parameters():
        weight.data = weight.data.to(weight.dtype if weight in narrow else torch.float32, copy=True)
    return model


def adaptable_layers(model: Any) -> dict[str, Any]:
    """Return the linear layers by name, but for the output layer, whose weight may be the embeddings'."""
    layers = {name: layer for name, layer in model.named_modules() if type(layer) is torch.nn.Linear}
    return {name: layer for name, layer in layers.items() if layer is not model.get_output_embeddings()}


def base_checksum(model: Any) -> str:
    """Hash one row of each layer that an adapter changes."""
    rows = (layer.weight.detach()[0].float().numpy().tobytes() for layer in adaptable_layers(model).values())
    return hashlib.sha256(b"".join(rows)).hexdigest()[:16]


def _merge(model: Any, lora: Lora) -> None:
    """Add the adapter to the weights before they are packed, so that it costs nothing at a call."""
    if lora.base_checksum != base_checksum(model):
        raise ValueError("its weights are not those that were fine-tuned")
    factors = safetensors.torch.load(lora.content)
    for name, layer in adaptable_layers(model).items():
        down, up = (factors[f"{name}.lora_{factor}.weight"].float() for factor in "AB")
        layer.weight.data = torch.addmm(layer.weight.data.float(), up, down).to(layer.weight.dtype)


def _embedding_tables(model: Any) -> list[Any]:
    """Find the embeddings that are a look-up, with a scale or without, and so lose nothing by staying in 16 bits."""
    tables = [module for module in model.modules() if hasattr(module, "scalar_embed_scale")]
    if type(model.get_input_embeddings()) is torch.nn.Embedding:
        tables.append(model.get_input_embeddings())
    return tables


def _look_up(table: Any, tokens: torch.Tensor) -> torch.Tensor:
    # Gemma's own look-up would round its scale to the weights' 16 bits.
    return torch.nn.functional.embedding(tokens, table.weight).float() * getattr(table, "scalar_embed_scale", 1.0)


def _pack_linear_layers(model: Any, precision: str) -> None:
    """Pack a few layers at a time, so that the weights are never held twice."""
    users = Counter(weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False))
    fusions: dict[tuple[str, str], list[str]] = {}
    for path, layer in model.named_modules():
        if type(layer) is torch.nn.Linear:
            block, _, name = path.rpartition(".")
            fusions.setdefault((block, SAME_INPUT.get(name, name)), []).append(path)
    for paths in fusions.values():
        limiter.adjust()
        layers = [model.get_submodule(path) for path in paths]
        fused = FusedLinear(layers, precision)
        for index, (path, layer) in enumerate(zip(paths, layers, strict=True)):
            model.set_submodule(path, PackedLinear(fused, index, layer.bias))
            if users[layer.weight.data_ptr()] == 1:
                _discard(layer.weight)


def _gpu() -> str | None:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info()[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    with suppress(OSError, ValueError):  # With no limit, the file is absent or says "max".
        free = min(free, int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def _discard(weight: torch.Tensor) -> None:
    """Free the pages of a tensor that will not be read again.

    It lies in a mapped file, whose pages would otherwise count as the process's until the last layer is packed.
    """
    if sys.platform == "linux":
        start = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        end = (weight.data_ptr() + weight.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(max(0, end - start)), mmap.MADV_DONTNEED)
