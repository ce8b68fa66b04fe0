"""The current models of OpenAI, Anthropic and Google in DSPy's list, on a mock of each provider's API."""

import json
import re
from datetime import date, timedelta
from pathlib import Path

import dspy
import pytest
from dspy.clients import model_metadata
from fastapi.testclient import TestClient

from dspy_thoughts import (
    AdaptiveGraphOfThoughts,
    BestOfN,
    Budget,
    ChainOfThought,
    Direct,
    GraphOfThoughts,
    IterativeRefinement,
    SelfConsistency,
    TreeOfThoughts,
)
from dspy_thoughts.http_api.app import create_app
from dspy_thoughts.lm.catalog import listed_facts
from fakes.server import Fault, Server

SUM = "question -> answer: int"
ROOT = Path(__file__).parents[2]
# The day that the installed list is judged from, so that the tests do not change with the calendar.
TODAY = date(2026, 12, 31)
FIELDS = {"answer": "3", "promising": "Yes", "verdict": "sure", "step": "Add them.", "steps": "<item>Add them.</item>"}
USAGE = {"prompt": 900, "read": 300, "written": 200, "reply": 70, "thinking": 50}


def current_models():
    """Return each text model that has not been shut down, without its dated snapshots."""
    return sorted(
        {
            f"{facts['litellm_provider']}/{name.removeprefix('gemini/')}"
            for name, facts in model_metadata._snapshot().items()
            if facts.get("litellm_provider") in ("openai", "anthropic", "gemini")
            and facts.get("mode") in ("chat", "responses")
            and facts.get("deprecation_date", "9") > TODAY.isoformat()
            and re.match(r"gpt-\d|o\d|claude-|gemini/gemini-\d", name)
            and not re.search(r"-20\d\d", name)
        }
    )


def wanted_fields(body):
    outputs = json.dumps(body).partition("Your output fields are:")[2]
    return re.findall(r"\d\. `(\w+)`", outputs)


