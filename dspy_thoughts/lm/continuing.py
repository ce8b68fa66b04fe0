"""Going on from a given start of a reply, which a call gives as an option."""

from dataclasses import replace

from dspy.lm15 import Message, Request, Response, TextPart

OPTION = "reply_start"
INSTRUCTION = "Your reply has begun as follows. Go on from exactly where it ends, and repeat none of it."


def start_of(request: Request) -> str | None:
    return (request.config.extensions or {}).get(OPTION)


def with_start(request: Request, as_turn: bool) -> Request:
    """Put a request's start among its messages: as a last turn of the assistant's, or else in the prompt."""
    if (start := start_of(request)) is None:
        return request
    *earlier, last = request.messages
    if start and as_turn:
        earlier, last = [*earlier, last], Message.assistant(start)
    elif start:
        last = replace(last, parts=(*last.parts, TextPart(f"\n\n{INSTRUCTION}\n\n{start}")))
    others = {name: value for name, value in request.config.extensions.items() if name != OPTION}
    return replace(request, messages=(*earlier, last), config=replace(request.config, extensions=others or None))


def whole_reply(response: Response, start: str, may_repeat: bool) -> Response:
    """Join the start and its continuation. Some servers repeat the start, as do models that are shown it."""
    rest = "".join(part.text for part in response.message.parts if isinstance(part, TextPart))
    text = rest if may_repeat and start.strip() and rest.lstrip().startswith(start.strip()) else start + rest
    others = [part for part in response.message.parts if not isinstance(part, TextPart)]
    return replace(response, message=Message.assistant((*others, TextPart(text))))
