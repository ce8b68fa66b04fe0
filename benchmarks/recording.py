"""Record a local model's replies and a trained evaluator's values, and replay them with no model.

A recording is `recordings/NAME.jsonl.gz`. Each line is `[key, value]`, where the key is a hash of the request, so the
file holds no prompt and no problem. Lines are appended as a run goes, and a run that is started again resumes.
"""

import asyncio
import base64
import gzip
import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dspy
import numpy as np
from dspy.lm15 import ContextLengthError, Message, Request, Response, TokenLogprob, TopLogprob, Usage

from dspy_thoughts.lm import local
from dspy_thoughts.lm.dspy_internals import response_text
from dspy_thoughts.lm.learned.weights import Weights
from dspy_thoughts.lm.lora import Lora
from dspy_thoughts.lm.lora_provider import LoraJob, LoraProvider, LoraStatus
from dspy_thoughts.lm.weights_file import WeightsFile
from dspy_thoughts.roles.evaluators import trained
from dspy_thoughts.roles.evaluators.probe import ProbeEvaluator
from dspy_thoughts.scoring.evidence import Evidence

FOLDER = Path(__file__).with_name("recordings")
# The precision is part of a model's name, and so of each key.
SMOL_135M = "local/HuggingFaceTB/SmolLM2-135M-Instruct:int8"
SMOL_360M = "local/HuggingFaceTB/SmolLM2-360M-Instruct:int8"
SMOL_1_7B = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct:int8"
SMOL_3B = "local/HuggingFaceTB/SmolLM3-3B:int8"
FLUSH_SECONDS = 30
LOGPROB_DIGITS = 3


class MissingReply(LookupError):
    """A replay was asked for something that the recording lacks."""


class Recording:
    def __init__(self, path: Path, record: bool) -> None:
        self.path, self.record = path, record
        self.with_hidden_states = False
        lines = gzip.decompress(path.read_bytes()).splitlines() if path.exists() else []
        self._values: dict[str, Any] = dict(map(json.loads, lines))
        self.tokens: dict[str, int] = {}
        """Of each distinct request that this process has made."""
        self._unwritten: list[tuple[str, Any]] = []
        self._flushed = time.monotonic()
        self._lock = threading.Lock()

    def lacks(self, key: str) -> bool:
        """Return whether the key has to be recorded. A replay raises instead."""
        if key not in self._values and not self.record:
            raise MissingReply(f"{self.path.name} lacks a reply. Run this with --record, which needs the model.")
        return key not in self._values

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def add(self, key: str, value: Any) -> None:
        """Of two replies to one request, the first stands."""
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._unwritten.append((key, value))
        if time.monotonic() > self._flushed + FLUSH_SECONDS:
            self.flush()

    def value(self, parts: Any, compute: Callable[[], Any]) -> Any:
        """Return what some other model makes of `parts`."""
        if self.lacks(key := _key(parts)):
            self.add(key, compute())
        return self[key]

    def flush(self) -> None:
        """Append one gzip member."""
        with self._lock:
            lines = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in self._unwritten)
            if lines:
                with self.path.open("ab") as file:
                    file.write(gzip.compress(lines.encode(), mtime=0))
            self._unwritten.clear()
            self._flushed = time.monotonic()


class RecordedModel:
    """Stands in for the embedded engine, which is loaded only for a request that is not recorded."""

    def __init__(self, recording: Recording, load: Callable[[], Any]) -> None:
        self._recording, self._load = recording, load

    def complete(self, request: Request) -> Response:
        return asyncio.run(self.acomplete(request))

    async def acomplete(self, request: Request) -> Response:
        key = _request_key(request)
        if self._recording.lacks(key):
            model = await asyncio.to_thread(self._load)
            try:
                self._recording.add(key, _packed(await model.acomplete(request)))
            except ContextLengthError as error:
                self._recording.add(key, str(error))
        reply = self._recording[key]
        if isinstance(reply, str):
            raise ContextLengthError(reply)
        response = _unpacked(request, *reply)
        self._recording.tokens[key] = response.usage.input_tokens + response.usage.output_tokens
        return response

    def hidden_states(self, replies: list[tuple[Request, str, int]]) -> list[Any]:
        """These are large, so they are kept only `with_hidden_states`. Otherwise training a probe needs the model."""
        if not self._recording.with_hidden_states:
            return self._load().hidden_states(replies)
        keys = [_key("hidden", _request_key(request), *rest) for request, *rest in replies]
        new = {key: reply for key, reply in zip(keys, replies, strict=True) if self._recording.lacks(key)}
        for key, states in zip(new, self._load().hidden_states(list(new.values())) if new else [], strict=True):
            self._recording.add(key, base64.b64encode(states.astype(np.float16).tobytes()).decode())
        return [np.frombuffer(base64.b64decode(self._recording[key]), np.float16).astype(np.float32) for key in keys]


