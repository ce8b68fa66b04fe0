"""Precision, thinking and memory in the embedded engine, on a tiny model with random weights."""

import json
from contextlib import closing
from datetime import date

import dspy
import pytest
import torch
import transformers
from dspy.lm15 import Config, Message, Request, ThinkingPart

from dspy_thoughts import BestOfN, Budget, Direct, load, local_lm
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.lm.continuing import with_start
from dspy_thoughts.lm.embedded import chat, weights
from dspy_thoughts.lm.embedded.sequence import Sequence
from dspy_thoughts.lm.embedded.template import Prompt
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.optimize.identity import identify, join, open_store
from dspy_thoughts.scoring.calibration import fingerprint

TEMPLATE = (
    "{{ strftime_now('%Y-%m-%d') }}{% for turn in messages %}{{ turn.role }}: {{ turn.content }}<end>{% endfor %}"
    "assistant: {{ '<think>' if enable_thinking else '<think></think>' }}"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, make_tokenizer):
    folder, tokenizer = tmp_path_factory.mktemp("tiny"), make_tokenizer(TEMPLATE)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.Qwen2Config(vocab_size=len(tokenizer), num_key_value_heads=2, **sizes)
    torch.manual_seed(0)
    transformers.Qwen2ForCausalLM(config).bfloat16().save_pretrained(folder)
    return folder


def asking(**config):
    return Request("tiny", (Message.user("Hi"),), config=Config(**config))


def test_the_precision_is_in_the_models_name_and_so_in_the_cache_key(folder):
    exact, lower = (local_lm(folder, precision=name, max_tokens=2) for name in ("float32", "bfloat16"))
    assert lower.model == f"{exact.model}:bfloat16" and local_lm(folder).engine.precision == weights.fastest_precision()
    for lm, is_cached in (exact, False), (lower, False), (lower, True):
        with dspy.track_usage() as usage:
            lm("Which cache?")
        assert bool(usage.usage_data) != is_cached


@pytest.mark.parametrize("precision", [None, "float32", "bfloat16"])
@pytest.mark.parametrize("thinking", [False, True])
def test_a_saved_program_keeps_its_precision_and_thinking(folder, precision, thinking, tmp_path):
    lm = local_lm(folder, precision=precision, thinking=thinking)
    Direct("q -> a", lm=lm).save(tmp_path / "p.json")
    again = load(tmp_path / "p.json").default_lm()
    assert (again.model, again.engine, again.kwargs) == (lm.model, lm.engine, lm.kwargs)


def test_what_was_stored_before_there_were_precisions_is_float32(folder, tmp_path):
    Direct("q -> a").save(path := tmp_path / "p.json")
    state = json.loads(path.read_text())
    state["tuning"]["model"] = {"model": f"local/{folder}", "own_server": False}
    path.write_text(json.dumps(state))
    lm = load(path).default_lm()
    assert lm.engine.precision == type(lm.engine).load_state({"name": "x", "cache_tokens": None}).precision == "float32"
    assert "float32" not in lm.model


def test_a_calibration_holds_at_any_precision(folder):
    search = BestOfN("q -> a")
    models = [local_lm(folder, precision=name) for name in ("float32", "bfloat16")] + [dspy.LM("openai/x")]
    exact, lower, other = (fingerprint(search.evaluator, search.settings, lm) for lm in models)
    assert exact == lower != other


@pytest.mark.parametrize("name", [None, "mine"])
@pytest.mark.parametrize("is_from_before", [True, False])
def test_only_a_study_from_before_there_were_precisions_goes_on_in_another(folder, name, is_from_before, tmp_path):
    url = f"sqlite:///{tmp_path}/studies.db"
    old, new = (
        identify(Direct("q -> a", lm=lm), Splits([], [], []), [], None, {"teacher": lm})
        for lm in (make_lm(f"local/{folder}:float32:256"), make_lm(f"local/{folder}:bfloat16"))
    )
    if is_from_before:
        old = {"format": 1, "title": old["title"], "digests": old["aliases"][-1]}
    with closing(open_store(url, name, 10, {"aliases": []} | old)) as first:
        first.once("identity", dict, lambda: old)
    with closing(open_store(url, name, 10, new)) as second:
        assert (second.study == first.study) == (is_from_before or bool(name))
        if name and not is_from_before:
            with pytest.raises(ValueError, match="begun with another model"):
                join(second, new)
        else:
            join(second, new)


def test_a_study_of_format_1_that_recorded_its_precision_refuses_another(folder):
    signature = dspy.Signature("q -> a", "Answer.")
    old, new = (
        identify(Direct(signature, lm=make_lm(f"local/{folder}:{options}")), Splits([], [], []), [], None, {})
        for options in ("float32:256", "bfloat16")
    )
    stored = {"format": 1, "title": old["title"], "digests": old["aliases"][0], "as_first_released": {}}
    with closing(open_store(None, "mine", 10, old)) as store:
        store.once("identity", dict, lambda: stored)
        with pytest.raises(ValueError, match="begun with another model"):
            join(store, new)


