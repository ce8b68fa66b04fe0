"""Errors in OpenAI's format."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 502: "server_error"}


class ApiError(HTTPException):
    def __init__(self, status: int, message: str, code: str | None = None, *, retryable: bool = False) -> None:
        """OpenAI's clients retry after a 5xx, unless the `x-should-retry` header is false."""
        headers = {"Retry-After": "1"} if status == 429 else {"x-should-retry": str(retryable).lower()}
        super().__init__(status, message, headers)
        self.code = code


@contextmanager
def as_bad_request() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ApiError(400, str(error)) from None


def error_body(error: HTTPException) -> dict[str, Any]:
    kind = ERROR_TYPES.get(error.status_code, "invalid_request_error")
    return {"error": {"message": error.detail, "type": kind, "param": None, "code": getattr(error, "code", None)}}


def error_response(error: HTTPException) -> JSONResponse:
    return JSONResponse(error_body(error), error.status_code, error.headers)
