"""Going on from a given start of a reply. In a request, that start is a last turn of the assistant's."""

from dataclasses import replace

from dspy.lm15 import Message, Request, Response, TextPart

# The option of a role's call that holds the start.
OPTION = "reply_start"
INSTRUCTION = "Your reply has begun as follows. Go on from exactly where it ends, and repeat none of it."


def with_start(request: Request, start: str) -> Request:
    return replace(request, messages=(*request.messages, Message.assistant(start)))


def is_continued(request: Request) -> bool:
    return request.messages[-1].role == "assistant"


def with_start_in_prompt(request: Request) -> Request:
    """For a provider that would take the start for a finished turn, or refuse it."""
    *earlier, question, start = request.messages
    shown = TextPart(f"\n\n{INSTRUCTION}\n\n{start.text}")
    return replace(request, messages=(*earlier, replace(question, parts=(*question.parts, shown))))


def whole_reply(response: Response, start: str, may_repeat: bool) -> Response:
    """The start and its continuation, as one text. Some servers repeat the start, as do models that are shown it."""
    rest = "".join(part.text for part in response.message.parts if isinstance(part, TextPart))
    text = rest if may_repeat and start.strip() and rest.lstrip().startswith(start.strip()) else start + rest
    others = [part for part in response.message.parts if not isinstance(part, TextPart)]
    return replace(response, message=Message.assistant((*others, TextPart(text))))
