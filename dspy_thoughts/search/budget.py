"""What a run may spend, and what it has spent."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat

Cap = Literal["max_calls", "max_tokens", "max_dollars", "max_seconds"]
# The caps on the fields of a `Spend`, in their order.
CAPS: tuple[Cap, ...] = ("max_calls", "max_tokens", "max_dollars")


class Budget(BaseModel):
    """Caps on one run. A cap that is left out does not apply.

    Calls, tokens and dollars are counted as if nothing were cached, so a run gives the same result when repeated.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    calls: NonNegativeInt | None = None
    tokens: NonNegativeInt | None = None
    dollars: NonNegativeFloat | None = None
    seconds: PositiveFloat | None = None


class Spend(NamedTuple):
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def plus(self, other: "Spend") -> "Spend":
        return Spend(self.calls + other.calls, self.tokens + other.tokens, self.dollars + other.dollars)

    def minus(self, other: "Spend") -> "Spend":
        return Spend(self.calls - other.calls, self.tokens - other.tokens, self.dollars - other.dollars)


class OutOfBudget(Exception):
    def __init__(self, cap: Cap) -> None:
        super().__init__(f"The budget is spent ({cap}).")
        self.cap = cap
