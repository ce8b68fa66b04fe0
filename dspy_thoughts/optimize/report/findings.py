"""What a tuning found, on problems that it never tuned on."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import BaseModel

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.eval.evaluator import DepthReport
from dspy_thoughts.eval.intervals import Estimate, is_clear, paired_gain
from dspy_thoughts.eval.review import levels
from dspy_thoughts.optimize.baselines import BEST_MODEL, NAMES, NO_CASCADE
from dspy_thoughts.optimize.candidate import UNTUNED
from dspy_thoughts.optimize.finetuning import FINETUNE
from dspy_thoughts.optimize.report.ablations import Ablation
from dspy_thoughts.optimize.report.failures import Failure
from dspy_thoughts.optimize.report.losses import Loss
from dspy_thoughts.optimize.rivals import RAISED
from dspy_thoughts.optimize.study.choice import Evidence, standard_error
from dspy_thoughts.optimize.study.trials import Trial, best_trial, cost_ratio, eligible, expense, pareto_front
from dspy_thoughts.optimize.teaching import TEACHER
from dspy_thoughts.optimize.training_report import CascadeReport, FinetuneReport
from dspy_thoughts.records.plans import safe_cost

# Standard errors, for a two-sided test at 5% with a power of 80%.
POWER = 2.8
# A rival that cost less than this share of what the search did was not given as much.
EQUAL_COST = 0.8
# A rival that could not run on more than this share of the problems is not a fair one.
MAX_FAILURES = 0.1


def lost_to_bad_replies(evaluation: Evaluation) -> int:
    """Count the problems that have no answer because most of their replies were bad."""
    return sum(not result.answered and 2 * result.bad_replies > result.calls for result in evaluation.results)


def _safe_cost(trial: Trial) -> float:
    return safe_cost(np.array([result.cost or 0 for result in trial.evaluation.results]))


class RoleReport(BaseModel):
    """One role: what changed in its prompt, and how it does by itself on the test problems."""

    prompt: str
    trained: bool = False
    """Whether a trained evaluator stands before the prompt. The states and figures are then its own."""
    note: str | None = None
    """Why the role was not compiled, or not measured."""
    instructions: tuple[str, ...]
    demos: tuple[int, ...]
    """Before and after."""
    train_states: int = 0
    sources: dict[str, int] = {}
    """How many of the training states had their label from each source."""
    rules: dict[str, str] = {}
    """With `split=`, the merge rule that tuning chose for each field."""
    unquoted: list[str] = []
    """The fields whose values it found need not stand in the input."""
    rollouts: int = 0
    on_problems: bool = False
    """Whether it is judged by the final metric on whole problems, and not state by state."""
    test_states: int = 0
    shared_states: int = 0
    """How many of the test states were also among those trained on."""
    before: float | None = None
    after: float | None = None
    """The mean grade or, for an evaluator of values, how often it ranks a winner above a rival that loses."""
    gain: Estimate | None = None
    passed_over: float | None = None
    """Where validation kept the untuned prompt, the same figure for the best compiled one."""
    answer_ranking: Estimate | None = None
    """For the evaluator of whole chains, how often it values a right answer above a wrong one to the same problem.

    This is on validation problems, since it decides whether the study may use the evaluator.
    """
    finetuning: FinetuneReport | None = None
    depths_before: list[DepthReport] = []
    depths_after: list[DepthReport] = []
    reliability: dict[str, list[tuple[float, float, float]]] = {}
    """Before and after, by bin: the mean value, the share that can win, and the share of the states."""


class Findings(BaseModel):
    """The figures of a report."""

    test: dict[str, Evaluation]
    """By method: the rivals, the baselines, `untuned`, `tuned`, and `empty answer` where there is such a thing."""
    ablations: dict[str, Ablation] = {}
    """By role, the test with its tuning undone. `settings` has the student's own, and `no evaluator` random values."""
    roles: dict[str, RoleReport]
    settings: dict[str, Any]
    """The tuned values of the settings and models that the study varied."""
    trials: list[Trial]
    best_trial: int | None
    """Its number, or None if the cap left no room to try the program that was returned."""
    problems: dict[str, int]
    notes: list[str]
    """What the cap cut short, and any other reason for care."""
    calls: int
    tokens: int
    """For the whole tuning, as if nothing were cached."""
    sent_calls: int
    sent_tokens: int
    sent_dollars: float | None
    """What was paid for, by all workers and over all restarts. None if a model has no known price."""
    seconds: float
    study: str
    models: dict[str, Evaluation] = {}
    """Where several models gave records, each one alone on the test problems."""
    by_field: dict[str, dict[str, float]] = {}
    """For records, the F1 of each field on the test problems, by method and by model. Values must be equal to count."""
    failures: list[Failure] = []
    """The test problems on which the tuned program scored under full marks, worst first, each with its cause."""
    losses: list[Loss] = []
    """Where the tuned program lost the answer to each test problem that it failed."""
    cascades: dict[str, CascadeReport] = {}
    """By search, which is "" for a lone one, its cheap evaluator."""
    taught: tuple[int, int] | None = None
    """With a search as the teacher, how many rows it labelled, of how many with no gold values."""
    baselines: list[Trial] = []
    """On the validation problems."""
    samples: dict[str, int] = {}
    """How many samples or paths each baseline that takes several has."""
    teleprompters: dict[str, str] = {}
    """By tuned baseline, what made its prompt."""
    baselines_cut_short: bool = False
    rivals: dict[str, str] = {}
    """The user's own programs that were tested: by name, a digest of each."""
    evidence: Evidence | None = None
    """What decided between the untuned program and the best trial."""
    recommended: str = "tuned"
    """`tuned`, a baseline that validated as well for less, or a rival that did so in the test."""
    run_id: str | None = None
    run_name: str | None = None
    """None if MLflow could not be reached."""
    tracking_uri: str = ""

    @property
    def methods(self) -> dict[str, Evaluation]:
        """Everything that was tested, single models included."""
        return self.test | self.models

    @property
    def cap_notes(self) -> list[str]:
        """The notes on what the cap cut short."""
        return [note for note in self.notes if note.startswith("The cap ")]

    @property
    def front(self) -> list[Trial]:
        """The trials and baselines that no other beats in both validation score and cost, cheapest first."""
        return pareto_front(self.trials + self.baselines)

    @property
    def kept_untuned(self) -> bool:
        """Whether the program that was returned has the student's own prompts and settings."""
        return not self.settings and all(role.prompt == UNTUNED for role in self.roles.values())

    @property
    def detectable_gain(self) -> float | None:
        """The least true gain over the untuned program that a test of this size would show four times in five."""
        return self.least_detectable("untuned") if {"tuned", "untuned"} <= self.test.keys() else None

    def least_detectable(self, over: str) -> float:
        """Return the least true gain over that method that a test of this size would show four times in five."""
        scores = self.test["tuned"].scores, self.test[over].scores
        return POWER * standard_error(np.subtract(*scores), max(1, *scores[0], *scores[1]))

    def gain(self, over: str = "untuned") -> Estimate:
        """Return the tuned program's score less another method's, paired by problem."""
        return paired_gain(self.test["tuned"].scores, self.methods[over].scores)

    def finding(self, over: str = "untuned") -> int:
        """Return 1 if the tuned program is clearly better than the other method, -1 if clearly worse, and else 0."""
        clear = is_clear(self.test["tuned"].scores, self.methods[over].scores)
        if not clear:
            return 0
        return 1 if self.gain(over).mean > 0 else -1

    def error_by_share(self) -> list[tuple[float, float]]:
        """Return, from the most confident test answers down, the share of all that they are and their error."""
        results = self.test["tuned"].results if "tuned" in self.test else []
        found = levels([(result.confidence, min(result.score, 1)) for result in results])
        return [(level.answers / len(results), level.errors / level.answers) for level in found]

    def weakest_fields(self) -> list[tuple[str, float]]:
        """Return the fields in which the tuned program made errors, with their F1, lowest first."""
        scores = self.by_field.get("tuned", {})
        return sorted(((key, score) for key, score in scores.items() if score < 1), key=lambda pair: pair[1])

    def failed_often(self, name: str) -> bool:
        """Return whether exceptions or bad replies cost a method so many problems that its score means little."""
        found = self.test[name]
        raised = sum(result.stop_reason == RAISED or bool(result.metric_error) for result in found.results)
        return raised + lost_to_bad_replies(found) > MAX_FAILURES * found.score.n

    def rival(self) -> str | None:
        """Return the baseline or rival with the highest test score, and of equals the cheapest."""
        return self._best_of([*NAMES, *self.rivals])

    def best_baseline(self) -> str | None:
        """Return the same among the baselines alone. It decides whether search helped."""
        return self._best_of(NAMES)

    def _best_of(self, names: Iterable[str]) -> str | None:
        tested = sorted(self.test.keys() & set(names), key=lambda name: (expense(self.test[name]), name))
        return max(tested, key=lambda name: self.test[name].score.mean, default=None)

    def rival_handicap(self) -> str | None:
        """Return why a win over the baselines would not show that search helps."""
        tested = [self.test[name] for name in NAMES if name in self.test]
        if any(role.prompt.startswith(FINETUNE) for role in self.roles.values()):
            return "its model was not fine-tuned"
        if self.baselines_cut_short:
            return "the cap cut its tuning short"
        fitting = [one for one in tested if fmean(result.too_long > 0 for result in one.results) <= MAX_FAILURES]
        if not fitting:
            return "its prompts did not fit the model's context"
        fair = [one for one in fitting if lost_to_bad_replies(one) <= MAX_FAILURES * one.score.n]
        tuned = self.test["tuned"]
        # More tokens are no use to paths of listed moves, or to a method that has solved every problem.
        needs_no_more = self.test.get(BEST_MODEL) in fair or any(
            "moves" in one.by_code or one.score.mean == 1 for one in fair
        )
        if needs_no_more or any(not tuned.tokens or cost_ratio(one, tuned) >= EQUAL_COST for one in fair):
            return None
        if len(fair) < len(fitting):
            return "its replies were empty, cut off or unreadable"
        return "no simple method was run at the search's cost"

    def better_than_recommended(self) -> str | None:
        """Return the best method that, in the test, clearly beat the recommended one or scored higher for less."""
        if self.recommended in self.rivals or not (recommended := self.methods.get(self.recommended)):
            return None
        better = [
            name
            for name, other in self.test.items()
            if name in (*NAMES, "untuned", "tuned")
            and other.score.mean > recommended.score.mean
            and (expense(other) <= expense(recommended) or is_clear(other.scores, recommended.scores))
        ]
        return min(better, key=lambda n: (-self.test[n].score.mean, expense(self.test[n]), n), default=None)

    def repaid_after(self) -> int | None:
        """Return after how many problems a cascade has saved its cost, in dollars or else tokens. None if never."""
        stages = self.cascades.values()
        return self._repaid(NO_CASCADE, sum(own.dollars for own in stages), sum(own.tokens for own in stages))

    def teaching_repaid_after(self) -> int | None:
        """Return after how many problems the student, in the teacher's place, has saved all that this tuning sent."""
        return self._repaid(TEACHER, self.sent_dollars, self.sent_tokens)

    def _repaid(self, method: str, dollars: float | None, tokens: int) -> int | None:
        if method not in self.test or "tuned" not in self.test:
            return None
        other, tuned = self.test[method], self.test["tuned"]
        if other.cost and tuned.cost is not None and dollars is not None:
            cost, saving = dollars, other.cost - tuned.cost
        else:
            cost, saving = tokens, other.tokens - tuned.tokens
        return math.ceil(cost / saving) if saving > 0 else None

    def best_within(self, tokens: float | None, dollars: float | None) -> Trial:
        trials = eligible(self.trials + self.baselines)
        if dollars is not None and any(trial.evaluation.cost is None for trial in trials):
            raise ValueError("A model has no known price, so pick by tokens.")
        fitting = [t for t in eligible(trials, tokens) if dollars is None or (t.evaluation.cost or 0) <= dollars]
        if plans := [trial for trial in fitting if trial.is_plan and (dollars is None or _safe_cost(trial) <= dollars)]:
            # Plans are cross-validated on all the labelled problems, so the best score is more than luck.
            return max([*plans, *(t for t in fitting if not t.is_plan)], key=lambda trial: trial.evaluation.score.mean)
        if not (best := best_trial(fitting)):
            least = min(trials, key=lambda trial: trial.evaluation.tokens, default=None)
            hint = f" The cheapest takes {least.evaluation.tokens:,.0f} tokens a problem." if least else ""
            raise ValueError(f"No trial costs so little.{hint}")
        return best
