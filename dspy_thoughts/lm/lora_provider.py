"""DSPy's fine-tuning interface for `local_lm`. Only training imports torch and PEFT."""

import hashlib
import json
import threading
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import dspy
from pydantic import ValidationError

from dspy_thoughts.lm.dspy_internals import Provider, TrainDataFormat, TrainingJob, get_finetune_directory
from dspy_thoughts.lm.lora import Lora, LoraOptions

if TYPE_CHECKING:
    from dspy_thoughts.lm.embedded.lora_trainer import LoraTrainer

CHECKPOINT_SECONDS = 30


class LoraStatus(NamedTuple):
    losses: list[float]
    """One for each step so far, those before a restart included."""
    steps: int


class LoraJob(TrainingJob):
    def __init__(self, **job: Any) -> None:
        super().__init__(**job)
        self.progress = LoraStatus([], 1)
        self.stopping = threading.Event()
        self.lora: Lora | None = None

    def status(self) -> LoraStatus:
        return self.progress

    def cancel(self) -> bool:
        """Stop after the present step, with a checkpoint."""
        self.stopping.set()
        return True

    def set_result(self, result: dspy.LM | Exception) -> None:
        """DSPy only renames a copy of the base model. The embedded engine needs the new weights too."""
        super().set_result(with_lora(result, self.lora) if self.lora and isinstance(result, dspy.LM) else result)


class LoraProvider(Provider):
    """Trains a LoRA adapter for the `base` model. One that was fine-tuned before goes on from its `lora`."""

    def __init__(self, base: str, lora: Lora | None) -> None:
        super().__init__()
        self.finetunable, self.TrainingJob = True, LoraJob
        self.base, self.lora = base, lora

    def finetune(
        self,
        job: LoraJob,
        model: str,
        train_data: list[dict[str, Any]],
        train_data_format: TrainDataFormat | str | None,
        train_kwargs: dict[str, Any] | None = None,
    ) -> str:
        """Train on each chat's last message, and return the new model's name. The same job resumes after a kill."""
        from dspy_thoughts.lm.threads import on_worker

        if train_data_format != TrainDataFormat.CHAT:
            raise ValueError(f"A local model is fine-tuned on chats, not on the format {train_data_format}.")
        options = checked_options(train_kwargs)
        key = hashlib.sha256(json.dumps([model, train_data, options.model_dump()]).encode()).hexdigest()[:16]
        checkpoint = Path(get_finetune_directory(), f"lora-{key}.pt")
        trainer = self._trainer(options)
        batches = trainer.batches([row["messages"] for row in train_data])
        on_worker(trainer.resume, checkpoint)
        saved_at = time.monotonic()
        for batch in batches[len(trainer.losses) :]:
            on_worker(trainer.step, batch, len(batches))
            job.progress = LoraStatus(list(trainer.losses), len(batches))
            is_stopping = job.stopping.is_set()
            if is_stopping or time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                on_worker(trainer.save, checkpoint)
                saved_at = time.monotonic()
            if is_stopping:
                raise InterruptedError(f"Fine-tuning stopped at step {len(trainer.losses)}, and will resume there.")
        job.lora = on_worker(trainer.lora)
        checkpoint.unlink(missing_ok=True)
        return model.replace(self.base + (self.lora.tag if self.lora else ""), self.base + job.lora.tag, 1)

    def seconds_per_example(self, options: LoraOptions, tokens: int, reply_tokens: int) -> float:
        """Time a training step on this machine."""
        from dspy_thoughts.lm.threads import on_worker

        return on_worker(self._trainer(options).time_step, tokens, reply_tokens)

    def _trainer(self, options: LoraOptions) -> "LoraTrainer":
        from dspy_thoughts.lm.embedded.lora_trainer import LoraTrainer
        from dspy_thoughts.lm.threads import on_worker

        return on_worker(LoraTrainer, self.base, self.lora, options)


def with_lora(lm: dspy.LM, lora: Lora) -> dspy.LM:
    """Give a local model the adapter that its name already has."""
    engine, async_engine = (replace(own, lora=lora) for own in (lm.engine, lm.async_engine))
    return lm.copy(engine=engine, async_engine=async_engine, provider=LoraProvider(engine.name, lora))


def checked_options(train_kwargs: dict[str, Any] | None) -> LoraOptions:
    """Return the options, or raise if they or the installation do not allow training."""
    if not find_spec("peft"):
        raise ImportError('Fine-tuning a local model needs the [train] extra: run pip install ".[train]" in a clone.')
    try:
        return LoraOptions(**train_kwargs or {})
    except ValidationError as error:
        fault, names = error.errors()[0], ", ".join(LoraOptions.model_fields)
        raise ValueError(f"Bad train_kwargs, {fault['loc'][0]}: {fault['msg']}. A local model takes {names}.") from None
