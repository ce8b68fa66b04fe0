"""A trained evaluator as it is stored: what was trained, and which pretrained model supplies the rest."""

from pydantic import BaseModel, ConfigDict, PositiveInt

from dspy_thoughts.lm.weights_file import WeightsFile


class ModelUnavailable(ValueError):
    """The pretrained model cannot be downloaded or read."""


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True)

    base: str
    """A hub id or a folder."""
    layers: PositiveInt | None = None
    """How many of its first layers are kept."""
    prefix: str = ""
    suffix: str = ""
    """The text that all training candidates start and end with. It carries no information, so it is stripped."""


class Weights(WeightsFile):
    owner = "trained evaluator"
    stem = "evaluator"

    shape: Shape
