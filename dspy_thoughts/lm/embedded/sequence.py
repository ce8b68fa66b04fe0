"""One request's decoding state: its tokens so far, how the next is chosen, and when it ends."""

from concurrent.futures import Future
from itertools import cycle, islice
from typing import Any

import torch
from dspy.lm15 import Request, TokenLogprob, TopLogprob

from dspy_thoughts.lm.embedded.prefixes import Node
from dspy_thoughts.lm.embedded.sampling import Sampler
from dspy_thoughts.lm.embedded.template import Prompt
from dspy_thoughts.lm.thinking import CLOSE, OPEN, allowance

MAX_MATCH = 16
# Beyond the free ones, one more token is speculated for each run of this many right guesses.
STREAK_PER_GUESS = 3
# The maximum tokens in the tag that opens thinking, with any space before it.
MAX_OPENING = 4
# Follows the tokens of a choice, and stands for any token that ends a turn.
END = -1


class Sequence:
    """A request being decoded. Stop strings, choices and `max_tokens` apply to the reply, after any thinking."""

    def __init__(self, prompt: Prompt, request: Request, context: int, tokenizer: Any, ends: set[int]) -> None:
        config, vocabulary = request.config, tokenizer.added_tokens_encoder
        self.tokens = list(prompt.tokens)
        self.prompt_length = self.reply_start = len(self.tokens)
        self.path: list[Node] = []
        self.reused = self.furthest = 0
        """The number of tokens read from the cache, and the number computed before any preemption."""
        self.logprobs: list[TokenLogprob] = []
        self.finished: Future[str] = Future()
        self._config, self._tokenizer, self._ends, self._context = config, tokenizer, ends, context
        self._sample = Sampler(config, prompt.tokens)
        self._text: str | None = None
        # The replies still allowed, if the request lists any, each with the tokens that it has yet to write.
        self._choices: dict[str, list[int]] = {
            choice: [*tokenizer.encode(choice, add_special_tokens=False), END]
            for choice in (config.extensions or {}).get("choices") or []
        }
        self._max_tokens = min(config.max_tokens or context, max(map(len, self._choices.values()), default=context))
        self._opening = [vocabulary[OPEN]] if OPEN in vocabulary else []
        self._in_thought, self._is_continued = prompt.in_thought, prompt.is_continued
        # In a context too short for both, the reply keeps up to half of what is left.
        room = context - len(self.tokens)
        self._allowance = min(allowance(request) or 0, max(room - self._max_tokens, room // 2))
        self._closing = tokenizer.encode(prompt.closing, add_special_tokens=False)
        opening = prompt.closing.partition(CLOSE)[2]
        # The token that ends the closing tag may include part of the reply's opening. This maps that part to the rest.
        self._rest_of_opening = {
            opening[:n]: tokenizer.encode(opening[n:], add_special_tokens=False) for n in range(len(opening))
        }
        self._stops = [*config.stop, *prompt.stop]
        self._forced: list[int] = []
        self._streak = 0

    @property
    def limit(self) -> int:
        """The maximum length in tokens. Thinking tokens extend it."""
        return min(self._context, self.reply_start + self._max_tokens)

    @property
    def text(self) -> str:
        if self._text is not None:
            return self._text
        # Some tokenizers drop the space before a text's first word, which a continuation needs.
        before = self.tokens[self.reply_start - self._is_continued : self.reply_start]
        text = self._decode(before + self.tokens[self.reply_start :]).removeprefix(self._decode(before))
        return text.lstrip() if self.reply_start > self.prompt_length else text

    @property
    def thinking(self) -> str:
        thought = self._decode(self.tokens[self.prompt_length : self.reply_start])
        return thought.partition(CLOSE)[0].strip().removeprefix(OPEN).strip()

    def advance(self, logits: torch.Tensor) -> str | None:
        """Add one token. Returns the finish reason once the reply is complete."""
        length, start = self._match()
        reason = None
        if self._in_thought:
            self._think(logits)
        else:
            reason = self._reply(logits)
        self._streak = self._streak + 1 if length and self.tokens[start] == self.tokens[-1] else 0
        return reason or ("length" if len(self.tokens) >= self.limit else None)

    def finish(self, hidden: torch.Tensor | None) -> None:
        """Hook for reading hidden states before the sequence's cache slots are released."""

    def _think(self, logits: torch.Tensor) -> None:
        """Add a thinking token. Force the closing tag if the allowance is used up or the model would end its turn."""
        if not self._forced:
            has_room = len(self.tokens) - self.prompt_length + len(self._closing) < self._allowance
            token = self._sample(logits) if has_room else None
            if token is None or token in self._ends:
                self._forced = self._closing.copy()
            else:
                self._forced = [token, *self._after(token)]
        self.tokens.append(self._forced.pop(0))
        self.reply_start = len(self.tokens)
        self._in_thought = bool(self._forced) or CLOSE not in self._end_of_thought()

    def _after(self, token: int) -> list[int]:
        """Return the reply's opening, if `token` closes the thinking. A choice must be the first token after that."""
        _, closed, written = self._end_of_thought(token).partition(CLOSE)
        return self._rest_of_opening.get(written, []) if closed else []

    def _end_of_thought(self, *more: int) -> str:
        return self._tokenizer.decode([*self.tokens[self.prompt_length :], *more][-len(self._closing) - 2 :])

    def _reply(self, logits: torch.Tensor) -> str | None:
        may_think, allowed = self.reply_start == self.prompt_length and not self._is_continued, self._allowed()
        if allowed and may_think and self._allowance and len(self.tokens) == self.prompt_length:
            allowed += self._opening
        token = allowed[self._sample(logits[allowed])] if allowed else self._sample(logits)
        self.tokens.append(token)
        written = self.tokens[self.prompt_length :][: MAX_OPENING + 1]
        if may_think and len(written) <= MAX_OPENING and self._tokenizer.decode(written).strip() == OPEN:
            self._in_thought, self.reply_start, self.logprobs = True, len(self.tokens), []
            return None
        if self._config.logprobs is not None and token not in self._ends:
            self.logprobs.append(self._logprob(logits.log_softmax(-1), token, self._config.logprobs))
        taken = END if token in self._ends else token
        self._choices = {choice: rest[1:] for choice, rest in self._choices.items() if rest[0] in (token, taken)}
        if len(self._choices) == 1:
            [self._text] = self._choices
            return "stop"
        text = self.text if self._stops else ""
        if stops := [text.index(stop) for stop in self._stops if stop in text]:
            self._text = text[: min(stops)]
        return "stop" if stops or token in self._ends else None

    def guess(self, free: int, most: int) -> list[int]:
        """Guess the next tokens by prompt lookup: copy what followed the longest earlier match with the text's end.

        Up to `free` guesses cost almost nothing. More are made only while guesses keep being right.
        """
        most = min(most, max(free, self._streak // STREAK_PER_GUESS), self.limit - len(self.tokens) - 1)
        if most < 1 or self._choices:
            return []
        length, start = self._match()
        return list(islice(cycle(self.tokens[start:]), min(most, length)))

    def _match(self) -> tuple[int, int]:
        """Return the length of the latest longest earlier match with the text's end, and where it ends."""
        tokens = self.tokens
        length, start = 0, 0
        for end in reversed([end for end, token in enumerate(tokens[:-1], 1) if token == tokens[-1]]):
            match = 0
            while match < min(end, MAX_MATCH) and tokens[end - 1 - match] == tokens[-1 - match]:
                match += 1
            if match > length:
                length, start = match, end
        return length, start

    def _allowed(self) -> list[int]:
        allowed: list[int] = []
        for following, *_ in self._choices.values():
            allowed += sorted(self._ends) if following == END else [following]
        return list(dict.fromkeys(allowed))

    def _decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token not in self._ends], skip_special_tokens=True)

    def _logprob(self, logprobs: torch.Tensor, token: int, top: int) -> TokenLogprob:
        """Return the model's own log-probabilities, before temperature. Every choice is listed, however unlikely."""
        decode = self._tokenizer.decode
        rivals = dict.fromkeys([*logprobs.topk(top).indices.tolist(), *self._allowed()])
        return TokenLogprob(
            token=decode(token),
            logprob=float(logprobs[token]),
            token_id=token,
            top=tuple(TopLogprob(token=decode(i), logprob=float(logprobs[i]), token_id=i) for i in rivals),
        )


class HiddenStateRequest(Sequence):
    """Reads the hidden states of an existing reply. Only its last token and any evicted ones are recomputed."""

    def __init__(self, prompt: Prompt, request: Request, context: int, tokenizer: Any, text: str, start: int) -> None:
        reply, before = (
            tokenizer.encode(own, add_special_tokens=False, split_special_tokens=True)
            for own in (text, text[:start].rstrip())
        )
        tokens = [*prompt.tokens, *reply][: context - 1]
        super().__init__(prompt._replace(tokens=tokens), request, context, tokenizer, set())
        self._first = min(len(prompt.tokens) + len(before), len(tokens))
        self.features: list[float] = []

    def guess(self, free: int, most: int) -> list[int]:
        return []

    def advance(self, logits: torch.Tensor) -> str:
        return "stop"

    def finish(self, hidden: torch.Tensor | None) -> None:
        """Take the state at the last token before the candidate, and the mean over the candidate."""
        if hidden is not None:
            states = hidden[[node.slot for node in self.path[self._first - 1 :]]].float()
            mean = (states[1:] if len(states) > 1 else states).mean(0)
            self.features = torch.cat([states[0], mean]).tolist()