def reply_to(body, usage=USAGE):
    """Reply in the request's dialect, as each provider's API reference has it."""
    text = "\n".join(f"<{name}>\n{FIELDS.get(name, 'Add them.')}\n</{name}>" for name in wanted_fields(body))
    prompt, read, written, reply, thinking = usage.values()
    if "contents" in body:
        parts = [{"text": "One and two.", "thought": True}, {"text": text}]
        counts = {"promptTokenCount": prompt, "cachedContentTokenCount": read, "thoughtsTokenCount": thinking}
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        return {"candidates": [candidate], "usageMetadata": counts | {"candidatesTokenCount": reply - thinking}}
    if "input" in body:
        thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "One and two."}]}
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        counts = {"input_tokens": prompt, "input_tokens_details": {"cached_tokens": read}, "output_tokens": reply}
        counts["output_tokens_details"] = {"reasoning_tokens": thinking}
        return {"id": "r", "status": "completed", "output": [thought, message], "usage": counts}
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written, "output_tokens": reply}
    content = [{"type": "thinking", "thinking": "One and two."}, {"type": "text", "text": text}]
    counts["input_tokens"] = prompt - read - written
    return {"id": "m", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": counts}


def refusal(body):
    details = {"type": "refusal", "category": "reasoning_extraction", "explanation": "It asks for internal reasoning."}
    return reply_to(body) | {"content": [], "stop_reason": "refusal", "stop_details": details}


@pytest.fixture(scope="module")
def _server():
    with Server(None) as server:
        yield server


@pytest.fixture
def mock(_server):
    def before(body, headers):
        raise Fault(200, body=_server.reply(body))

    _server.before, _server.reply, _server.requests = before, reply_to, []
    return _server


def lm_on(server, model, **options):
    return dspy.LM(model, api_base=server.url, api_key="none", cache=False, **options)


def reasoning_of(body):
    """Return whether a request asks for written reasoning, and its options for the native kind."""
    options = body | body.get("generationConfig", {})
    native = {name: options.get(name) for name in ("reasoning", "thinking", "output_config", "thinkingConfig")}
    return wanted_fields(body) != ["answer"], native


def refused_parameters(model, body):
    """Apply DSPy's list, and the rules on sampling in OpenAI's reasoning guide and Anthropic's on thinking."""
    facts, options = listed_facts(model), body | body.get("generationConfig", {})
    effort = options.get("reasoning", {}).get("effort") or facts.get("default_reasoning_effort")
    openai_reasons = model.startswith("openai/") and facts.get("supports_reasoning") and effort != "none"
    refused = set()
    if openai_reasons or "thinking" in options or facts.get("supports_sampling_params") is False:
        refused |= {"temperature", "top_p"}
    if openai_reasons or facts.get("supports_logprobs") is False:
        refused |= {"top_logprobs", "responseLogprobs"}
    if not facts.get("supports_reasoning") or facts.get(f"supports_{effort}_reasoning_effort") is False:
        refused.add("reasoning")
    limits = {"max_tokens", "max_output_tokens", "maxOutputTokens"}
    refused |= {name for name in limits if options.get(name, 0) > facts.get("max_output_tokens", 16_000)}
    return refused & options.keys()


@pytest.mark.parametrize("model", current_models())
def test_the_default_tree_reasons_and_is_priced_as_dspys_chain_of_thought(mock, model):
    lm = lm_on(mock, model)
    with dspy.context(lm=lm):
        dspy.ChainOfThought(SUM)(question="1 + 2")
    dspys_cost = lm.history[-1]["cost"]
    pred = TreeOfThoughts(SUM, lm=lm)(question="1 + 2")
    dspys, first, *_ = mock.requests
    if listed_facts(model).get("supports_low_reasoning_effort") is False:  # DSPy's default, which this model refuses
        dspys["reasoning"]["effort"] = "medium"
    assert reasoning_of(first) == reasoning_of(dspys)
    assert (pred.answer, pred.search.bad_replies, type(pred.reasoning)) == (3, {}, str) and pred.reasoning
    assert pred.search.cost == pytest.approx(pred.search.calls * dspys_cost) and dspys_cost > 0

    BestOfN(SUM, lm=lm, samples=2)(question="1 + 2")
    assert not [refused for body in mock.requests[1:] if (refused := refused_parameters(model, body))]


METHODS = [TreeOfThoughts, GraphOfThoughts, AdaptiveGraphOfThoughts, SelfConsistency, IterativeRefinement, BestOfN]


@pytest.mark.parametrize("options", [{}, {"reasoning_effort": None}])
@pytest.mark.parametrize(
    "method", [*METHODS, ChainOfThought, lambda *task, lm: TreeOfThoughts(*task, lm=lm, max_depth=1, strategy="beam")]
)
def test_no_method_asks_claude_to_write_out_its_reasoning(mock, method, options):
    mock.reply = lambda body: refusal(body) if "reasoning" in wanted_fields(body) else reply_to(body)
    pred = method(SUM, lm=lm_on(mock, "anthropic/claude-sonnet-5-5", **options))(question="1 + 2")
    assert (pred.answer, pred.search.bad_replies) == (3, {})


def test_a_users_own_reasoning_field_is_sent_as_it_was_declared(mock):
    TreeOfThoughts("question -> reasoning, answer: int", lm=lm_on(mock, "openai/gpt-6-luna"))(question="1 + 2")
    assert wanted_fields(mock.requests[0]) == ["reasoning", "answer"]


@pytest.mark.parametrize("concurrency", [1, 32])
def test_a_refusal_is_reported_with_its_reason_and_is_not_asked_again(mock, concurrency):
    mock.reply = refusal
    lm = lm_on(mock, "anthropic/claude-sonnet-5-5")
    search = TreeOfThoughts(SUM, lm=lm, lead=2, samples=8, concurrency=concurrency)(question="1 + 2").search
    assert len(mock.requests) == search.calls == 2 and search.bad_replies.keys() == {"refused"}
    assert "reasoning_extraction: It asks for internal reasoning" in search.conclusion


@pytest.mark.parametrize("model", ["openai/gpt-5.4-mini", "openai/o3", "openai/gpt-6-luna"])
def test_max_tokens_is_the_limit_on_a_reasoning_model(mock, model):
    mock.reply = lambda body: (
        reply_to(body) | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    )
    lm = lm_on(mock, model)
    Direct(SUM, lm=lm, max_tokens=300)(question="1 + 2")
    app = create_app(Direct(SUM, lm=lm), "sums", host="127.0.0.1", key=None, at_once=1, waiting=1, max_bytes=10_000)
    with TestClient(app, base_url="http://localhost") as client:
        for options in ({"max_tokens": 200}, {"max_completion_tokens": 3000}, {}):
            body = {"model": "any", "messages": [{"role": "user", "content": "1 + 2"}], **options}
            assert client.post("/v1/chat/completions", json=body).status_code == 200
    assert [body["max_output_tokens"] for body in mock.requests] == [300, 200, 3000, 16_000]


def test_the_room_to_reason_is_lowered_to_fit_a_small_cap(mock):
    program = TreeOfThoughts(SUM, lm=lm_on(mock, "anthropic/claude-opus-5-5"), budget=Budget(dollars=0.25))
    assert program(question="1 + 2").answer == 3
    assert {body["max_tokens"] for body in mock.requests} == {4000}


@pytest.mark.parametrize("written", [0, 120_000])
def test_a_cap_in_dollars_holds_at_a_higher_tier_and_cost_is_the_bill(mock, written):
    usage = {"prompt": 120_000, "read": 0, "written": written, "reply": 10, "thinking": 0}
    mock.reply = lambda body: reply_to(body, usage) | {"model": "claude-haiku-5-5-29990101"}
    lm = lm_on(mock, "anthropic/claude-haiku-5-5")
    search = SelfConsistency(SUM, lm=lm, samples=16, budget=Budget(dollars=0.25))(question="7" * 120_000).search
    each = 120_000 * (0.625 if written else 0.5) / 1e6 + 10 * 2.5 / 1e6  # Anthropic's prices above 100,000 tokens
    assert search.stop_reason == "max_dollars" and 0 < search.cost <= 0.25
    assert search.cost == pytest.approx(len(mock.requests) * each)


@pytest.mark.parametrize("adapter", ["xml", "chat", "json", "compact"])
@pytest.mark.parametrize(
    ("model", "turns", "mark"),
    [
        ("anthropic/claude-haiku-5-5", "messages", "cache_control"),
        ("openai/gpt-6-luna", "input", "prompt_cache_breakpoint"),
    ],
)
def test_a_long_input_that_a_beams_steps_share_is_marked_for_the_prompt_cache(mock, adapter, model, turns, mark):
    document, lm = "The lease runs for a year. " * 3200, lm_on(mock, model)
    TreeOfThoughts(SUM, lm=lm, strategy="beam", max_depth=2, adapter=adapter)(question=document)
    for body in mock.requests:
        [marked] = [part["text"] for turn in body[turns] for part in turn["content"] if mark in part]
        assert document.strip() in marked and "Add them" not in marked
    assert len(mock.requests) > 1

    Direct(SUM, lm=lm, adapter=adapter)(question=document)
    assert mark not in json.dumps(mock.requests[-1][turns])


def test_the_manuals_models_are_current_and_known_to_reason():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    models = set(re.findall(r"\b(?:openai/(?:gpt|o\d)|anthropic/claude|gemini/gemini)[\w.-]*\w", pages))
    in_a_quarter = (max(date.today(), TODAY) + timedelta(days=90)).isoformat()
    assert "openai/gpt-6-luna" in models
    assert not [model for model in models if listed_facts(model).get("deprecation_date", "9") < in_a_quarter]
    assert not [model for model in models if not listed_facts(model).get("supports_reasoning")]
