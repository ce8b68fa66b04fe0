"""A chat-completions server on loopback for a SCRIPTED model, with a fixed delay and faults on demand."""

import itertools
import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dspy
from dspy.lm15 import Config, Message, Request

from fakes.scripted import Engine

_names = itertools.count()


class Fault(Exception):
    """A reply in OpenAI's form of an error, or with a `body` of its own. With status 0 the connection is dropped."""

    def __init__(self, status, message="", code=None, body=None, **headers):
        self.status, self.body = status, body or {"error": {"message": message, "type": code, "code": code}}
        self.headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}


class Hang(Exception):
    """No reply, for as long as the client keeps the connection."""


class RateLimit:
    """A token bucket, to serve as `before`. It keeps the time of each request, and whether that was admitted."""

    def __init__(self, rate, burst, **headers):
        self.rate, self.burst, self.headers, self.log = rate, burst, headers, []
        self._tokens, self._at, self._lock = burst, time.monotonic(), threading.Lock()

    def __call__(self, body, headers):
        with self._lock:
            now = time.monotonic()
            self._tokens, self._at = min(self.burst, self._tokens + (now - self._at) * self.rate), now
            self._tokens -= (admitted := self._tokens >= 1)
            self.log.append((now, admitted))
        if not admitted:
            raise Fault(429, "Too many requests", "rate_limit_exceeded", **self.headers)


class Server(ThreadingHTTPServer):
    """`before(body, headers)` may raise a `Fault`, `Hang` or wait, and `after(body, reply)` may alter a reply."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, script, *, delay=0.0, before=None, after=None, logprobs=True, most_choices=128):
        super().__init__(("127.0.0.1", 0), Handler)
        self.engine, self.delay, self.before = Engine(script, logprobs, 0), delay, before
        self.most_choices, self.after = most_choices, after
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.prompt_tokens, self.reply_tokens = [], 0, 0
        self.lock, self.hanging = threading.Lock(), set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def lm(self, **options):
        """With a name of its own, since a later server may get the same port."""
        name = f"hosted_vllm/scripted-{next(_names)}"
        return dspy.LM(name, **{"api_base": self.url, "cache": False, "seed": 0, **options})

    def complete(self, body):
        turns = [(turn["role"], _text(turn["content"])) for turn in body["messages"]]
        system = "".join(text for role, text in turns if role in ("system", "developer"))
        messages = tuple(getattr(Message, role)(text) for role, text in turns if role in ("user", "assistant"))
        replies = []
        for index in range(min(body.get("n") or 1, self.most_choices)):
            logprobs = (body.get("top_logprobs") or 0) if body.get("logprobs") else None
            config = Config(
                seed=(body.get("seed") or 0) + index, temperature=body.get("temperature"), logprobs=logprobs
            )
            replies.append(self.engine.complete(Request(body["model"], messages, system=system or " ", config=config)))
        prompt, reply = replies[0].usage.input_tokens, sum(reply.usage.output_tokens for reply in replies)
        with self.lock:
            self.prompt_tokens += prompt
            self.reply_tokens += reply
        return {
            "id": "scripted",
            "object": "chat.completion",
            "model": body["model"],
            "choices": [_choice(index, reply) for index, reply in enumerate(replies)],
            "usage": {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply},
        }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, due = self.server, time.monotonic() + self.server.delay
        size = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(size)) < size:  # The client was killed.
            return None
        body = json.loads(content)
        server.requests.append(body)
        try:
            if server.before:
                server.before(body, self.headers)
            status, reply, headers = 200, server.complete(body), {}
            if server.after:
                server.after(body, reply)
        except Hang:
            server.hanging.add(self)
            try:
                self.close_connection = True
                return self.rfile.read(1)
            finally:
                server.hanging.remove(self)
        except Fault as fault:
            if not fault.status:
                self.close_connection = True
                return self.connection.shutdown(socket.SHUT_RDWR)
            status, reply, headers = fault.status, fault.body, fault.headers
        content = json.dumps(reply).encode()
        time.sleep(max(0, due - time.monotonic()))
        with suppress(OSError):  # The client may have given up.
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)
        return None

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _choice(index, reply):
    tokens = [
        {
            "token": t.token,
            "logprob": t.logprob,
            "top_logprobs": [{"token": r.token, "logprob": r.logprob} for r in t.top],
        }
        for t in reply.logprobs or ()
    ]
    return {
        "index": index,
        "message": {"role": "assistant", "content": reply.message.parts[0].text},
        "finish_reason": reply.finish_reason,
        "logprobs": {"content": tokens} if tokens else None,
    }
