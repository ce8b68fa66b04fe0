"""The strategies that grow a tree by whole chains. `modules/runs/chains.py` runs them."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import PositiveInt

from dspy_thoughts.search.bounds import valuing_calls
from dspy_thoughts.search.settings import LEADS, SAMPLES, Axes, Rounds, Size, TreeSettings, around

# Of a chain that may be forked, the evaluator values at most this many steps.
VALUED_STEPS = 4


class WholeChains(TreeSettings):
    whole_chains = True
    # With tools a chain is written step by step, and its roles have these fields.
    generation: ClassVar[str] = "sample"
    evaluation: ClassVar[str] = "value"
    reflect: ClassVar[bool] = False

    samples: Size = 8
    rounds: Rounds | None = None

    def max_calls(self) -> int:
        """Any answer may be valued, since long texts go to the evaluator whatever the settings."""
        valued = self.samples * self._valued_per_chain() if self.samples > 1 else 0
        return self.samples + valuing_calls(self, valued)

    def tuning_space(self) -> Axes:
        return {"samples": SAMPLES}

    def _valued_per_chain(self) -> int:
        return 1


class Chains(WholeChains):
    """A vote that stops once it is settled."""

    name = "chains"

    lead: Size | None = 2
    forks: bool = False
    branching: Size = 3
    beam_width: PositiveInt | None = 2
    use_evaluator: bool = False

    def tuning_space(self) -> Axes:
        """Forks have shown no gain, so they are tuned only where they are on. The tuner may offer `use_evaluator`."""
        axes: dict[str, Sequence[Any]] = {"samples": SAMPLES}
        if self.rounds is not None:
            axes["rounds"] = [0, 1, 2, 3]
        axes |= {"lead": LEADS, "use_evaluator": []}
        if self.forks:
            axes["forks"] = [False, True]
            axes["branching"] = around(self.branching, 2, 2)
            axes["beam_width"] = around(self.beam_width or 2, 1, 2)
        return axes

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        has_rivals = values["samples"] > 1
        rules = {"band": values["use_evaluator"], "max_depth": False}
        rules |= dict.fromkeys(["forks", "use_evaluator", "rounds"], has_rivals)
        rules |= dict.fromkeys(["branching", "beam_width"], has_rivals and values["forks"])
        return rules.get(name, super().is_used(name, values))

    def _valued_per_chain(self) -> int:
        return 1 + VALUED_STEPS if self.forks and self.use_evaluator else 1


class AdaptiveBranching(WholeChains):
    """AB-MCTS, which decides at each turn between a new answer and a refinement."""

    name = "ab_mcts"

    seed: int = 0