def recorded_probe(recording: Recording, probe: Callable[..., list[float]]) -> Callable[..., list[float]]:
    def values(linear: ProbeEvaluator, lm: dspy.BaseLM, evidence: Sequence[Evidence]) -> list[float]:
        keys = [
            _key(linear.checksum, _request_key(own.request), own.text, own.start, *filter(None, [own.support]))
            for own in evidence
        ]
        new = {key: own for key, own in zip(keys, evidence, strict=True) if recording.lacks(key)}
        for key, value in zip(new, probe(linear, lm, list(new.values())), strict=True):
            recording.add(key, value)
        return [recording[key] for key in keys]

    return values


def recorded_finetune(recording: Recording, finetune: Callable[..., str]) -> Callable[..., str]:
    """The adapter is kept beside the recording. A job whose adapter has been deleted is run again."""

    def run(provider: LoraProvider, job: LoraJob, model: str, train_data: Any, *rest: Any, **options: Any) -> str:
        key = _key(model, train_data, rest, options)
        if recording.lacks(key) or not (FOLDER / Lora(**recording[key][1]).file_name).exists():
            name = finetune(provider, job, model, train_data, *rest, **options)
            (FOLDER / job.lora.file_name).write_bytes(job.lora.content)
            recording.add(key, [name, job.lora.model_dump(exclude={"safetensors"}), job.progress.losses])
            recording.flush()
            return name
        name, lora, losses = recording[key]
        job.lora, job.progress = Lora(**lora).read_from(FOLDER), LoraStatus(losses, len(losses))
        return name

    return run


class RecordedNetwork:
    """Stands in for a trained evaluator's network."""

    def __init__(self, recording: Recording, load: Callable[[Weights], Any], weights: Weights) -> None:
        self._recording, self._load, self._weights = recording, load, weights

    def values(self, questions: Sequence[Mapping[str, Any]]) -> list[float]:
        keys = [_key(self._weights.checksum, question) for question in questions]
        new = {key: question for key, question in zip(keys, questions, strict=True) if self._recording.lacks(key)}
        if new:
            for key, value in zip(new, self._load(self._weights).values(list(new.values())), strict=True):
                self._recording.add(key, value)
        return [self._recording[key] for key in keys]


@contextmanager
def recording(name: str, record: bool = False) -> Iterator[Recording]:
    """Answer every local model and trained evaluator from a recording. With `record`, what it lacks is added."""
    kept = Recording(FOLDER / f"{name}.jsonl.gz", record)
    load, read_weights = local._Weights.load, WeightsFile.read_from

    def read_if_kept(weights: WeightsFile, folder: Path) -> WeightsFile:
        """Most trained evaluators and adapters are kept as their values and replies alone."""
        return read_weights(weights, folder) if (folder / weights.file_name).exists() else weights

    with ExitStack() as stack:
        stack.callback(kept.flush)
        stack.enter_context(patch.object(local._Weights, "load", lambda own: RecordedModel(kept, partial(load, own))))
        stack.enter_context(patch.object(trained, "load_network", partial(RecordedNetwork, kept, trained.load_network)))
        stack.enter_context(patch.object(ProbeEvaluator, "probe", recorded_probe(kept, ProbeEvaluator.probe)))
        stack.enter_context(patch.object(LoraProvider, "finetune", recorded_finetune(kept, LoraProvider.finetune)))
        stack.enter_context(patch.object(WeightsFile, "read_from", read_if_kept))
        # A reply that DSPy's cache gave would never reach the recording.
        stack.enter_context(patch.object(dspy.cache, "enable_disk_cache", False))
        stack.enter_context(patch.object(dspy.cache, "enable_memory_cache", False))
        yield kept


def _key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:14]


def _request_key(request: Request) -> str:
    turns = [[message.role, *(part.text for part in message.parts)] for message in request.messages]
    config = request.config
    sampling = [config.max_tokens, config.temperature, config.top_p, config.top_k, config.stop, config.seed]
    return _key(request.model, request.system, turns, sampling, config.logprobs, config.extensions)


def _packed(response: Response) -> list[Any]:
    def pair(token: TokenLogprob | TopLogprob) -> list[Any]:
        return [token.token, round(token.logprob, LOGPROB_DIGITS)]

    usage = response.usage
    logprobs = [[pair(token), *map(pair, token.top)] for token in response.logprobs or ()]
    return [response_text(response) or "", response.finish_reason, usage.input_tokens, usage.output_tokens, logprobs]


def _unpacked(request: Request, text: str, reason: Any, prompt: int, reply: int, logprobs: list[Any]) -> Response:
    tokens = tuple(TokenLogprob(*own, top=tuple(TopLogprob(*rival) for rival in top)) for own, *top in logprobs)
    return Response(None, request.model, Message.assistant(text), reason, Usage(prompt, reply), tokens or None)
