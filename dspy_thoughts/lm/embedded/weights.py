"""Load a causal language model in the form that runs fastest on this machine."""

import platform
from typing import Any

import torch
import transformers

from dspy_thoughts.lm.embedded import attention


class PackedLinear(torch.nn.Module):
    """A float32 linear layer whose weights oneDNN has laid out once, not at every call.

    At the 4 to 128 rows of a decoding step this is 1.5 to 3 times as fast as `torch.nn.Linear` on an AVX2 core.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().float(), 64)
        self.offset = None if linear.bias is None else linear.bias.detach().float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.offset, "none", [], "")


def load_model(name: str) -> Any:
    """The model on a GPU in its own precision, or else on the CPU in float32."""
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype="auto", attn_implementation=attention.NAME, use_safetensors=True
    ).eval()
    if torch.cuda.is_available():
        return model.cuda()
    if torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64"):
        # One layer at a time, so that the weights are never held twice.
        for path in [path for path, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
            model.set_submodule(path, PackedLinear(model.get_submodule(path)))
    return model.float()
