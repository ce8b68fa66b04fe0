"""Chat templates that differ from the usual: in their roles, the end of a turn, or how they ask for thinking."""

import dspy
import pytest
import torch
from dspy.lm15 import Config, Message, Request, UnsupportedFeatureError

from dspy_thoughts import CompactAdapter, local_lm
from dspy_thoughts.lm.embedded.sequence import Sequence
from dspy_thoughts.lm.embedded.template import ChatTemplate

TURNS = "{% for turn in messages %}CHECK[{{ turn.role }}]{{ turn.content }}<eot>\n{% endfor %}[assistant]"
PLAIN = TURNS.replace("CHECK", "")
NO_SYSTEM = TURNS.replace("CHECK", "{{ raise_exception('No system role') if turn.role == 'system' else '' }}")
DROPS_SYSTEM = PLAIN.replace("in messages", "in messages if turn.role != 'system'")
ALTERNATES = TURNS.replace(
    "CHECK", "{{ raise_exception('Alternate') if not loop.first and loop.previtem.role == turn.role else '' }}"
)
# As Granite 3.3's, it asks for thinking only in the system turn that it writes when it is given none.
ASKS = "[system]Use <think></think>, then <response></response>.<eot>"
GRANITE = "{% if thinking and messages[0].role != 'system' %}" + ASKS + "{% endif %}" + PLAIN


def request(*questions, model="tiny", **config):
    return Request(model, tuple(map(Message.user, questions)), "Be brief.", config=Config(**config))


def rendered(tokenizer, asked):
    return tokenizer.decode(ChatTemplate(tokenizer).render(asked).tokens).replace("<eot>\n", "<eot>")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (PLAIN, "[system]Be brief.<eot>[user]A<eot>[user]B<eot>"),
        (ALTERNATES, "[system]Be brief.<eot>[user]A\n\nB<eot>"),
        (NO_SYSTEM, "[user]Be brief.\n\nA\n\nB<eot>"),
        (DROPS_SYSTEM, "[user]Be brief.\n\nA\n\nB<eot>"),
    ],
    ids=["plain", "alternates", "no system", "drops system"],
)
def test_turns_take_a_form_that_the_template_accepts(make_tokenizer, template, expected):
    assert rendered(make_tokenizer(template, ["<eot>"]), request("A", "B")) == expected + "[assistant]"


def test_a_templates_own_error_is_passed_on(make_tokenizer):
    with pytest.raises(ValueError, match="fails on a plain question: Never"):
        ChatTemplate(make_tokenizer("{{ raise_exception('Never') }}"))
    picky = make_tokenizer("{{ raise_exception('Not that') if messages[-1].content == 'That' else '' }}" + PLAIN)
    with pytest.raises(UnsupportedFeatureError, match="rejects these turns: Not that"):
        rendered(picky, request("That"))


@pytest.mark.parametrize(
    ("template", "end", "settings", "rating"),
    [
        (NO_SYSTEM, "<eot>", {}, "1"),
        (PLAIN, "<other>", {"eos_token_id": [256, 258]}, "1"),
        (PLAIN, "<end>", {}, "1"),
        (PLAIN, "<other>", {}, "10"),
    ],
    ids=["the template's", "the generation config's", "the tokenizer's", "no end"],
)
def test_any_token_that_ends_a_turn_ends_a_choice(make_model, make_tokenizer, template, end, settings, rating):
    tokenizer = make_tokenizer(template, ["<eot>", "<other>"])

    def prefer(model):
        """After any text it ranks `end` first, then 1, then 0."""
        model.lm_head.weight.zero_()
        model.lm_head.bias[tokenizer.convert_tokens_to_ids([end, "1", "0"])] = torch.tensor([3.0, 2.0, 1.0])

    lm = local_lm(make_model("phi", tokenizer, prefer, **settings), precision="float32", cache=False)
    ratings = request("Rate it.", model=lm.model, extensions={"choices": [str(n) for n in range(11)]})
    assert lm(ratings).text == rating
    assert lm(request("Rate it.", model=lm.model, max_tokens=3)).finish_reason == (
        "stop" if rating == "1" else "length"
    )


@pytest.mark.parametrize("key", ["thinking", "enable_thinking"])
@pytest.mark.parametrize("thinks", [False, True])
def test_thinking_is_asked_for_by_either_key(make_tokenizer, key, thinks):
    tokenizer = make_tokenizer(PLAIN + "{{ 'on' if KEY else 'off' }}".replace("KEY", key), ["<eot>"])
    text = rendered(tokenizer, request("A", extensions={"thinking_tokens": 9 * thinks}))
    assert text == "[system]Be brief.<eot>[user]A<eot>[assistant]" + ("on" if thinks else "off")


def test_a_system_turn_does_not_turn_granites_thinking_off(make_tokenizer):
    tokenizer = make_tokenizer(GRANITE, ["<eot>"])
    assert rendered(tokenizer, request("A")) == "[system]Be brief.<eot>[user]A<eot>[assistant]"
    text = rendered(tokenizer, request("A", extensions={"thinking_tokens": 9}))
    assert text == ASKS + "[user]Be brief.\n\nA<eot>[assistant]<think>"


def test_granite_thinks_before_a_choice(make_model, make_tokenizer):
    folder = make_model("granite", make_tokenizer(GRANITE, ["<eot>"]))
    lm = local_lm(folder, precision="float32", thinking=True, thinking_tokens=24, cache=False)
    with dspy.context(lm=lm, adapter=CompactAdapter()):
        answer = dspy.Predict("question -> answer: bool")(question="Is the sea salty?").answer
    response = lm.history[-1]["response"]
    assert response.usage.reasoning_tokens == 24 and response.text == str(answer)


@pytest.mark.parametrize("merges", [[], [(">", "<")]], ids=["apart", "one token spans both tags"])
def test_granites_response_tags_stay_out_of_the_reply(make_tokenizer, merges):
    tokenizer, asked = make_tokenizer(GRANITE, ["<eot>"], merges), request("A", extensions={"thinking_tokens": 99})
    sequence = Sequence(ChatTemplate(tokenizer).render(asked), asked, 999, tokenizer, {tokenizer.eos_token_id})
    logits = iter(torch.eye(len(tokenizer))[tokenizer.encode("Hm.</think><response>Yes</response><end>")])
    while not sequence.advance(next(logits)):
        pass
    assert (sequence.thinking, sequence.text) == ("Hm.", "Yes")
