"""A model as a file may name it."""

import dspy
from pydantic import BaseModel

from dspy_thoughts.lm.local import PREFIX, is_local, local_lm_named
from dspy_thoughts.lm.models import is_private, make_lm


class ModelName(BaseModel):
    """A model as it is saved: no key, header or address."""

    model: str
    own_server: bool = False

    @classmethod
    def of(cls, lm: dspy.BaseLM) -> "ModelName":
        return cls(model=lm.model, own_server=is_private(lm))

    def connect(self, api_base: str | None = None) -> dspy.LM:
        if self.own_server and not api_base:
            raise ValueError(
                f"The program was made with {self.model} on a server whose address is not saved. "
                "Give that server again, with lm= or --api-base."
            )
        if "://" in self.model:  # Some of litellm's providers take their address from the model's name.
            raise ValueError("The saved model's name holds an address, which is never used. Give lm= or --model.")
        if self.model.startswith(PREFIX):
            return local_lm_named(self.model, "float32")
        return make_lm(self.model, api_base if self.own_server else None)

    def check_stand_in(self, configured: dspy.BaseLM) -> None:
        if self.own_server and not (is_private(configured) or is_local(configured)):
            raise ValueError(
                f"The program was made with {self.model} on a server of your own, and DSPy is configured with the "
                f"public {configured.model}. To send its inputs there, give that as lm=."
            )
