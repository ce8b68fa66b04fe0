"""The ways in which servers say, or do not say, that a prompt is too long."""

import re

import dspy
import pytest
from dspy.utils.exceptions import LMInvalidRequestError

from dspy_thoughts import Direct, GraphOfThoughts, TreeOfThoughts
from dspy_thoughts.modules.field_split import InputTooLong
from fakes.server import Fault, Server

SUM, ANSWER = "question -> answer: int", "<answer>3</answer>"
TOO_LARGE = "Request too large for a model on tokens per minute (TPM): Limit {}, Requested {}. Please reduce it."


def lm_on(server, model):
    return dspy.LM(model, api_base=server.url, api_key="none", cache=False)


def failing(fault):
    def before(body, headers):
        raise fault

    return Server(None, before=before)


@pytest.mark.parametrize(
    ("model", "status", "message"),
    [
        ("groq/a", 413, TOO_LARGE.format(6000, 6294)),
        ("openai/a", 429, TOO_LARGE.format(30000, 31538)),
        ("hosted_vllm/a", 413, "Entity"),
        ("xai/a", 400, "This model's maximum prompt length is 131072 but the request contains 136973 tokens."),
        ("moonshot/a", 400, "Invalid request: Your request exceeded model token limit: 262144"),
        ("hosted_vllm/a", 400, "Range of input length should be [1, 30720]"),
        ("hosted_vllm/a", 400, "Input is too long for requested model."),
        ("hosted_vllm/a", 422, "`inputs` must have less than 4096 tokens. Given: 5210"),
    ],
)
def test_an_overflow_is_known_and_is_not_sent_again(model, status, message):
    code = "rate_limit_exceeded" if "TPM" in message else None
    with failing(Fault(status, message, code)) as server, pytest.raises(InputTooLong):
        TreeOfThoughts(SUM, lm=lm_on(server, model), lead=1)(question="1 + 2")
    assert len(server.requests) == 1


@pytest.mark.parametrize("message", ["max_tokens: 9000 > 8192 output tokens", "Bad JSON at 1200", "Unknown token 'x'"])
def test_another_bad_request_is_no_overflow(message):
    with failing(Fault(400, message)) as server, pytest.raises(LMInvalidRequestError, match=message[:8]):
        Direct(SUM, lm=lm_on(server, "hosted_vllm/a"))(question="1 + 2")


def test_a_rate_limit_that_is_only_used_up_is_waited_out():
    def before(body, headers):
        if len(server.requests) == 1:
            raise Fault(429, "Rate limit reached on tokens per minute: Limit 6000, Used 5034, Requested 1443.")

    with Server(lambda call: ANSWER, before=before) as server:
        assert Direct(SUM, lm=lm_on(server, "groq/a"))(question="1 + 2").search.retries == 1


def test_the_room_to_reason_is_lowered_to_fit_a_rate_limit():
    def before(body, headers):
        if (requested := 200 + (body.get("max_tokens") or body["max_completion_tokens"])) > 8000:
            raise Fault(413, TOO_LARGE.format(8000, requested), "rate_limit_exceeded")

    with Server(lambda call: ANSWER, before=before) as server:
        program = Direct(SUM, lm=lm_on(server, "groq/openai/gpt-oss-20b"))
        assert [program(question=question).answer for question in ("1 + 2", "2 + 1")] == [3, 3]
    assert len(server.requests) == 3


def tokens_of(body):
    """A token is a digit, a mark or a word."""
    turns = [turn["content"] for turn in body["messages"]]
    texts = [turn if isinstance(turn, str) else "".join(part["text"] for part in turn) for turn in turns]
    return re.findall(r"\s*(?:[a-zA-Z]+|\S)", "\n".join(texts))


def cutting(context, kept):
    """A server that reads only the end of an overlong prompt, and lists the items that it has read."""

    def after(body, reply):
        tokens = tokens_of(body)
        tokens = tokens[-kept:] if len(tokens) > context else tokens
        items = "".join(f"<item>{item}</item>" for item in re.findall(r"Item (\d+):", "".join(tokens)))
        reply["choices"][0]["message"]["content"] = f"<numbers>{items}</numbers>"
        reply["usage"] = {"prompt_tokens": len(tokens), "completion_tokens": 1}

    return Server(lambda call: "-", after=after)


FIGURES = "\n".join(f"Item {n}: " + "1042.75, " * 30 for n in range(40))


@pytest.mark.parametrize(("context", "kept"), [(4096, 4096), (4096, 2050), (3000, 3000)])
def test_a_prompt_that_the_server_cuts_is_an_overflow(context, kept):
    with cutting(context, kept) as server:
        lm = lm_on(server, "ollama_chat/a")
        program = GraphOfThoughts("ledger -> numbers: list[int]", lm=lm, split="ledger", chunk_size=20_000)
        assert program(ledger=FIGURES).numbers == list(range(40))
        with pytest.raises(InputTooLong):
            Direct("ledger -> numbers: list[int]", lm=lm)(ledger=FIGURES)


def test_a_whole_prompt_of_a_round_size_is_no_overflow():
    with cutting(100_000, 100_000) as server:
        program = Direct("ledger -> numbers: list[int]", lm=lm_on(server, "ollama_chat/a"))
        program(ledger="Item 7: 1")
        padding = "1" * (2048 - len(tokens_of(server.requests.pop())))
        assert program(ledger=f"Item 7: 1{padding}").numbers == [7]
    assert [len(tokens_of(body)) for body in server.requests] == [2048, 2048 + 64]
