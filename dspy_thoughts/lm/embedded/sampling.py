"""Choose a token from a model's logits."""

import hashlib

import torch
from dspy.lm15 import Config

# Sorting a whole vocabulary takes as long as a small model's step, and a nucleus is nearly always within this many.
LIKELIEST = 256


class Sampler:
    """Greedy unless there is a temperature. The same seed and prompt give the same draws."""

    def __init__(self, config: Config, prompt: list[int]) -> None:
        self._config, self._random = config, torch.Generator()
        if config.seed is None:
            self._random.seed()
        else:
            digest = hashlib.blake2b(repr((config.seed, prompt)).encode(), digest_size=7).digest()
            self._random.manual_seed(int.from_bytes(digest))

    def __call__(self, logits: torch.Tensor) -> int:
        config = self._config
        if not config.temperature:
            return int(logits.numpy().argmax())
        probabilities, top_p = (logits / config.temperature).softmax(-1), config.top_p or 1.0
        if not config.top_k and top_p == 1:
            return self._draw(probabilities)
        best, order = probabilities.topk(min(config.top_k or LIKELIEST, len(logits)))
        if not config.top_k and best.sum() < top_p:
            best, order = probabilities.sort(descending=True)
        best[best.cumsum(0) - best >= top_p * (best.sum() if config.top_k else 1)] = 0
        return int(order[self._draw(best)])

    def _draw(self, weights: torch.Tensor) -> int:
        # `torch.multinomial` would draw a random number for every word of the vocabulary.
        totals = weights.cumsum(0, dtype=torch.float64)
        point = torch.rand((), generator=self._random, dtype=torch.float64) * totals[-1]
        return int(torch.searchsorted(totals, point, right=True))