def test_a_start_comes_after_the_thinking_that_a_template_opens(folder):
    model = local_lm(folder).engine.load()
    prompt = model.template.render(with_start(asking(extensions={"thinking_tokens": 9, "reply_start": "One,"}), True))
    assert model.tokenizer.decode(prompt.tokens).endswith("<think>\n</think>\nOne,") and not prompt.in_thought


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: make_lm(f"local/{folder}:int4"), "Unknown option 'int4'"),
        (lambda folder: local_lm(folder, precision="half"), "one of float32, bfloat16, int8"),
        (lambda folder: local_lm(folder, thinking_tokens=9), "Give thinking=True"),
    ],
)
def test_a_bad_option_is_named(folder, make, cause):
    with pytest.raises(ValueError, match=cause):
        make(folder)


def test_a_model_that_will_not_fit_is_refused_with_its_size_before_its_weights_are_read(folder, tmp_path, monkeypatch):
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    transformers.LlamaConfig(dtype="bfloat16").save_pretrained(tmp_path)  # Llama 7B, with no weights at all
    monkeypatch.setattr(chat, "free_bytes", lambda device: 8e9)
    monkeypatch.setattr(weights, "_gpu", lambda: None)
    with pytest.raises(
        ValueError, match=r"in bfloat16 it needs 22\.6 GB, of which 8\.6 are for its cache, and 8\.0 GB"
    ):
        local_lm(tmp_path, precision="bfloat16")


@pytest.mark.parametrize(("cuda", "device"), [(True, "cuda"), (False, "mps")])
def test_a_gpu_is_used_where_torch_has_one(cuda, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert weights.device_for(weights.fastest_precision()).type == device


def test_a_template_is_not_told_todays_date(folder):
    model = local_lm(folder).engine.load()
    assert str(date.today()) not in model.tokenizer.decode(model.template.render(asking()).tokens)


def test_thinking_is_closed_at_its_cap_and_kept_out_of_the_reply(folder):
    lm = local_lm(folder, thinking=True, thinking_tokens=12, max_tokens=5, cache=False)
    pred = Direct("q -> a: bool", lm=lm)(q="Hi")
    response = lm.history[-1]["response"]
    assert isinstance(response.message.parts[0], ThinkingPart) and response.text == str(pred.a)
    assert pred.search.thinking_tokens == 12 == response.usage.output_tokens - 1


def test_a_cap_on_tokens_allows_for_thinking(folder):
    program = Direct("q -> a: bool", lm=local_lm(folder, max_tokens=5), budget=Budget(tokens=1000))
    assert [program.replace(thinking=on)(q="Hi").search.calls for on in (False, True)] == [1, 0]


@pytest.mark.parametrize(
    ("model", "settings", "generator", "evaluator"),
    [
        (False, {}, False, False),
        (True, {}, True, False),
        (True, {"thinking": False}, False, False),
        (False, {"thinking": True, "judge_thinking": True}, True, True),
    ],
)
def test_judging_never_thinks_unless_asked(folder, model, settings, generator, evaluator):
    lm = local_lm(folder, thinking=model, max_tokens=5, cache=False)
    BestOfN("q -> a: bool", lm=lm, reasoning=False, samples=8, temperature=2, thinking_tokens=6, **settings)(q="Hi")
    thought = {("Judge" in e["request"].system, bool(e["response"].usage.reasoning_tokens)) for e in lm.history}
    assert thought == {(False, generator), (True, evaluator)}


@pytest.mark.parametrize(
    ("written", "allowed", "thinking", "reply"),
    [
        ("<think>a\nb</think>\nYes\nmore", 99, "a\nb", "Yes"),
        ("<think>a<end>__Yes<end>", 99, "a", "Yes"),
        (" <think>a</think>\nYes<end>", 99, "a", "Yes"),
        ("<think>___Yes<end>", 0, "", "Yes"),
        ("Yes <think> no<end>", 99, "", "Yes <think> no"),
    ],
)
def test_a_model_may_open_and_close_its_own_thinking(folder, written, allowed, thinking, reply):
    tokenizer = local_lm(folder).engine.load().tokenizer
    request = asking(stop=("\n",), logprobs=0, extensions={"thinking_tokens": allowed})
    sequence = Sequence(Prompt([0], False, False), request, 99, tokenizer, {tokenizer.eos_token_id})
    logits = iter(torch.eye(len(tokenizer))[tokenizer.encode(written)])
    while not sequence.advance(next(logits)):
        pass
    assert (sequence.thinking, sequence.text, sequence.logprobs[0].token) == (thinking, reply, "Y")
