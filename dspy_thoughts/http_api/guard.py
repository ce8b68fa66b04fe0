"""Middleware that checks a request's API key or host before its body is parsed."""

import secrets
from dataclasses import dataclass
from ipaddress import ip_address

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from dspy_thoughts.http_api.errors import ApiError, error_response


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    key: str | None
    loopback_only: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = self._rejection(Request(scope)) if scope["type"] == "http" else None
        await (rejection or self.app)(scope, receive, send)

    def _rejection(self, request: Request) -> JSONResponse | None:
        if self.key:
            given = request.headers.get("authorization", "")
            if not secrets.compare_digest(given.encode(), f"Bearer {self.key}".encode()):
                return error_response(ApiError(401, "The key is missing or wrong."))
        elif self.loopback_only and not is_loopback(request.url.hostname or ""):
            # Prevents DNS rebinding, by which a web page could reach a server on this machine.
            return error_response(ApiError(403, "With no key, this server answers only to localhost."))
        return None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
