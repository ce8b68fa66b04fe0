"""An evaluator that is a small network on the candidate's text."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dspy

from dspy_thoughts.lm.learned.loading import load_network
from dspy_thoughts.lm.learned.weights import Weights
from dspy_thoughts.roles.evaluators.base import BaseEvaluator, Candidate, Score, ScoringContext
from dspy_thoughts.runtime.loop import wait
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.tasks import Values

TRAINED = "trained evaluator"
"""Stands for a model in `calls_by_model`."""
UNTRAINED = "untrained"
_loading = threading.Lock()


class TrainedEvaluator(BaseEvaluator):
    """A small encoder with a linear head, which runs on the CPU and asks no model.

    `ThoughtTuner` or `EvaluatorTrainer` trains it. Until then it gives no score.

    Example:
        tot = TreeOfThoughts("question -> answer", strategy="beam")
        tot.evaluator = Cascade(TrainedEvaluator(), PromptEvaluator())
    """

    fitted = ("calibration", "weights")
    may_block = True

    weights: Weights | None = None

    def forward(self, **inputs: Any) -> dspy.Prediction:
        return dspy.Prediction(value=self.values([inputs])[0])

    def values(self, questions: Sequence[Values]) -> list[float]:
        if not self.weights:
            raise ValueError("This TrainedEvaluator has no weights yet. Compile its search with ThoughtTuner.")
        with _loading:
            network = load_network(self.weights)
        return network.values(questions)

    def score(self, context: ScoringContext, candidates: Sequence[Candidate], cutoff: Cutoff | None) -> list[Score]:
        if not self.weights:
            return [Score(None, fault=UNTRAINED) for _ in candidates]
        count_as_calls(context, candidates)
        values = self.values([candidate.inputs for candidate in candidates])
        return [Score(value, calibration=self._calibration(context)) for value in values]

    def trainer(self) -> str | None:
        return None if self.weights else "head"

    def fingerprint(self, context: ScoringContext | None = None) -> str:
        return self.weights.checksum[:16] if self.weights else ""

    def max_calls(self, candidates: int) -> int | None:
        return 0 if self.weights else None

    def pop_files(self) -> dict[str, bytes]:
        if not (self.weights and self.weights.safetensors):
            return {}
        files = {self.weights.file_name: self.weights.safetensors}
        self.weights = self.weights.model_copy(update={"safetensors": None})
        return files

    def load_files(self, folder: Path) -> None:
        self.weights = self.weights and self.weights.read_from(folder)


def count_as_calls(context: ScoringContext, candidates: Sequence[Candidate]) -> None:
    wait(partial(context.client.ledger.note_free_calls, TRAINED, len(candidates)))
