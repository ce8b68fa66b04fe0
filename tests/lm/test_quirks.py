"""Hosted providers, as mocks. Each reply has the shape that the source named beside it gives."""

import time

import dspy
import pytest
from dspy.utils.exceptions import LMAuthError, LMInvalidRequestError

from dspy_thoughts import BestOfN, Budget, Direct, SelfConsistency, TreeOfThoughts
from fakes.players import adds_up
from fakes.server import Fault, Server

SUM, ANSWER = "question -> answer: int", "<answer>3</answer>"
CLAUDE = "anthropic/claude-haiku-4-5"


def claude(text=ANSWER, tokens=5):
    """Anthropic's Messages API reference."""
    usage = {
        "input_tokens": 50,
        "cache_read_input_tokens": 0,
        "cache_creation_input_tokens": 0,
        "output_tokens": tokens,
    }
    content = [{"type": "text", "text": text}]
    return Fault(
        200, body={"id": "m", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
    )


def claude_error(status, kind, message, **headers):
    """Anthropic's "Errors" page."""
    return Fault(status, body={"type": "error", "error": {"type": kind, "message": message}}, **headers)


def gemini(finish="STOP"):
    """`GenerateContentResponse`, in the Gemini API reference."""
    candidate = {"content": {"role": "model", "parts": [{"text": ANSWER}]}, "finishReason": finish}
    return Fault(200, body={"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9, "totalTokenCount": 9}})


def gemini_quota(delay):
    """`google.rpc.Status`, with the `RetryInfo` of `google/rpc/error_details.proto`."""
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    message = "Quota exceeded for metric: generate_content_input_token_count, limit: 250000"
    return Fault(
        429, body={"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}}
    )


def sglang(message):
    """`ErrorResponse`, in SGLang's `openai/protocol.py`."""
    return Fault(
        400, body={"object": "error", "message": message, "type": "BadRequestError", "param": None, "code": 400}
    )


def upstream(raw):
    """OpenRouter's "Errors and Debugging" page."""
    return Fault(400, body={"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}})


def replying(*replies):
    """A server that gives these in turn, and then the last again."""

    def before(body, headers):
        server.times.append(time.monotonic())
        if reply := replies[min(len(server.times), len(replies)) - 1]:
            raise reply

    server = Server(lambda call: ANSWER, before=before)
    server.times = []
    return server


def lm_on(server, model, **options):
    return dspy.LM(model, api_base=server.url, api_key="none", cache=False, **options)


@pytest.mark.parametrize(
    ("model", "refusal", "answer"),
    [
        (
            CLAUDE,
            claude_error(429, "rate_limit_error", "Over the limit on input tokens per minute.", Retry_After=0.4),
            claude(),
        ),
        ("gemini/gemini-2.5-flash", gemini_quota("0.4s"), gemini()),
    ],
)
def test_a_limit_on_tokens_a_minute_is_waited_out_for_as_long_as_it_asks(model, refusal, answer):
    with replying(refusal, answer) as server:
        pred = Direct(SUM, lm=lm_on(server, model))(question="1 + 2")
    assert (pred.answer, pred.search.bad_replies) == (3, {}) and server.times[1] - server.times[0] >= 0.4


@pytest.mark.parametrize(
    ("model", "bad", "good", "kind"),
    [
        ("gemini/gemini-2.5-flash", gemini("SAFETY"), gemini(), "refused"),
        ("gemini/gemini-2.5-flash", gemini("RECITATION"), gemini(), "refused"),
        ("gemini/gemini-2.5-flash", Fault(200, body={"promptFeedback": {"blockReason": "OTHER"}}), gemini(), "refused"),
        # OpenRouter's "Errors and Debugging" page
        ("openrouter/a/b", Fault(403, body={"error": {"code": 403, "message": "Input was flagged"}}), None, "refused"),
        (CLAUDE, claude_error(400, "invalid_request_error", "prompt is too long: 9 > 8"), claude(), "too_long"),
        ("hosted_vllm/x", sglang("The input is longer than the model's context length"), None, "too_long"),
        ("openrouter/a/b", upstream('{"error": {"message": "prompt is too long: 9 > 8"}}'), None, "too_long"),
        (
            CLAUDE,
            claude_error(400, "invalid_request_error", "Output blocked by content filtering policy"),
            claude(),
            "refused",
        ),
        ("hosted_vllm/x", Fault(500, "Failed to parse input at pos 12: <tool"), None, "unparseable"),
        ("hosted_vllm/x", Fault(500, "The output does not match the expected format"), None, "unparseable"),
    ],
)
def test_one_blocked_or_overlong_prompt_costs_one_thought(model, bad, good, kind):
    with replying(bad, good) as server:
        pred = SelfConsistency(SUM, lm=lm_on(server, model), samples=2, reasoning=False)(question="1 + 2")
    assert (pred.answer, pred.search.bad_replies) == (3, {kind: 1})


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (sglang("No such adapter"), LMInvalidRequestError, "No such adapter"),
        (Fault(403, "No access"), LMAuthError, "No"),
    ],
)
def test_any_other_error_ends_the_run_with_its_message(fault, error, message):
    with replying(fault) as server, pytest.raises(error, match=message):
        Direct(SUM, lm=lm_on(server, "hosted_vllm/x"))(question="1 + 2")


def test_an_error_that_openrouter_passes_on_gives_its_cause():
    with replying(upstream("No such tool")) as server, pytest.raises(LMInvalidRequestError, match="No such tool"):
        Direct(SUM, lm=lm_on(server, "openrouter/a/b"))(question="1 + 2")


@pytest.mark.parametrize(("model", "finish"), [("openrouter/a/b", "error"), ("hosted_vllm/x", "abort")])
def test_a_failure_within_a_200_is_sent_again(model, finish):
    choice = {"index": 0, "message": {"role": "assistant", "content": "<answer>4</answer>"}, "finish_reason": finish}
    with replying(Fault(200, body={"choices": [choice]}), None) as server:
        pred = Direct(SUM, lm=lm_on(server, model))(question="1 + 2")
    assert (pred.answer, pred.search.retries) == (3, 1)


def test_a_403_on_logprobs_leads_to_verdicts():
    def before(body, headers):
        if body.get("logprobs"):  # `ErrorObject`, in OpenAI's Python SDK
            raise Fault(403, "You are not allowed to request logprobs from this model", "invalid_request_error")

    with Server(adds_up(0.3), before=before) as server:
        search = TreeOfThoughts(SUM, lm=server.lm(), adapter="compact", beam_width=1)(question="1 + 2 + 3").search
    assert search.answered and any(thought.score in (0, 0.5, 1) for thought in search.graph.thoughts)


def test_a_temperature_is_given_up_only_if_it_was_the_cause_and_only_that_one():
    def before(body, headers):
        if "broken" in str(body["messages"]) or body.get("temperature", 0) > 1:
            raise Fault(400, "Check temperature, top_p and messages")

    def temperatures(question, temperature):
        server.requests.clear()
        program.replace(temperature=temperature)(question=question)
        return {body.get("temperature") for body in server.requests if question in str(body["messages"])}

    with Server(adds_up(), before=before) as server:
        program = SelfConsistency(SUM, lm=server.lm(), adapter="compact", samples=2)
        with pytest.raises(LMInvalidRequestError):
            temperatures("broken", 0.8)
        assert [temperatures("1 + 2", own) for own in (1.5, 1.5, 0.8)] == [{None, 1.5}, {None}, {None, 0.8}]


@pytest.mark.parametrize(
    "options", [{"thinking": {"type": "enabled", "budget_tokens": 4000}}, {"reasoning_effort": "low"}]
)
def test_claudes_thinking_is_held_to_the_cap(options):
    def before(body, headers):
        # The rules in Anthropic's "Extended thinking reference"
        if body["max_tokens"] <= body["thinking"]["budget_tokens"] or "temperature" in body:
            raise claude_error(400, "invalid_request_error", "Not with thinking")
        raise claude(tokens=body["max_tokens"])

    with Server(None, before=before) as server:
        lm = lm_on(server, CLAUDE, **options)
        pred = SelfConsistency(SUM, lm=lm, samples=9, reasoning=False, budget=Budget(tokens=10_000))(question="1 + 2")
    assert (pred.answer, pred.search.stop_reason) == (3, "max_tokens")
    assert sum(50 + request["max_tokens"] for request in server.requests) == pred.search.tokens <= 10_000


def test_instructions_and_demos_are_marked_for_anthropics_prompt_cache():
    with replying(claude()) as server:
        program = Direct(SUM, lm=lm_on(server, CLAUDE))
        program.generator.demos = [{"question": "1 + 1", "answer": 2}]
        program(question="1 + 2")
    [request] = server.requests
    assert "cache_control" in request["system"][0]
    assert ["cache_control" in turn["content"][-1] for turn in request["messages"]] == [False, True, False]


def test_a_reasoning_model_gets_as_much_room_as_its_context_has_though_only_one_sample_was_cut():
    def limit(body):
        return body.get("max_tokens") or body["max_completion_tokens"]

    def before(body, headers):
        if limit(body) > 6000:  # vLLM's `ErrorResponse`, for a limit that the context cannot hold
            raise Fault(400, "This model's maximum context length is 6144 tokens.", "BadRequestError")

    def after(body, reply):
        if limit(body) < 3000 and "n" in body:
            reply["choices"][-1] |= {
                "finish_reason": "length",
                "message": {"role": "assistant", "content": "<think>So"},
            }

    with Server(adds_up(0), before=before, after=after) as server:
        program = SelfConsistency(SUM, lm=server.lm(), adapter="compact")
        assert not program(question="1 + 2").search.bad_replies
        server.requests.clear()
        program(question="1 + 3")
    assert list(map(limit, server.requests)) == [4000, 4000]


def test_a_hosted_evaluator_is_greedy_and_short():
    with Server(adds_up(0.6)) as server:
        BestOfN(SUM, lm=server.lm(), adapter="compact")(question="1 + 2 + 3")
    judging = [request for request in server.requests if request.get("logprobs")]
    assert {(own["temperature"], own.get("max_tokens") or own["max_completion_tokens"]) for own in judging} == {(0, 64)}
