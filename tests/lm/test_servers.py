"""Thinking and continued replies, on servers that apply a chat template and on providers that do not."""

import math
from dataclasses import replace

import dspy
import pytest
from dspy.lm15 import Message

from dspy_thoughts import BestOfN, CompactAdapter, Direct, SelfConsistency, evaluate
from dspy_thoughts.lm.continuing import INSTRUCTION
from fakes.players import adds_up
from fakes.scripted import CutOff
from fakes.server import Fault, Server

SUM = "question -> answer: int"


def thinks(body):
    return body.get("chat_template_kwargs", {}).get("enable_thinking")


@pytest.mark.parametrize(
    ("settings", "generator", "evaluator"),
    [
        ({}, None, False),
        ({"thinking": False}, False, False),
        ({"thinking": True}, True, False),
        ({"judge_thinking": True}, None, True),
    ],
)
def test_thinking_reaches_the_chat_template_and_judging_has_none_unless_asked(settings, generator, evaluator):
    with Server(adds_up(0.9)) as server:
        options = {"adapter": "compact", "max_tokens": 50, "thinking_tokens": 200, **settings}
        BestOfN(SUM, lm=server.lm(), **options)(question="1 + 2 + 3")
    found = {("Judge" in body["messages"][0]["content"], thinks(body)) for body in server.requests}
    assert found == {(False, generator), (True, evaluator)}
    for body in server.requests:
        limits = [body.get(name) for name in ("max_tokens", "thinking_token_budget", "thinking_budget_tokens")]
        assert limits == ([250, 200, 200] if thinks(body) else [50, None, None])


def test_a_metrics_judge_does_not_think():
    def metric(example, pred):
        return dspy.Predict("question -> answer: int")(question="1 + 1").answer == 2

    with Server(lambda call: "2") as server:
        program = Direct(SUM, lm=server.lm(), adapter="compact", thinking=True)
        evaluate(program, [{"question": "1 + 2", "answer": 3}], metric)
    assert list(map(thinks, server.requests)) == [True, False]


def test_a_field_that_a_server_refuses_is_left_out_from_then_on():
    def before(body, headers):
        if "thinking_token_budget" in body:
            raise Fault(400, "thinking_token_budget is set but reasoning_config is not configured.")

    with Server(adds_up(0), before=before) as server:
        program = Direct(SUM, lm=server.lm(), adapter="compact", thinking=True)
        assert [program(question=f"1 + {n}").answer for n in (2, 3)] == [3, 4]
    assert list(map(thinks, server.requests)) == [True] * 3


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_thinking_left_in_the_text_stays_out_of_the_fields_and_is_counted(opening):
    with Server(lambda call: f"{opening}<answer>11</answer> no, wait </think> <answer>12</answer>") as server:
        for program in Direct(SUM, lm=server.lm()), SelfConsistency(SUM, lm=server.lm(), reasoning=False):
            pred = program(question="?")
            assert pred.answer == 12 and 0 < pred.search.thinking_tokens < pred.search.reply_tokens


@pytest.mark.parametrize(
    ("signature", "reply", "answer"),
    [
        ("question -> think, answer", "<think>Hm.</think>\n<answer>a</answer>", "a"),
        ("question -> answer", "[[ ## answer ## ]]\ns.split('</think>')", "s.split('</think>')"),
        ("question -> answer", "<think>Hm.</think>[[ ## answer ## ]]\nAfter </think> it", "After </think> it"),
    ],
)
def test_a_tag_that_is_part_of_the_reply_stays(signature, reply, answer):
    with Server(lambda call: reply) as server:
        program = Direct(signature, lm=server.lm(), adapter="chat" if "##" in reply else "xml")
        assert program(question="?").answer == answer


def test_a_server_with_no_chat_template_still_judges():
    def before(body, headers):
        if "chat_template_kwargs" in body:
            raise Fault(400, "chat_template is not supported for Mistral tokenizers.")

    with Server(adds_up(0.9), before=before) as server:
        assert BestOfN(SUM, lm=server.lm(), adapter="compact")(question="1 + 2 + 3").search.calls_by_role["evaluator"]
    assert server.requests[-1]["logprobs"]


