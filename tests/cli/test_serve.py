"""The official OpenAI client against the server, on a port of the test's own."""

import asyncio
import json
import socket
import threading
import time
from contextlib import contextmanager

import dspy
import openai
import pytest
import requests
import uvicorn
from dspy.lm15 import AuthError, ContextLengthError
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

import dspy_thoughts as dt
from dspy_thoughts.http_api.app import create_app
from dspy_thoughts.scoring.calibration import Calibration, vote_fingerprint
from dspy_thoughts.tasks import Game24
from fakes.players import adds_up, plays_24
from fakes.scripted import CutOff, build
from fakes.server import Fault, Server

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


def client_of(url):
    return openai.OpenAI(base_url=url, api_key="none")


def test_the_responses_api_answers_the_sdk_plain_and_streamed(url):
    with client_of(url).responses.stream(model="sums", input="1 + 2") as stream:
        streamed = stream.get_final_response()
    plain = client_of(url).responses.create(model="sums", input=[{"role": "user", "content": "1 + 2"}])
    assert plain.output_text == streamed.output_text == "3" and plain.usage.total_tokens and plain.status == "completed"


def test_dspys_and_langchains_clients_get_the_answer(url):
    from langchain_openai import ChatOpenAI

    [reply] = dspy.LM("openai/sums", api_base=url, api_key="none", cache=False)("1 + 2")
    assert (reply["text"] if isinstance(reply, dict) else reply) == "3"
    for uses_responses in False, True:
        chat = ChatOpenAI(model="sums", base_url=url, api_key="none", use_responses_api=uses_responses)
        assert chat.invoke("1 + 2").text == "".join(chunk.text for chunk in chat.stream("1 + 2")) == "3"


def test_a_response_format_and_a_stop_are_honoured_or_refused_before_any_call():
    class Sum(BaseModel):
        answer: int

    class Other(BaseModel):
        total: int

    with serving(program := build(dt.Direct, SUM, lambda call: "123")) as url:
        messages, chat = [{"role": "user", "content": "?"}], client_of(url).chat.completions
        with pytest.raises(openai.BadRequestError, match="cannot give 'total'"):
            chat.parse(model="sums", messages=messages, response_format=Other)
        with pytest.raises(openai.BadRequestError, match="no known price"):
            ask(url, "?", extra_body={"budget": {"dollars": 1}})
        assert not program.lm.engine.calls
        assert chat.parse(model="sums", messages=messages, response_format=Sum).choices[0].message.parsed.answer == 123
        assert client_of(url).responses.parse(model="sums", input="?", text_format=Sum).output_parsed.answer == 123
        assert ask(url, "?", stop="3").choices[0].message.content == "12"


def test_the_finish_reason_and_the_error_say_what_happened(url):
    def script(call):
        if call.text == "long":
            raise ContextLengthError("too long")
        return CutOff("1")

    assert ask(url, "1 + 2", stream_options={"include_usage": None}).choices[0].finish_reason == "stop"
    assert client_of(url).models.retrieve("sums").id == "sums"
    with serving(build(dt.Direct, SUM, script)) as own:
        assert ask(own, "short", max_tokens=16).choices[0].finish_reason == "length"
        with pytest.raises(openai.BadRequestError) as refusal:
            ask(own, "long")
    assert refusal.value.code == "context_length_exceeded"


def test_a_filtered_prompt_says_so_and_a_bad_upstream_key_is_not_retried():
    def before(body, headers):
        raise Fault(401, "Bad key") if "key" in str(body["messages"][-1]) else Fault(400, "Blocked", "content_filter")

    with Server(adds_up(0), before=before) as model, serving(dt.Direct(SUM, lm=model.lm())) as url:
        assert ask(url, "rude").choices[0].finish_reason == "content_filter"
        with pytest.raises(openai.InternalServerError):
            client_of(url).chat.completions.create(model="sums", messages=[{"role": "user", "content": "key"}])
        assert len(model.requests) == 2


