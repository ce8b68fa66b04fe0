"""One request in the making: its tokens so far, how the next is chosen, and when it ends."""

import hashlib
from concurrent.futures import Future
from itertools import cycle, islice
from typing import Any

import torch
from dspy.lm15 import Config, TokenLogprob, TopLogprob

from dspy_thoughts.lm.embedded.prefixes import Node

LONGEST_MATCH = 16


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
        # The replies still allowed, if the request lists any, each with the tokens that it has yet to write.
        self._choices: dict[str, list[int]] = {
            choice: [*tokenizer.encode(choice, add_special_tokens=False), tokenizer.eos_token_id]
            for choice in (config.extensions or {}).get("choices") or []
        }
        if self._choices:
            self.limit = min(self.limit, len(prompt) + max(map(len, self._choices.values())))
        self._random = torch.Generator()
        if config.seed is None:
            self._random.seed()
        else:
            digest = hashlib.blake2b(repr((config.seed, prompt)).encode(), digest_size=7).digest()
            self._random.manual_seed(int.from_bytes(digest))

    def advance(self, logits: torch.Tensor) -> str | None:
        """Add one token. Returns the finish reason once the reply is complete."""
        allowed = self._allowed()
        token = allowed[self._sample(logits[allowed])] if allowed else self._sample(logits)
        self.tokens.append(token)
        if self._config.logprobs is not None and token not in self._ends:
            self.logprobs.append(self._logprob(logits.log_softmax(-1), token, self._config.logprobs))
        self._choices = {choice: rest[1:] for choice, rest in self._choices.items() if rest[0] == token}
        if len(self._choices) == 1:
            [self.text] = self._choices
            return "stop"
        if token in self._ends:
            return "stop"
        self.text = self._tokenizer.decode(self.tokens[self.prompt_length :], skip_special_tokens=True)
        if stops := [self.text.index(stop) for stop in self._config.stop if stop in self.text]:
            self.text = self.text[: min(stops)]
            return "stop"
        return "length" if len(self.tokens) >= self.limit else None

    def guess(self, most: int) -> list[int]:
        """What followed the last time that the text ended as it does now. A longer match earns a longer guess."""
        tokens = self.tokens
        if (most := min(most, self.limit - len(tokens) - 1)) < 1 or self._choices:
            return []
        length, start = 0, 0
        for end in range(len(tokens) - 1, 0, -1):
            match = 0
            while match < min(end, LONGEST_MATCH) and tokens[end - 1 - match] == tokens[-1 - match]:
                match += 1
            if match > length:
                length, start = match, end
        return list(islice(cycle(tokens[start:]), min(most, length)))

    def _allowed(self) -> list[int]:
        return list(dict.fromkeys(rest[0] for rest in self._choices.values()))

    def _sample(self, logits: torch.Tensor) -> int:
        config = self._config
        if not config.temperature:
            return int(logits.argmax())
        probabilities = (logits / config.temperature).softmax(-1)
        if config.top_k or config.top_p:
            best, order = probabilities.topk(min(config.top_k or len(logits), len(logits)))
            best[best.cumsum(0) - best >= (config.top_p or 1.0) * best.sum()] = 0
            return int(order[self._draw(best)])
        return self._draw(probabilities)

    def _draw(self, weights: torch.Tensor) -> int:
        # `torch.multinomial` would draw a random number for every word of the vocabulary.
        totals = weights.cumsum(0, dtype=torch.float64)
        point = torch.rand((), generator=self._random, dtype=torch.float64) * totals[-1]
        return int(torch.searchsorted(totals, point, right=True))

    def _logprob(self, logprobs: torch.Tensor, token: int, top: int) -> TokenLogprob:
        """The model's own log-probabilities, before temperature. Every choice is listed, however unlikely."""
        decode = self._tokenizer.decode
        rivals = dict.fromkeys([*logprobs.topk(top).indices.tolist(), *self._allowed()])
        return TokenLogprob(
            token=decode(token),
            logprob=float(logprobs[token]),
            token_id=token,
            top=tuple(TopLogprob(token=decode(i), logprob=float(logprobs[i]), token_id=i) for i in rivals),
        )
