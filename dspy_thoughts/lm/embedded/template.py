"""A request's turns become tokens, by the model's chat template."""

import re
from datetime import date
from typing import Any, NamedTuple

from dspy.lm15 import Request, TextPart, UnsupportedFeatureError

from dspy_thoughts.lm.thinking import CLOSING, OPEN, allowance

# For templates that print the date. With the real one, a cached reply would not be the reply to today's prompt.
TODAY = date(2025, 7, 1)
DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Prompt(NamedTuple):
    tokens: list[int]
    in_thought: bool
    """Whether it ends within the model's thinking, as some templates make it."""
    is_continued: bool
    """Whether it ends within the reply."""


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template; use an instruction-tuned model")
        self._tokenizer = tokenizer
        self._template = DATE.sub(lambda call: repr(TODAY.strftime(call[2])), tokenizer.get_chat_template())

    def render(self, request: Request) -> Prompt:
        """A last turn that is the assistant's is the start of its reply, and is left open. No thinking follows it."""
        if request.tools or any(not isinstance(part, TextPart) for turn in request.messages for part in turn.parts):
            raise UnsupportedFeatureError("The embedded engine reads text only: no tools, images or audio.")
        turns = [("system", request.system)] if request.system else []
        turns += [(turn.role, "".join(part.text for part in turn.parts)) for turn in request.messages]
        start = turns.pop()[1] if turns[-1][0] == "assistant" else ""
        head = self._tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in turns],
            chat_template=self._template,
            add_generation_prompt=True,
            enable_thinking=bool(allowance(request)),
            sanitize_control_tokens=True,  # So that no text can end its own turn and begin another.
            return_dict=False,
        )
        # Apart from the prompt, as the model wrote it, so that it finds its tokens in the cache.
        tail = self._tokenizer.encode(start, add_special_tokens=False, split_special_tokens=True)
        in_thought = self._tokenizer.decode(head[-8:]).rstrip().endswith(OPEN)
        closing = self._tokenizer.encode(CLOSING, add_special_tokens=False) if in_thought and start else []
        return Prompt(head + closing + tail, in_thought and not start, bool(start))
