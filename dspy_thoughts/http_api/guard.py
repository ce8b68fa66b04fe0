"""What a request has to pass before its body is parsed: the host and the key."""

import secrets
from dataclasses import dataclass
from ipaddress import ip_address

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from dspy_thoughts.http_api.errors import Refusal, error_response


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    key: str | None
    loopback_only: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, request: Request) -> JSONResponse | None:
        if self.key:
            given = request.headers.get("authorization", "")
            if not secrets.compare_digest(given.encode(), f"Bearer {self.key}".encode()):
                return error_response(Refusal(401, "The key is missing or wrong."))
        elif self.loopback_only and not is_loopback(request.url.hostname or ""):
            # A web page could otherwise reach the server, by a name of its own that leads to this machine.
            return error_response(Refusal(403, "With no key, this server answers only to localhost."))
        return None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
