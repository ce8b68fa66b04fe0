"""A trained evaluator as it is stored: what was trained, and which pretrained model supplies the rest."""

import hashlib
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator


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


class Weights(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    shape: Shape
    base_checksum: str
    checksum: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    safetensors: bytes | None = Field(default=None, repr=False)
    """None in a program's JSON, since the weights are saved in a separate file."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.safetensors is not None and hashlib.sha256(self.safetensors).hexdigest() != self.checksum:
            raise ValueError("the trained evaluator's weights do not match their checksum")
        return self

    @property
    def file_name(self) -> str:
        """A name made from the checksum, so that saving a program never overwrites another's weights."""
        return f"evaluator-{self.checksum[:12]}.safetensors"

    def read_from(self, folder: Path) -> "Weights":
        if not (path := folder / self.file_name).is_file():
            raise ValueError(f"its trained evaluator's weights are missing. Put {self.file_name} beside it.")
        if hashlib.sha256(content := path.read_bytes()).hexdigest() != self.checksum:
            raise ValueError(f"{path} is damaged, or holds other weights: its checksum is not the one saved.")
        return self.model_copy(update={"safetensors": content})