def test_thinking_that_is_cut_off_gives_no_answer():
    with Server(lambda call: "<think>It may be 11") as server:
        assert Direct(SUM, lm=server.lm(), adapter="compact", thinking=True)(question="?").answer is None


def test_thinking_in_a_field_of_its_own_is_counted():
    def after(body, reply):
        reply["choices"][0]["message"]["reasoning_content"] = "Hm."
        reply["usage"] |= {"completion_tokens": 40, "completion_tokens_details": {"reasoning_tokens": 39}}

    with Server(adds_up(0), after=after) as server:
        assert Direct(SUM, lm=server.lm(), adapter="compact")(question="1 + 2").search.thinking_tokens == 39


def test_a_verdict_is_not_read_from_the_thinking():
    def after(body, reply):
        if body.get("logprobs"):
            words = [("No", 1), ("</think>", 1), ("\n", 1), ("Yes", 0.9), (", no", 1)]
            tokens = [{"token": word, "logprob": math.log(p), "top_logprobs": []} for word, p in words]
            reply["choices"][0] |= {"logprobs": {"content": tokens}}

    with Server(adds_up(0.9), after=after) as server:
        search = BestOfN(SUM, lm=server.lm(), adapter="compact")(question="1 + 2 + 3").search
    assert {round(thought.score, 6) for thought in search.graph.thoughts if thought.score is not None} == {0.9}


@pytest.mark.parametrize(
    ("whole", "options", "score"),
    [("</think>\nsure", {}, 1), ("</think>\nsure", {"max_tokens": 64}, None), (" at all.", {}, None)],
)
def test_a_judge_that_is_cut_off_while_it_thinks_gets_room_and_is_not_read_until_then(whole, options, score):
    def script(call):
        thinking = "Hm, this looks impossible, no doubt"
        if call.role != "evaluator":
            return f"Answer: {call.config.seed}"
        return CutOff(thinking) if server.requests[-1]["max_tokens"] <= 64 else thinking + whole

    with Server(script) as server:
        best = BestOfN(SUM, lm=server.lm(**options), adapter="compact", scoring="verdict", samples=2, concurrency=1)
        answers = best(question="?").search.graph.thoughts[1:]
    assert [None if answer.unjudged else answer.score for answer in answers] == [score] * 2


def test_thinking_is_switched_by_granites_key_too():
    with Server(adds_up(0)) as server:
        Direct(SUM, lm=server.lm(), adapter="compact", thinking=True)(question="1 + 2")
    assert server.requests[0]["chat_template_kwargs"]["thinking"]


def continued(lm):
    program = Direct("question -> answer", lm=lm, adapter="compact")
    program.generator.update_config(reply_start="One, two,")
    return program(question="Count.").answer


@pytest.mark.parametrize("reply", [" three.", "One, two, three."])
def test_a_server_goes_on_from_the_start_of_a_reply(reply):
    with Server(lambda call: reply) as server:
        assert continued(server.lm()) == "One, two, three."
    [body] = server.requests
    assert body["messages"][-1] == {"role": "assistant", "content": "One, two,"}
    assert (body["continue_final_message"], body["add_generation_prompt"], thinks(body)) == (True, False, False)


def test_an_adapters_own_last_turn_is_sent_as_it_is():
    class Prefilling(CompactAdapter):
        def format(self, signature, demos, inputs):
            prompt = super().format(signature, demos, inputs)
            return replace(prompt, messages=(*prompt.messages, Message.assistant("Sum:")))

    with Server(adds_up(0)) as server, dspy.context(adapter=Prefilling()):
        Direct(SUM, lm=server.lm())(question="1 + 2")
    [body] = server.requests
    assert body["messages"][-1]["content"] == "Sum:" and "continue_final_message" not in body


def test_where_that_cannot_be_done_the_start_is_shown_in_the_prompt():
    def before(body, headers):
        if "continue_final_message" in body:
            raise Fault(400, "Unrecognized request argument supplied: continue_final_message")

    def script(call):
        return " three." if call.text == f"Count.\n\n{INSTRUCTION}\n\nOne, two," else "?"

    with Server(script, before=before) as server:
        for lm in server.lm(), dspy.LM("openai/x", model_type="chat", api_base=server.url, api_key="none", cache=False):
            assert continued(lm) == "One, two, three."
    assert len(server.requests) == 3
