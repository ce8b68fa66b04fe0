"""The simple method that a tuned search has to beat, given as many tokens or dollars as the search takes.

Where the task can confirm an answer, it is independent attempts until one is confirmed. Elsewhere it is a vote.
"""

from collections.abc import Callable, Mapping
from math import ceil

import dspy

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in, with_searches
from dspy_thoughts.modules.self_consistency import SelfConsistency
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.baselines import EQUAL_PATHS, EQUAL_VOTE, in_place_of
from dspy_thoughts.optimize.candidate import RoleCandidate
from dspy_thoughts.optimize.study.trials import cost_ratio
from dspy_thoughts.roles.evaluators.trained import TRAINED
from dspy_thoughts.search.strategies import Chains, Paths
from dspy_thoughts.search.tasks import GraphTask, TreeTask, defines

MAX_SAMPLES = 256


def rival_name(tuned: dspy.Module) -> str:
    has_checker = any(checks_paths(search) or _checks_answers(search) for search in searches_in(tuned).values())
    return EQUAL_PATHS if has_checker else EQUAL_VOTE


def rival_program(
    student: dspy.Module, tuned: dspy.Module, prompts: Mapping[str, RoleCandidate], samples: int
) -> dspy.Module:
    """Replace each search by `samples` attempts. `prompts` are the tuned chains of thought, by path."""
    rivals = {}
    for path, search in searches_in(tuned).items():
        # Paths use the tuned generator. Whole answers are made as the other baselines' are.
        own = search if checks_paths(search) else searches_in(student)[path]
        rivals[path] = _rival(own, prompts.get(path), samples)
    return with_searches(student, rivals)


def _rival(search: SearchModule, prompt: RoleCandidate | None, samples: int) -> SearchModule:
    if checks_paths(search):
        unguided = {"scoring": "random", "threshold": None, "max_expansions": None}
        rival = search.replace(strategy=Paths.name, iterations=samples, **unguided)
    elif _checks_answers(search):
        rival = in_place_of(
            search, TreeOfThoughts, prompt, strategy=Chains.name, samples=samples, lead=samples, rounds=None
        )
    else:
        rival = in_place_of(search, SelfConsistency, prompt, samples=samples)
    return rival.replace(calls=None)


def checks_paths(search: SearchModule) -> bool:
    return isinstance(search, TreeOfThoughts) and isinstance(search.task, TreeTask) and defines(search.task, "solved")


def _checks_answers(search: SearchModule) -> bool:
    return isinstance(search.task, GraphTask) and (defines(search.task, "score") or defines(search.task, "check"))


class CostMatch:
    """Raises the rival's samples until it costs as much as the search does on the same problems.

    Each size reuses the replies of the one before. If the cap ends this early, `samples` is extrapolated.
    """

    def __init__(self, search: Evaluation, one_attempt: Evaluation | None) -> None:
        self._search = search
        self.results: dict[int, Evaluation] = {}
        self.final: Evaluation | None = None
        """The result with `samples`, unless the cap ended the matching. Unused samples change no result."""
        self.samples = self._needed(1, one_attempt) if one_attempt else 1

    def run(self, evaluate: Callable[[int], Evaluation], size: int = 1) -> None:
        if "moves" in self._search.by_code:
            self.samples = self._values_per_problem()
            self.final = self.results[self.samples] = evaluate(self.samples)
            return
        tokens = None
        while True:
            found = self.results[size] = evaluate(size)
            self.samples = self._needed(size, found)
            is_all_confirmed = found.tokens == tokens
            if self.samples <= size or is_all_confirmed:
                self.samples, self.final = max(size, self.samples), found
                return
            size, tokens = min(2 * size, self.samples), found.tokens

    def _needed(self, size: int, found: Evaluation) -> int:
        return max(1, min(MAX_SAMPLES, ceil(size * cost_ratio(self._search, found) - 1e-9)))

    def _values_per_problem(self) -> int:
        """A path of listed moves costs no tokens, so the rival gets one for each state that the search valued."""
        values = self._search.calls + self._search.calls_by_model.get(TRAINED, 0)
        return max(1, min(MAX_SAMPLES, ceil(values)))
