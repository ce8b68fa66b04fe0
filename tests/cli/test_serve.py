"""The official OpenAI client against the server, on a port of the test's own."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager

import openai
import pytest
import requests
import uvicorn
from dspy.lm15 import AuthError

import dspy_thoughts as dt
from dspy_thoughts.http_api.app import create_app
from dspy_thoughts.scoring.calibration import Calibration, vote_fingerprint
from players import adds_up
from scripted import build

SUM = "question -> answer: int"


@contextmanager
def serving(program, **options):
    options = {"host": "127.0.0.1", "key": None, "at_once": 16, "waiting": 256, "max_bytes": 10_000} | options
    server = uvicorn.Server(uvicorn.Config(create_app(program, "sums", **options), log_level="error"))
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join()


def ask(url, text, kind=openai.OpenAI, key="none", **options):
    client = kind(base_url=url, api_key=key, max_retries=0)
    return client.chat.completions.create(model="sums", messages=[{"role": "user", "content": text}], **options)


async def ask_all(url, count, each=lambda reply: None):
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:

        async def one(n):
            try:
                messages = [{"role": "user", "content": f"{n} + 1"}]
                return (
                    (await client.chat.completions.create(model="sums", messages=messages)).choices[0].message.content
                )
            except openai.RateLimitError as error:
                each(error)
                return error.status_code

        return await asyncio.gather(*map(one, range(count)))


@pytest.fixture(scope="module")
def url():
    with serving(build(dt.TreeOfThoughts, SUM, adds_up(0), budget=dt.Budget(calls=4), lead=6)) as found:
        yield found


def test_a_plain_and_a_streamed_reply_have_the_answer_usage_and_confidence(url):
    plain, chunks = ask(url, "1 + 2"), list(ask(url, "1 + 2", stream=True, stream_options={"include_usage": True}))
    assert plain.choices[0].message.content == "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == "3"
    assert plain.usage.total_tokens == chunks[-1].usage.total_tokens > plain.usage.completion_tokens > 0
    assert plain.confidence == chunks[-1].confidence == pytest.approx(5 / 6)
    assert [model.id for model in openai.OpenAI(base_url=url, api_key="none").models.list()] == ["sums"]


def test_a_request_can_lower_its_caps_and_cannot_raise_them(url):
    assert [ask(url, "1 + 2", extra_body={"budget": {"calls": n}}).search["calls"] for n in (1, 99)] == [1, 4]


def test_a_lower_max_tokens_keeps_the_calibration():
    tree = build(dt.TreeOfThoughts, SUM, adds_up(0))
    tree.tuning.confidence = Calibration(fingerprint=vote_fingerprint(tree, tree.lm), overall=(0, 0))
    with serving(tree) as url:
        reply = ask(url, "1 + 2", max_tokens=50)
    assert (reply.confidence, reply.search["calibrated"]) == (0.5, True)
    assert {call.config.max_tokens for call in tree.lm.engine.calls} == {50}
    assert not tree.replace(lead=3)(question="1 + 2").search.calibrated


def test_the_typed_route_checks_its_inputs(url):
    good, bad = (requests.post(f"{url}/search", json={"inputs": {name: "1 + 2"}}) for name in ("question", "query"))
    assert good.json()["outputs"] == {"answer": 3}
    assert bad.status_code == 400 and "query" in bad.json()["error"]["message"]


def test_a_large_body_and_a_foreign_host_name_are_refused(url):
    assert requests.post(f"{url}/search", json={"inputs": {"question": "1" * 20_000}}).status_code == 413
    assert requests.get(f"{url}/models", headers={"Host": "other.example"}).status_code == 403


def test_200_clients_at_once_each_get_their_own_answer(url):
    assert asyncio.run(ask_all(url, 200)) == [str(n + 1) for n in range(200)]


def test_past_the_queues_limit_a_client_gets_a_429():
    go, refused = threading.Event(), []

    def note(error):
        refused.append(error)
        if len(refused) == 5:
            go.set()

    with serving(build(dt.Direct, SUM, lambda call: go.wait(30) and "7"), at_once=2, waiting=3) as url:
        assert sorted(map(str, asyncio.run(ask_all(url, 10, note)))) == ["429"] * 5 + ["7"] * 5


def test_a_key_is_checked_and_a_failing_model_is_a_502():
    def refuse(call):
        raise AuthError("bad key")

    with serving(build(dt.Direct, SUM, refuse), key="right") as url:
        with pytest.raises(openai.AuthenticationError):
            ask(url, "1", key="wrong")
        with pytest.raises(openai.InternalServerError, match="502"):
            ask(url, "1", key="right")


@pytest.mark.parametrize("stream", [False, True])
def test_the_search_is_cancelled_when_its_client_leaves(stream):
    program = build(dt.SelfConsistency, SUM, adds_up(0), delay=0.1, samples=400, concurrency=1)
    body = {"messages": [{"role": "user", "content": "1 + 2"}], "stream": stream}
    with serving(program, at_once=1, waiting=0) as url:
        with pytest.raises(requests.RequestException, match="timed out"):
            requests.post(f"{url}/chat/completions", json=body, timeout=1)
        while requests.post(f"{url}/chat/completions", json=body | {"budget": {"calls": 1}}).status_code == 429:
            time.sleep(0.05)
    assert len(program.lm.engine.calls) < 200
