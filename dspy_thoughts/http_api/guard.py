"""What a request has to pass before its body is parsed: the host, the key, and the size."""

import secrets
from dataclasses import dataclass
from ipaddress import ip_address

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 502: "server_error"}


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    key: str | None
    loopback_only: bool
    max_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > self.max_bytes:
                raise HTTPException(413, f"The request is over {self.max_bytes:,} bytes.")
            return message

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, limited, send)

    def _refusal(self, request: Request) -> JSONResponse | None:
        if self.key:
            if not secrets.compare_digest(
                request.headers.get("authorization", "").encode(), f"Bearer {self.key}".encode()
            ):
                return error_response(401, "The key is missing or wrong.")
        elif self.loopback_only and not is_loopback(request.url.hostname or ""):
            # A web page could otherwise reach the server, by a name of its own that leads to this machine.
            return error_response(403, "With no key, this server answers only to localhost.")
        return None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def error_body(status: int, message: str) -> dict[str, object]:
    """In OpenAI's form."""
    return {"error": {"message": message, "type": ERROR_TYPES.get(status, "invalid_request_error"), "code": status}}


def error_response(status: int, message: str) -> JSONResponse:
    return JSONResponse(error_body(status, message), status, {"Retry-After": "1"} if status == 429 else None)
