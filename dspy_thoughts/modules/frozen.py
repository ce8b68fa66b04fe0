"""A search that is hidden from teleprompters."""

from contextlib import AbstractContextManager
from typing import Any, Self

import dspy
from dspy.predict.parameter import Parameter

from dspy_thoughts.lm.names import ModelName, UnconnectedLM
from dspy_thoughts.runtime.copying import deep_copy_attributes


class Frozen(dspy.Module, Parameter):
    """What `search.frozen()` returns. DSPy's own `_compiled` flag would also drop the search from its parent's file."""

    def __init__(self, search: dspy.Module) -> None:
        super().__init__()
        self.search = search
        self.lm: dspy.BaseLM | None = None

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with self._untraced():
            return self.search(**inputs)

    async def aforward(self, **inputs: Any) -> dspy.Prediction:
        with self._untraced():
            return await self.search.acall(**inputs)

    def _untraced(self) -> AbstractContextManager[Any]:
        return dspy.context(trace=None, lm=self.lm or dspy.settings.lm)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"lm": self.lm and UnconnectedLM(ModelName.of(self.lm))}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.setdefault(id(self.lm), self.lm)
        return deep_copy_attributes(self, memo)

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [("self", self)]

    def reset(self) -> None:
        """Teleprompters reset a student before they compile it, which would clear the demos."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return self.search.dump_state(json_mode)

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        self.search.load_state(state, allow_unsafe_lm_state=allow_unsafe_lm_state)
