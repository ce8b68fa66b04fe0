"""A pretrained encoder or language model with a linear head, which scores a candidate."""

import hashlib
import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import safetensors.torch
import torch
import transformers
from cachetools import LRUCache
from dspy.adapters.utils import serialize_for_json

from dspy_thoughts.lm.learned.weights import ModelUnavailable, Shape, Weights
from dspy_thoughts.lm.threads import on_worker

# Longer texts are truncated on the left, since the candidate comes last.
MAX_TOKENS = 256
BATCH = 64
CACHE_SIZE = 50_000


class Text(NamedTuple):
    context: str
    candidate: str

    @classmethod
    def of(cls, question: Mapping[str, Any]) -> "Text":
        """Serialise an evaluator's inputs as text, with no derived features."""
        texts = {name: _as_text(value) for name, value in sorted(question.items())}
        candidate = texts.pop("candidate", "")
        return cls("".join(f"{name}: {text}\n" for name, text in texts.items()), candidate)


class Network(torch.nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.tokenizer, self.body = _pretrained(shape)
        self.head = torch.nn.Linear(2 * self.body.config.hidden_size, 1)
        self.base_checksum = _checksum(self.body)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.to(self.device).eval()
        self._cache: LRUCache[Text, float] = LRUCache(CACHE_SIZE)
        self._lock = threading.Lock()

    @classmethod
    def load(cls, weights: Weights) -> "Network":
        network = cls(weights.shape)
        if network.base_checksum != weights.base_checksum:
            raise ValueError(f"The evaluator was trained on other weights of {weights.shape.base} than are there now.")
        network.load_state_dict(safetensors.torch.load(weights.safetensors or b""), strict=False)
        return network

    def weights(self) -> Weights:
        """Return the parameters that were trained. The body's go in 16 bits, which halves the file."""
        trained = {name: p.detach().cpu() for name, p in self.named_parameters() if p.requires_grad}
        content = safetensors.torch.save({n: p if n.startswith("head.") else p.half() for n, p in trained.items()})
        checksum = hashlib.sha256(content).hexdigest()
        return Weights(shape=self.shape, base_checksum=self.base_checksum, checksum=checksum, safetensors=content)

    def features(self, texts: Sequence[Text]) -> torch.Tensor:
        """Return the mean of all tokens' last hidden states, and of the candidate's alone."""
        prefix, suffix = self.shape.prefix, self.shape.suffix
        whole = [text.context + (text.candidate.removeprefix(prefix).removesuffix(suffix) or "none") for text in texts]
        batch = self.tokenizer(whole, padding=True, truncation=True, max_length=MAX_TOKENS, return_offsets_mapping=True)
        ids, mask, spans = (
            torch.tensor(batch[name], device=self.device) for name in ("input_ids", "attention_mask", "offset_mapping")
        )
        hidden = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        starts = torch.tensor([[len(text.context)] for text in texts], device=self.device)
        parts = torch.stack([mask, mask * (spans[..., 1] > starts)], 1).to(hidden.dtype)
        return (parts @ hidden / parts.sum(2, keepdim=True).clamp(min=1)).flatten(1)

    def all_features(self, texts: Sequence[Text]) -> torch.Tensor:
        """Compute features in batches of similar length, to reduce padding."""
        order = torch.tensor(sorted(range(len(texts)), key=lambda n: sum(map(len, texts[n]))))
        read = torch.no_grad()(self.features)
        found = [on_worker(read, [texts[n] for n in batch.tolist()]) for batch in order.split(BATCH)]
        return on_worker(lambda: torch.cat(found)[order.argsort()])

    def forward(self, texts: Sequence[Text]) -> torch.Tensor:
        return self.head(self.features(texts))[:, 0]

    def log_odds(self, texts: Sequence[Text]) -> torch.Tensor:
        return on_worker(self.head, self.all_features(texts)).detach()[:, 0].cpu()

    def values(self, questions: Sequence[Mapping[str, Any]]) -> list[float]:
        """Score each set of inputs from 0 to 1. Results are cached."""
        texts = list(map(Text.of, questions))
        with self._lock:
            found = {text: self._cache[text] for text in texts if text in self._cache}
            if new := [text for text in dict.fromkeys(texts) if text not in found]:
                found |= zip(new, self.log_odds(new).double().sigmoid().tolist(), strict=True)
                self._cache.update(found)
        return [found[text] for text in texts]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(serialize_for_json(value), ensure_ascii=False)


def _pretrained(shape: Shape) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It lists each layer and head of the checkpoint that is left out.
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(shape.base, trust_remote_code=False)
        config = transformers.AutoConfig.from_pretrained(shape.base, trust_remote_code=False)
        config.num_hidden_layers = min(shape.layers or config.num_hidden_layers, config.num_hidden_layers)
        config.use_cache = False
        options = {"dtype": torch.float32, "use_safetensors": True, "trust_remote_code": False}
        body = transformers.AutoModel.from_pretrained(shape.base, config=config, **options)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise ModelUnavailable(f"Cannot load the pretrained model {shape.base!r}: {cause}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    body.pooler = None
    tokenizer.padding_side, tokenizer.truncation_side = "right", "left"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer, body


def _checksum(body: torch.nn.Module) -> str:
    """Hash the parameter values, ignoring their names and order, which transformers may change."""
    each = sorted(hashlib.sha256(parameter.detach().numpy()).digest() for parameter in body.parameters())
    return hashlib.sha256(b"".join(each)).hexdigest()
