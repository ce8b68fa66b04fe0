"""Overrides of DSPy's methods to save, load, pickle and copy a module."""

from pathlib import Path
from typing import Any, Self

import dspy

from dspy_thoughts.modules.migrations import upgrade_program
from dspy_thoughts.modules.saving.manifest import write_program
from dspy_thoughts.modules.saving.pickling import pickled_state, unpickle
from dspy_thoughts.modules.saving.roles import guard
from dspy_thoughts.runtime.copying import deep_copy_attributes, shared_by_copies


class SavedAsJson(dspy.Module):
    def save(self, path: str | Path, save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """Write the program as JSON, atomically. `dspy_thoughts.load` reads it, and so does DSPy's `load`.

        With `save_program=True`, or a path that ends in `.pkl`, that JSON is pickled. API keys are never saved.
        """
        if save_program or Path(path).suffix == ".pkl":
            super().save(path, save_program, modules_to_serialize)
        else:
            write_program(self, Path(path))

    def named_parameters(self) -> list[tuple[str, Any]]:
        """Also guard each predictor's state: DSPy calls this before it saves or loads any enclosing program."""
        parameters = [(name.removesuffix(".self"), own) for name, own in super().named_parameters()]
        for name, parameter in parameters:
            if isinstance(parameter, dspy.Predict):
                guard(parameter, name)
        return parameters

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        super().load_state(upgrade_program(state), allow_unsafe_lm_state=allow_unsafe_lm_state)

    def __getstate__(self) -> dict[str, Any]:
        return pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        unpickle(self, state)

    def __copy__(self) -> Self:
        return self.deepcopy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        models = {id(lm): lm for lm in (*self.tuning.models, self.tuning.lm)}
        memo.update(shared_by_copies(self) | models | memo)
        return deep_copy_attributes(self, memo)
