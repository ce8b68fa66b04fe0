"""A search that teleprompters cannot see into."""

from contextlib import AbstractContextManager
from typing import Any

import dspy
from dspy.predict.parameter import Parameter


class Frozen(dspy.Module, Parameter):
    """What `search.frozen()` returns. DSPy's own `_compiled` flag would also drop the search from its parent's file."""

    def __init__(self, search: dspy.Module) -> None:
        super().__init__()
        self.search = search
        self.lm: dspy.BaseLM | None = None

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with self._apart():
            return self.search(**inputs)

    async def aforward(self, **inputs: Any) -> dspy.Prediction:
        with self._apart():
            return await self.search.acall(**inputs)

    def _apart(self) -> AbstractContextManager[Any]:
        return dspy.context(trace=None, lm=self.lm or dspy.settings.lm)

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [("self", self)]

    def reset(self) -> None:
        """Teleprompters reset a student before they compile it, which would clear the demos."""

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return self.search.dump_state(json_mode)

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        self.search.load_state(state, allow_unsafe_lm_state=allow_unsafe_lm_state)
