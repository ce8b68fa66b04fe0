"""`tuned.report`: a tuning's findings, their text, and the programs that they are about."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import dspy
from pydantic import BaseModel, PrivateAttr
from rich.console import Group, RenderableType
from rich.text import Text

from dspy_thoughts.optimize.report.details import details
from dspy_thoughts.optimize.report.findings import Findings, RoleReport
from dspy_thoughts.optimize.report.lineage import with_origin
from dspy_thoughts.optimize.report.summary import summary
from dspy_thoughts.optimize.study.trials import Trial
from dspy_thoughts.search.tasks import is_built_in
from dspy_thoughts.search.views.terminal import plain_text

__all__ = ["Report", "RoleReport"]


class Report(Findings):
    """The result of a tuning. It prints as a summary of one screen, and `details()` has the rest."""

    _build: Callable[[str | Trial], dspy.Module] = PrivateAttr()

    def program(self, which: str | Trial) -> Any:
        """Return a method of the test table or an ablation, by its name, or a trial's program. No call is made."""
        name, program = which.name if isinstance(which, Trial) else which, self._build(which)
        return program if name in self.rivals else with_origin(program, self.run_id, name)

    def pick(self, *, tokens: float | None = None, dollars: float | None = None) -> Any:
        """Return the best trial's or baseline's program within a mean cost for one problem. No call is made."""
        return self.program(self.best_within(tokens, dollars))

    def details(self) -> str:
        """Return the summary, followed by every table and note."""
        return f"{self}\n\n{plain_text(Group(*details(self)))}"

    def __rich_console__(self, *_: Any) -> Iterator[RenderableType]:
        yield Text(str(self))

    def __str__(self) -> str:
        return "\n".join(summary(self))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self  # Copies of a program share it. It is large, and nothing changes it.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"__pydantic_private__": {}}  # The means to build programs cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = self.model_construct(**_with_defaults(state["__dict__"]))
        super().__setstate__(state | {"__dict__": vars(fields)})


def _with_defaults(value: Any) -> Any:
    """Give this package's models the fields that were added since they were pickled. Pydantic leaves those unset."""
    if isinstance(value, BaseModel) and is_built_in(value):
        return value.model_construct(**_with_defaults(vars(value)))
    if type(value) is dict:
        return {key: _with_defaults(item) for key, item in value.items()}
    if type(value) is list:
        return [_with_defaults(item) for item in value]
    return value
