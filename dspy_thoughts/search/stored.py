"""For results that users may have pickled."""

from typing import Any


class DefaultsForNewFields:
    """Gives a pydantic model, unpickled from an earlier release, the defaults of the fields that were added since."""

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[misc]
        vars(self).update(vars(self.model_construct(**vars(self))))
