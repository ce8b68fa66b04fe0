"""The strategies that grow a tree by whole chains."""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, ClassVar, NamedTuple, Protocol

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.settings import LEADS, SAMPLES, Axes, Rounds, Size, TreeSettings

# Long texts have no majority, so this many are sampled and the evaluator chooses one.
FREE_TEXT_CHAINS = 3


class Chain(NamedTuple):
    reply: str
    texts: list[str]
    """The reasoning as it was written, cut into steps."""
    steps: list[Thought]
    leaf: Thought
    prefix: Thought | None
    """The step of an earlier chain that it continues."""
    refinements: int
    """How many refinements lie between it and a fresh chain."""


class ChainSet(Protocol):
    """The operations that a strategy on whole chains is written in. `modules/runs/chains.py` implements them."""

    chains: dict[Thought, Chain]
    prefixes: dict[Thought, str]
    code_can_score: bool

    @property
    def trusts_evaluator(self) -> bool: ...
    def left(self) -> int: ...
    def rng(self, seed: int) -> Random: ...
    def sample(self, count: int) -> list[Thought | None]: ...
    def sample_after(self, prefixes: Mapping[Thought, str], count: int) -> None: ...
    def refine(self, drafts: Sequence[Thought]) -> list[Thought | None]: ...
    def is_refined(self, leaf: Thought) -> bool: ...
    def score(self, answers: Sequence[Thought]) -> list[Thought]: ...
    def standing(self) -> list[Thought]: ...
    def rivals_of(self, leaf: Thought) -> list[Thought]: ...
    def votes_to_settle(self, lead: int | None, left: int) -> int: ...
    def in_doubt(self) -> bool: ...
    def is_free_text(self) -> bool: ...


class WholeChains(TreeSettings):
    engine = "answers"
    # With tools a chain is written step by step, and its roles have these fields.
    generation: ClassVar[str] = "sample"
    evaluation: ClassVar[str] = "value"
    reflect: ClassVar[bool] = False

    samples: Size = 8
    rounds: Rounds | None = None

    def trusts_evaluator(self, is_stale: Callable[[], bool]) -> bool:
        """Return whether votes are weighted by the evaluator's scores."""
        return True

    def max_scored(self) -> int:
        """Return the most thoughts that are scored. Long texts go to the evaluator whatever the settings."""
        return self.samples if self.samples > 1 else 0

    def tuning_space(self) -> Axes:
        return {"samples": SAMPLES}


class Chains(WholeChains):
    """A vote on whole chains that stops once one answer is `lead` votes ahead."""

    name = "chains"
    needs_evaluator = False

    lead: Size | None = 2
    use_evaluator: bool = False

    def search(self, chains: ChainSet) -> None:
        while wanted := self._wanted(chains):
            if drafts := self._repairable(chains)[:wanted]:
                chains.refine(drafts)
            else:
                self.draw(chains, wanted)
            if chains.in_doubt() and (chains.trusts_evaluator or chains.is_free_text()):
                chains.score(chains.standing())

    def draw(self, chains: ChainSet, wanted: int) -> None:
        chains.sample(wanted)

    def _wanted(self, chains: ChainSet) -> int:
        """Return the fewest further chains that could settle the vote."""
        left = chains.left()
        if self.lead and chains.is_free_text():
            left = min(left, FREE_TEXT_CHAINS - len(chains.standing()))
        wanted = chains.votes_to_settle(self.lead, left)
        return min(wanted, 1) if self.lead and chains.code_can_score else wanted

    def _repairable(self, chains: ChainSet) -> list[Thought]:
        """Return the answers with a complaint that have rounds left, and have not been refined yet."""
        drafts = [leaf for leaf, chain in chains.chains.items() if chain.refinements < (self.rounds or 0)]
        return [leaf for leaf in drafts if leaf.complaint and not chains.is_refined(leaf)]

    def trusts_evaluator(self, is_stale: Callable[[], bool]) -> bool:
        return self.use_evaluator and not is_stale()

    def tuning_space(self) -> Axes:
        """The tuner adds `use_evaluator=True` if the evaluator proves to rank answers well."""
        refining = {} if self.rounds is None else {"rounds": [0, 1, 2, 3]}
        return {"samples": SAMPLES, **refining, "lead": LEADS, "use_evaluator": []}

    @classmethod
    def is_used(cls, name: str, values: Mapping[str, Any]) -> bool:
        rules = {"band": values["use_evaluator"], "max_depth": False}
        rules |= dict.fromkeys(["use_evaluator", "rounds"], values["samples"] > 1)
        return rules.get(name, super().is_used(name, values))
