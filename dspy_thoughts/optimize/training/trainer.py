"""`EvaluatorTrainer`: a teleprompter that trains weights."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from dspy.teleprompt import Teleprompter

from dspy_thoughts.data.given_states import read_states
from dspy_thoughts.data.states import OWN_SOURCES, LabelledState, group_by
from dspy_thoughts.eval.progress import Listener, Progress, Reporter
from dspy_thoughts.lm.learned.loading import require_torch
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.sampling import has_both_labels, hold_out
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.roles.evaluators.base import BaseEvaluator
from dspy_thoughts.roles.evaluators.cascade import Cascade
from dspy_thoughts.roles.evaluators.trained import TrainedEvaluator

if TYPE_CHECKING:
    from dspy_thoughts.optimize.training.fitting import Fitter

Search = TypeVar("Search", bound=SearchModule)

LINEAR_METHODS = ("probe", "signals")
METHODS = ("head", "finetune", "auto", *LINEAR_METHODS)
FINETUNED_LAYERS = 2
# The fewest distinct states on which `auto` fits a head, and on which it fine-tunes.
MIN_STATES, MIN_FINETUNE_STATES = 200, 5000
# Where labels are free but proposals are not, the search with the model's proposals runs on this many problems.
PAID_PROBLEMS = 32


@dataclass(frozen=True)
class EvaluatorTrainer(Teleprompter):
    """Trains a small evaluator on labelled states.

    Args:
        method: `head` fits a linear head on a frozen encoder, in seconds. `finetune` trains its layers too.
            `auto` fine-tunes if there are 5,000 distinct states, and fits a head if there are 200. These read
            the text that the prompted evaluator is given. `probe` is a linear head on the hidden states of a local
            generator, and `signals` one on log-probabilities, a verdict, votes and checks. Those two read the
            generator's own calls, so they need a `ThoughtTuner`, and of the other options take only `problems`.
        model: A hub id or folder of any encoder or causal language model, with safetensors weights.
        layers: How many of the model's first layers to keep. By default `head` keeps all, and `finetune` two, which
            learn most in a given time on a CPU.
        rounds: How often a `ThoughtTuner` searches, labels and trains. With 0, it trains on the given `states` alone.
        problems: The most training problems that a round searches.
        epochs: The most passes over the states in a round of fine-tuning.
        learning_rate: The highest, in fine-tuning. By default 0.0006 over the number of layers, since a deeper model
            collapses at a rate that suits a shallow one.
        minutes: The most that fine-tuning may take, over all rounds. A run that this ends is not repeatable.

    Example:
        tuner = ThoughtTuner(teleprompter={"evaluator": EvaluatorTrainer("finetune", rounds=3)})
    """

    method: Literal["head", "finetune", "auto", "probe", "signals"] = "head"
    _: KW_ONLY
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    layers: int | None = None
    rounds: int = 2
    problems: int = 1500
    epochs: int = 24
    learning_rate: float | None = None
    minutes: float = 20
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method is one of {', '.join(METHODS)}, not {self.method!r}.")
        sizes = self.layers, self.problems, self.epochs, self.learning_rate, self.minutes
        if any(size is not None and size <= 0 for size in sizes) or self.rounds < 0:
            raise ValueError(
                "layers, problems, epochs, learning_rate and minutes must be above 0, and rounds 0 or more."
            )
        if self.method not in LINEAR_METHODS:
            require_torch()

    def compile(
        self, student: Search, *, trainset: Any, valset: Any = None, progress: Listener | None = None
    ) -> Search:
        """Return a copy of the search with an evaluator trained on labelled states or traces. No LM is called.

        Without `valset`, a third of the problems decide when to stop, and calibrate.
        """
        if self.method in LINEAR_METHODS:
            raise ValueError(
                f"{self.method} learns from the generator's own calls, which a file of states does not hold. "
                f"Use ThoughtTuner(teleprompter={{'evaluator': '{self.method}'}}), with your labels as states=."
            )
        train, val = ([] if rows is None else read_states(rows, student) for rows in (trainset, valset))
        train, val = ([state for state in states if state.is_value] for states in (train, val))
        if not (evaluator := Training(self, Reporter(progress)).fit(train, val)):
            raise ValueError(NEEDS_BOTH)
        return with_cheap_evaluator(student, evaluator)


NEEDS_BOTH = "training needs enough good and bad states, from several problems"


def with_cheap_evaluator(search: Search, cheap: BaseEvaluator) -> Search:
    """Return a copy of the search with `cheap` in front of its prompted evaluator or, with no prompt, in its place."""
    search = search.deepcopy()
    strong, settings = search.role("evaluator").layers()[-1], search.settings
    is_trainable = "weights" in strong.fitted
    search.set_role(
        "evaluator", cheap if is_trainable else Cascade(cheap, strong, band=settings.band, near_cut=settings.near_cut)
    )
    return search


class Training:
    """Trains one evaluator over any number of rounds."""

    def __init__(self, trainer: EvaluatorTrainer, progress: Progress) -> None:
        self._trainer, self._progress, self._round = trainer, progress, 0
        self._fitter: Fitter | None = None
        self._method = trainer.method
        self.curve: list[dict[str, float]] = []

    def fit(
        self, train: list[LabelledState], val: list[LabelledState], misjudged: Collection[str] = ()
    ) -> TrainedEvaluator | None:
        """Return the evaluator so far, calibrated on `val`, or None if the labels allow none."""
        if not has_both_labels(val):
            train, val = hold_out(train, val)
        if not (has_both_labels(train) and has_both_labels(val)):
            return None
        trainer, learnt = self._trainer, distinct(train)
        if self._method == "auto" and len(learnt) < MIN_STATES:
            return None
        self._round += 1
        self._progress(self._stage, 0, 1)
        self._fitter = self._fitter or self._new_fitter(len(learnt))
        if self._method == "head":
            self._fitter.fit_head(learnt, distinct(val), misjudged)
        else:
            seconds = 60 * trainer.minutes / max(trainer.rounds, 1)
            limits: dict[str, Any] = {"epochs": trainer.epochs, "rate": trainer.learning_rate, "seconds": seconds}
            self._fitter.fine_tune(learnt, distinct(val), misjudged, **limits)
        evaluator = TrainedEvaluator(weights=self._fitter.weights())
        valued = list(zip(val, evaluator.values([state.inputs for state in val]), strict=True))
        evaluator.calibration = calibrate(valued, evaluator.fingerprint())
        return evaluator

    def _new_fitter(self, states: int) -> "Fitter":
        from dspy_thoughts.optimize.training.fitting import Fitter

        if self._method == "auto":
            self._method = "finetune" if states >= MIN_FINETUNE_STATES else "head"
        layers = self._trainer.layers or (FINETUNED_LAYERS if self._method == "finetune" else None)
        return Fitter(self._trainer.model, layers, self._trainer.seed, self._note)

    @property
    def _stage(self) -> str:
        return f"Training the evaluator, round {self._round}"

    def _note(self, point: dict[str, float], done: int, total: int) -> None:
        self.curve.append(point | {"round": self._round})
        self._progress(self._stage, done, total)


def distinct(states: Sequence[LabelledState]) -> list[LabelledState]:
    """Deduplicate states and average their labels. If the user labelled a state, only those labels count."""
    found = []
    for same in group_by(states, lambda state: state.key).values():
        same = [state for state in same if state.source not in OWN_SOURCES] or same
        found.append(same[0].model_copy(update={"label": fmean(state.label for state in same)}))
    return found
