"""One request in the making: its tokens so far, how the next is chosen, and when it ends."""

import hashlib
from concurrent.futures import Future
from typing import Any

import torch
from dspy.lm15 import Config, TokenLogprob, TopLogprob

from dspy_thoughts.lm.embedded.prefixes import Node


class Sequence:
    def __init__(self, prompt: list[int], config: Config, max_tokens: int, tokenizer: Any, ends: set[int]) -> None:
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.limit = len(prompt) + max_tokens
        self.path: list[Node] = []
        self.reused = 0
        self.text = ""
        self.logprobs: list[TokenLogprob] = []
        self.finished: Future[str] = Future()
        self._config, self._tokenizer, self._ends = config, tokenizer, ends
        self._choices = self._first_tokens((config.extensions or {}).get("choices") or [])
        if self._choices:
            self.limit = len(prompt) + 1
        self._random = torch.Generator()
        if config.seed is None:
            self._random.seed()
        else:
            digest = hashlib.blake2b(repr((config.seed, prompt)).encode(), digest_size=7).digest()
            self._random.manual_seed(int.from_bytes(digest))

    def _first_tokens(self, choices: list[str]) -> dict[int, str]:
        """The choices by their first token, or nothing where that does not tell them apart."""
        firsts = {self._tokenizer.encode(choice, add_special_tokens=False)[0]: choice for choice in choices if choice}
        return firsts if len(firsts) == len(choices) else {}

    def advance(self, logits: torch.Tensor) -> str | None:
        """Add one token. Returns the finish reason once the reply is complete."""
        token = self._pick(logits)
        self.tokens.append(token)
        if token in self._ends:
            return "stop"
        if self._config.logprobs is not None:
            self.logprobs.append(self._logprob(logits.log_softmax(-1), token, self._config.logprobs))
        if self._choices:
            self.text = self._choices[token]
            return "stop"
        self.text = self._tokenizer.decode(self.tokens[self.prompt_length :], skip_special_tokens=True)
        if stops := [self.text.index(stop) for stop in self._config.stop if stop in self.text]:
            self.text = self.text[: min(stops)]
            return "stop"
        return "length" if len(self.tokens) >= self.limit else None

    def _pick(self, logits: torch.Tensor) -> int:
        if self._choices:
            allowed = list(self._choices)
            return allowed[self._sample(logits[allowed])]
        return self._sample(logits)

    def _sample(self, logits: torch.Tensor) -> int:
        config = self._config
        if not config.temperature:
            return int(logits.argmax())
        probabilities = (logits / config.temperature).softmax(-1)
        if config.top_k or config.top_p:
            best, order = probabilities.topk(min(config.top_k or len(logits), len(logits)))
            best[best.cumsum(0) - best >= (config.top_p or 1.0) * best.sum()] = 0
            return int(order[torch.multinomial(best, 1, generator=self._random)])
        return int(torch.multinomial(probabilities, 1, generator=self._random))

    def _logprob(self, logprobs: torch.Tensor, token: int, top: int) -> TokenLogprob:
        """The model's own log-probabilities, before temperature. Every choice is listed, however unlikely."""
        decode = self._tokenizer.decode
        rivals = dict.fromkeys([*logprobs.topk(top).indices.tolist(), *self._choices])
        return TokenLogprob(
            token=decode(token),
            logprob=float(logprobs[token]),
            token_id=token,
            top=tuple(TopLogprob(token=decode(i), logprob=float(logprobs[i]), token_id=i) for i in rivals),
        )
