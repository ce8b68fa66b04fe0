"""A local model's LoRA adapter, and the options for training one. Neither needs torch."""

import math

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from dspy_thoughts.lm.weights_file import WeightsFile

# By default a small data set is repeated until the model has seen this many examples, in at most this many passes.
ENOUGH_EXAMPLES, MAX_EPOCHS = 500, 5


class Lora(WeightsFile):
    """Holds `LAYER.lora_A.weight` and `LAYER.lora_B.weight`. Their product is added to the layer's weight, unscaled."""

    owner = "fine-tuned model"
    stem = "lora"

    @property
    def content(self) -> bytes:
        if self.safetensors is None:
            raise ValueError(f"the fine-tuned weights are in {self.file_name}. Use dspy_thoughts.load")
        return self.safetensors

    @property
    def tag(self) -> str:
        """What follows the base model's name. DSPy's cache knows a model by its name alone."""
        return f"+lora-{self.checksum[:12]}"


class LoraOptions(BaseModel):
    """A local model's `train_kwargs`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat = 1e-3
    batch_size: PositiveInt = 4
    rank: PositiveInt = 16
    seed: int = 0

    def passes(self, examples: float) -> int:
        return self.epochs or min(MAX_EPOCHS, math.ceil(ENOUGH_EXAMPLES / max(examples, 1)))
