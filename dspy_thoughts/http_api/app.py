"""The routes of `thoughts serve`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import dspy
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from dspy_thoughts.http_api.chat import ChatRequest, Completion
from dspy_thoughts.http_api.conversation import Problem, ReplyFormat, problem_from, search_metadata
from dspy_thoughts.http_api.errors import ApiError, as_bad_request, error_response
from dspy_thoughts.http_api.guard import Guard, is_loopback
from dspy_thoughts.http_api.responses import ModelResponse, ResponsesRequest
from dspy_thoughts.http_api.searches import SearchQueue
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.search.budget import Budget

# The interval between the SSE comments that keep a stream open while its search runs.
KEEP_ALIVE_SECONDS = 5
ATTACHMENTS = {"Image", "Audio", "File"}


def create_app(
    program: SearchModule, name: str, *, host: str, key: str | None, at_once: int, waiting: int, max_bytes: int
) -> FastAPI:
    app = FastAPI(title=name, docs_url=None, redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=max_bytes)
    app.add_middleware(Guard, key=key, loopback_only=is_loopback(host))
    searches, typed = SearchQueue(program, at_once, waiting), _inputs_model(program)
    typed_request: Any = create_model("SearchRequest", inputs=typed, budget=(Budget, Budget()))

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[-1]
        return error_response(ApiError(400, ascii(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}.")[1:-1]))

    card = {"id": name, "object": "model", "created": 0, "owned_by": "user"}

    @app.get("/v1/models")
    async def models() -> Response:
        return _json({"object": "list", "data": [card]})

    @app.get("/v1/models/{id:path}")
    async def model(id: str) -> Response:
        if id != name:
            raise ApiError(404, f"The only model here is {name}.", "model_not_found")
        return _json(card)

    @app.post("/v1/chat/completions")
    async def chat(body: ChatRequest, request: Request) -> Response:
        with as_bad_request():
            problem = problem_from(body.messages, program, typed)
            reply_format = ReplyFormat.of(body.response_format, body.stop, program)
        search = searches.start(request, problem, body.budget, body.max_completion_tokens or body.max_tokens)
        include_usage = bool(body.stream_options and body.stream_options.include_usage)
        reply = Completion(name, reply_format, include_usage)
        return _stream(reply, search) if body.stream else _json(reply.body(await search))

    @app.post("/v1/responses")
    async def responses(body: ResponsesRequest, request: Request) -> Response:
        with as_bad_request():
            problem = problem_from(body.messages, program, typed)
            reply = ModelResponse(name, ReplyFormat.of(body.text.format if body.text else None, None, program))
        search = searches.start(request, problem, body.budget, body.max_output_tokens)
        return _stream(reply, search) if body.stream else _json(reply.body(await search))

    @app.post("/v1/search")
    async def search(body: typed_request, request: Request) -> Response:
        pred = await searches.start(request, Problem(dict(body.inputs)), body.budget)
        outputs = {field: pred[field] for field in program.signature.output_fields}
        return _json({"outputs": outputs, "reasoning": pred.reasoning, **search_metadata(pred.search)})

    return app


def _stream(reply: Completion | ModelResponse, search: asyncio.Task[dspy.Prediction]) -> Response:
    async def events() -> AsyncIterator[bytes]:
        for event in reply.start_events():
            yield _event(event)
        while (await asyncio.wait([search], timeout=KEEP_ALIVE_SECONDS))[1]:
            yield b": searching\n\n"
        try:
            for event in reply.end_events(search.result()):
                yield _event(event)
        except HTTPException as error:
            yield _event(reply.error_event(error))
        if isinstance(reply, Completion):
            yield b"data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


def _inputs_model(program: SearchModule) -> type[BaseModel]:
    fields: Any = {name: (field.annotation, field) for name, field in program.signature.input_fields.items()}
    try:
        model = create_model("Inputs", __config__=ConfigDict(extra="forbid"), **fields)
        types = model.model_json_schema().get("$defs", {})
    except PydanticUserError:
        raise ValueError("The program has an input that JSON cannot hold, so it cannot be served.") from None
    if ATTACHMENTS & types.keys():
        raise ValueError("An image, audio or file input is not served, since a client could name this machine's files.")
    return model


def _event(value: Any) -> bytes:
    name = f"event: {value['type']}\n" if "type" in value else ""
    return name.encode() + b"data: " + to_json(value, fallback=str, ensure_ascii=True) + b"\n\n"


def _json(value: Any) -> Response:
    return Response(to_json(value, fallback=str), media_type="application/json")
