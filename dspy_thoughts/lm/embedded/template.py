"""Render a request's turns as tokens, with the model's chat template."""

import re
from datetime import date
from itertools import groupby
from typing import Any, NamedTuple

from dspy.lm15 import Request, TextPart, UnsupportedFeatureError
from jinja2 import TemplateError

from dspy_thoughts.lm.thinking import CLOSE, CLOSING, OPEN, allowance

# For templates that print the date. With the real one, a cached reply would not be the reply to today's prompt.
TODAY = date(2025, 7, 1)
DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Granite is told to write the reply that follows its thinking between these.
OPEN_REPLY, CLOSE_REPLY = "<response>", "</response>"
# A sentinel that no template contains, used to find where a template puts a turn.
MARK = "Qz7Qz"

Turns = list[tuple[str, str]]


class Prompt(NamedTuple):
    tokens: list[int]
    in_thought: bool
    """Whether it ends within the model's thinking, as some templates make it."""
    is_continued: bool
    """Whether it ends within the reply."""
    closing: str = CLOSING
    """The text that closes the thinking and opens the reply."""
    stop: tuple[str, ...] = ()
    """The tag that ends the reply, if there is one."""


class ChatTemplate:
    """A model's chat template. What it accepts, and how it asks for thinking, is found by trying it."""

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template; use an instruction-tuned model")
        self._tokenizer = tokenizer
        self._template = DATE.sub(lambda call: repr(TODAY.strftime(call[2])), tokenizer.get_chat_template())
        question, system = [("user", "Hi")], [("system", MARK)]
        try:
            plain, thinking = (self._apply(question, thinks, tokenize=False) for thinks in (False, True))
        except TemplateError as error:
            raise ValueError(f"its chat template fails on a plain question: {error}") from error
        self._takes_system = MARK in self._try(system + question)
        self._must_alternate = not self._try(question + question)
        # Granite's asks for thinking in its default system turn, which ours would replace.
        ignores_switch = self._try(system + question) == self._try(system + question, thinks=True)
        self._system_stops_thinking = ignores_switch and plain != thinking
        # A tag of several tokens cannot be offered beside a reply's choices, so the prompt has it.
        self._opens_thought = OPEN in thinking and OPEN not in plain and OPEN not in tokenizer.added_tokens_encoder
        self._tags_reply = CLOSE_REPLY in thinking and CLOSE_REPLY not in plain
        self.end_of_turn = self._leading_token(
            self._try([*question, ("assistant", MARK), *question]).partition(MARK)[2]
        )
        """The token that follows a reply, if it is a control token. It need not be the tokenizer's EOS."""

    def render(self, request: Request) -> Prompt:
        """Tokenise a request. A final assistant turn is a prefill: the model continues it, with no thinking."""
        if request.tools or any(not isinstance(part, TextPart) for turn in request.messages for part in turn.parts):
            raise UnsupportedFeatureError("The embedded engine reads text only: no tools, images or audio.")
        turns = [("system", request.system)] if request.system else []
        turns += [(turn.role, "".join(part.text for part in turn.parts)) for turn in request.messages]
        start = turns.pop()[1] if turns[-1][0] == "assistant" else ""
        thinks = bool(allowance(request))
        try:
            # Sanitized, so that no text can end its own turn and begin another.
            head = self._apply(self._accepted(turns, thinks), thinks, sanitize_control_tokens=True, return_dict=False)
        except TemplateError as error:
            raise UnsupportedFeatureError(f"The model's chat template rejects these turns: {error}") from error
        in_thought = self._tokenizer.decode(head[-8:]).rstrip().endswith(OPEN)
        if thinks and self._opens_thought and not in_thought:
            head += self._tokenizer.encode(OPEN, add_special_tokens=False)
            in_thought = True
        closing, stop = (f"\n{CLOSE}{OPEN_REPLY}", (CLOSE_REPLY,)) if thinks and self._tags_reply else (CLOSING, ())
        if in_thought and start:
            head += self._tokenizer.encode(closing, add_special_tokens=False)
        # Encode the prefill separately, as the model generated it, so that its tokens match the cache.
        tail = self._tokenizer.encode(start, add_special_tokens=False, split_special_tokens=True)
        return Prompt(head + tail, in_thought and not start, bool(start), closing, stop)

    def _accepted(self, turns: Turns, thinks: bool) -> Turns:
        """Make a system turn part of the user's, and join neighbours of one role, where the template needs that."""
        folds_system = not self._takes_system or (thinks and self._system_stops_thinking)
        if folds_system:
            turns = [("user" if role == "system" else role, text) for role, text in turns]
        if folds_system or self._must_alternate:
            runs = groupby(turns, key=lambda turn: turn[0])
            turns = [(role, "\n\n".join(text for _, text in run)) for role, run in runs]
        return turns

    def _apply(self, turns: Turns, thinks: bool, **options: Any) -> Any:
        return self._tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in turns],
            chat_template=self._template,
            add_generation_prompt=True,
            enable_thinking=thinks,
            thinking=thinks,  # Granite's and DeepSeek's name for it.
            **options,
        )

    def _try(self, turns: Turns, thinks: bool = False) -> str:
        """Return the prompt as text, or nothing if the template rejects these turns."""
        try:
            return self._apply(turns, thinks, tokenize=False)
        except TemplateError:
            return ""

    def _leading_token(self, text: str) -> int | None:
        """Find the added token that a text starts with, after any space."""
        added = self._tokenizer.added_tokens_encoder
        matches = [token for token in added if text.lstrip().startswith(token)]
        return added[max(matches, key=len)] if matches else None
