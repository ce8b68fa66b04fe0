"""Trained weights, which a program's JSON names by their checksum and keeps in a file beside it."""

import hashlib
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class WeightsFile(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    owner: ClassVar[str]
    """What a message calls the thing that was trained."""
    stem: ClassVar[str]

    base_checksum: str
    """Of the pretrained model, which supplies the other weights."""
    checksum: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    safetensors: bytes | None = Field(default=None, repr=False)
    """None in a program's JSON, since the weights are saved in a separate file."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.safetensors is not None and hashlib.sha256(self.safetensors).hexdigest() != self.checksum:
            raise ValueError(f"the {self.owner}'s weights do not match their checksum")
        return self

    @property
    def file_name(self) -> str:
        """A name made from the checksum, so that saving a program never overwrites another's weights."""
        return f"{self.stem}-{self.checksum[:12]}.safetensors"

    def read_from(self, folder: Path) -> Self:
        if not (path := folder / self.file_name).is_file():
            raise ValueError(f"its {self.owner}'s weights are missing. Put {self.file_name} beside it.")
        if hashlib.sha256(content := path.read_bytes()).hexdigest() != self.checksum:
            raise ValueError(f"{path} is damaged, or holds other weights: its checksum is not the one saved.")
        return self.model_copy(update={"safetensors": content})
