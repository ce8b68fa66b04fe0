"""Load a causal language model in the form that runs fastest on this machine."""

from typing import Any

import torch
import transformers

from dspy_thoughts.lm.embedded import attention


class PackedLinear(torch.nn.Module):
    """A linear layer that keeps its weights in 16 bits, laid out once, and computes in float32.

    A decoding step waits on memory, so half the bytes make it faster. Weights of 16 bits lose only what is below 1e-7.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.detach().float()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, self.packed)


def load_model(name: str) -> Any:
    """The model on a GPU in its own precision, or else on the CPU in float32."""
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype="auto", attn_implementation=attention.NAME, use_safetensors=True, trust_remote_code=False
    ).eval()
    if torch.cuda.is_available():
        return model.cuda()
    if model.dtype.itemsize == 2 and torch.backends.quantized.engine in ("x86", "fbgemm"):
        # One layer at a time, so that the weights are never held twice.
        for path in [path for path, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
            model.set_submodule(path, PackedLinear(model.get_submodule(path)))
    return model.float()