def test_turns_fill_a_history_and_a_system_turn_is_no_part_of_a_puzzle():
    class Chat(dspy.Signature):
        history: dspy.History = dspy.InputField()
        question: str = dspy.InputField()
        answer: str = dspy.OutputField()

    def chat(url, *turns):
        messages = [{"role": role, "content": text} for role, text in turns]
        return client_of(url).chat.completions.create(model="sums", messages=messages).choices[0].message.content

    with serving(build(dt.Direct, Chat, lambda call: str("Ann" in call.text + str(call.demos)))) as url:
        assert chat(url, ("user", "Who?"), ("assistant", "Ann"), ("user", "Who was it?")) == "True"
    with serving(build(dt.TreeOfThoughts, Game24(), plays_24())) as url:
        assert chat(url, ("system", "Be helpful."), ("user", "4 6")) == "4 * 6"
        with pytest.raises(openai.BadRequestError, match="two to six whole numbers"):
            chat(url, ("user", "Hello"))


def streamed_events(url, text):
    lines = requests.post(f"{url}/responses", json={"input": text, "stream": True}).text.splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    return [TypeAdapter(ResponseStreamEvent).validate_python(event) for event in events]


def test_responses_and_their_events_are_valid_by_openais_types():
    def script(call):
        if call.text == "fail":
            raise AuthError("bad key")
        return "3"

    with serving(build(dt.Direct, SUM, script)) as url:
        assert Response.model_validate(requests.post(f"{url}/responses", json={"input": "?"}).json()).output_text == "3"
        assert streamed_events(url, "?")[-1].type == "response.completed"
        error = streamed_events(url, "fail")[-1]
        assert (error.type, error.sequence_number) == ("error", 1) and "The model failed" in error.message
        with pytest.raises(openai.APIError, match="The model failed"):
            list(client_of(url).responses.create(model="sums", input="fail", stream=True))


def test_a_partial_answer_is_incomplete_on_every_route():
    def script(call):
        return "?" if "lost" in call.text else "10"

    inputs = {"invoices": ["a", "lost"]}
    with serving(build(dt.GraphOfThoughts, "invoices: list[str] -> total: int", script, split="invoices")) as url:
        text = json.dumps(inputs["invoices"])
        response = Response.model_validate(requests.post(f"{url}/responses", json={"input": text}).json())
        assert (response.status, response.output_text) == ("incomplete", "10")
        assert ask(url, text).choices[0].finish_reason == "length"
        search = requests.post(f"{url}/search", json={"inputs": inputs}).json()["search"]
    assert search["status"] == response.search["status"] == "partial" and "1 of its parts" in search["status_reason"]


@pytest.mark.parametrize(
    ("signature", "settings", "text"),
    [
        ("question, context -> answer", {}, '{"question": "Who?", "context": "Ann."}'),
        ("document -> answer", {"split": "document", "chunk_size": 200}, "Ann was here. " * 50),
    ],
    ids=["several inputs", "split"],
)
def test_instructions_reach_each_generator_call_of_that_request_alone(signature, settings, text):
    program = build(dt.GraphOfThoughts, signature, lambda call: "Answer: Ann", **settings)
    calls = program.lm.engine.calls
    with serving(program) as url:
        client_of(url).responses.create(model="sums", input=text, instructions="Answer in French.")
        told = ["in French" in call.system for call in calls if call.role == "generator"]
        calls.clear()
        client_of(url).responses.create(model="sums", input=text)
    assert len(told) > 1 and all(told) and not any("in French" in call.system for call in calls)


@pytest.mark.parametrize("name", ["gpt-5", "o3"])
def test_a_requests_max_tokens_is_the_limit_on_a_model_that_reasons(name):
    with Server(adds_up(0)) as model:
        lm = dspy.LM(f"openai/{name}", api_base=model.url, api_key="none", model_type="chat", cache=False)
        with serving(dt.Direct(SUM, lm=lm, adapter="compact")) as url:
            for limit in 50, 2000:
                assert ask(url, "1 + 2", max_tokens=limit).choices[0].message.content
    assert [request["max_completion_tokens"] for request in model.requests] == [50, 2000]
