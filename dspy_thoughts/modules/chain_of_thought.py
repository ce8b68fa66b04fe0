"""Chain of thought (Wei et al., 2022)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dspy_thoughts.modules.direct import Direct


class ChainOfThought(Direct):
    """One call that reasons before it answers."""

    defaults: ClassVar[Mapping[str, Any]] = {"reasoning": True}
