"""Each architecture gives transformers' log-probabilities or is refused on loading, on tiny random models."""

from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest
import torch
import transformers
from dspy.lm15 import Config, Message, Request

from dspy_thoughts import local_lm
from dspy_thoughts.lm.embedded import attention, chat, check, linear, step

PRECISIONS = ["float32", "bfloat16", *(["int8"] if linear.has_int8() else [])]
SYSTEM = "Keep every answer short and plain. " * 3
QUESTIONS = ["Hi", "What is 2 + 2?", "How is bread made? " * 9]

WINDOW = {"sliding_window": 20}
GEMMA = WINDOW | {"head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 12}
GROUPS = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
ARCHITECTURES = {
    "deepseek_v3": EXPERTS | LATENT | GROUPS | {"num_key_value_heads": 4},
    "falcon": {},
    "gemma": {"head_dim": 16},
    "gemma2": GEMMA | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 16},
    "gemma3_text": GEMMA,
    "gemma3": {"text_config": GEMMA, "vision_config": VISION},
    "gemma4_text": GEMMA
    | {"num_hidden_layers": 4, "layer_types": 2 * GEMMA["layer_types"], "num_kv_shared_layers": 2}
    | {"global_head_dim": 32, "vocab_size_per_layer_input": 300, "hidden_size_per_layer_input": 8},
    "gemma4_unified": {"text_config": GEMMA | {"global_head_dim": 32}},
    "granite": {"attention_multiplier": 0.1, "embedding_multiplier": 3.0, "logits_scaling": 2.0},
    "llama": {},
    "mistral": WINDOW,
    "phi": {},
    "phi3": WINDOW,
    "qwen2": {},
    # Its window is in its mask alone, and not an argument of its attention.
    "qwen2_moe": EXPERTS
    | WINDOW
    | {"use_sliding_window": True, "num_experts": 4, "shared_expert_intermediate_size": 32},
    "qwen3": {"head_dim": 16},
    "smollm3": {"no_rope_layers": [1, 0]},
    "stablelm": {},
}


def ask(lm, question, max_tokens=4):
    return Request(lm.model, (Message.user(question),), SYSTEM, config=Config(max_tokens=max_tokens, logprobs=0))


def largest_error(lm, folder, requests):
    """Return how far the log-probabilities of concurrent replies are from those of plain transformers."""
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    with ThreadPoolExecutor(len(requests)) as pool:
        responses = list(pool.map(lm, requests))
    errors = []
    for request, response in zip(requests, responses, strict=True):
        prompt = lm.engine.load().template.render(request).tokens
        with torch.inference_mode():
            logits = plain(torch.tensor([prompt + [token.token_id for token in response.logprobs]])).logits[0]
        for token, expected in zip(response.logprobs, logits[len(prompt) - 1 :].log_softmax(-1), strict=False):
            errors.append(abs(token.logprob - float(expected[token.token_id])))
    return max(errors)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_log_probabilities_are_those_of_transformers(make_model, model_type):
    folder = make_model(model_type, **ARCHITECTURES[model_type])
    lm = local_lm(folder, precision="float32", cache=False)
    assert lm.engine.load().context == 512
    assert largest_error(lm, folder, [ask(lm, question) for question in QUESTIONS]) < 1e-4


@pytest.mark.parametrize("model_type", ["llama", "falcon", "gemma3"])
def test_a_probes_features_are_transformers_hidden_states_whether_or_not_they_are_cached(make_model, model_type):
    folder = make_model(model_type, **ARCHITECTURES[model_type])
    lm = local_lm(folder, precision="float32", cache=False)
    model, request = lm.engine.load(), ask(lm, QUESTIONS[1])
    [fresh] = model.hidden_states([(request, "So 4.", 0)])
    computed = model.batcher.tokens_computed
    [cached] = model.hidden_states([(request, "So 4.", 0)])
    assert model.batcher.tokens_computed == computed + 1

    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt, reply = model.template.render(request).tokens, model.tokenizer.encode("So 4.")
    with torch.inference_mode():
        states = plain(torch.tensor([prompt + reply]), output_hidden_states=True).hidden_states[1][0]
    expected = torch.cat([states[len(prompt) - 1], states[len(prompt) :].mean(0)]).tolist()
    assert fresh.tolist() == pytest.approx(expected, abs=1e-3) and cached.tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("precision", PRECISIONS[1:])
@pytest.mark.parametrize("model_type", ["gemma2", "gemma3_text", "phi", "phi3"])
def test_a_lower_precision_is_close_to_transformers(make_model, model_type, precision):
    folder = make_model(model_type, **ARCHITECTURES[model_type])
    lm = local_lm(folder, precision=precision, cache=False)
    assert 0 < largest_error(lm, folder, [ask(lm, QUESTIONS[1])]) < 0.2


def test_longrope_is_exact_up_to_its_original_length_and_stops_there(make_model):
    rope = {"rope_type": "longrope", "short_factor": [1.5] * 9, "long_factor": [8.0] * 9, "partial_rotary_factor": 0.75}
    folder = make_model("phi3", rope_parameters=rope, original_max_position_embeddings=144)
    lm = local_lm(folder, precision="float32", cache=False)
    assert lm(ask(lm, "Hi", max_tokens=99)).usage.total_tokens == 144
    assert largest_error(lm, folder, [ask(lm, "Hi", max_tokens=99)]) < 1e-4
    with pytest.raises(dspy.ContextWindowExceededError, match="holds 144"):
        lm(ask(lm, QUESTIONS[2]))


def test_llama_4_stops_where_it_would_scale_queries_by_their_index(make_model):
    sizes = {"head_dim": 16, "intermediate_size_mlp": 64, "num_local_experts": 2}
    folder = make_model("llama4_text", layer_types=["full_attention"] * 2, floor_scale=300, **sizes)
    assert local_lm(folder, precision="float32").engine.load().context == 300


def test_the_cache_is_sized_by_what_attention_stores(make_model, monkeypatch):
    monkeypatch.setattr(chat, "CACHE_BYTES", 100_000_000)
    lm = local_lm(make_model("deepseek_v3", **ARCHITECTURES["deepseek_v3"]), precision="float32")
    layers, heads, key, value, hidden = 2, 4, 8 + 16, 12, 96
    assert lm.engine.load().batcher.capacity == 100_000_000 // ((layers * heads * (key + value) + hidden) * 4)


def spoil(model):
    model.model.norm.weight[0] = torch.nan


@pytest.mark.parametrize(
    ("model_type", "settings", "cause"),
    [
        ("gpt_oss", {"num_local_experts": 4, "head_dim": 16}, "gpt_oss model: its attention takes sinks"),
        ("bloom", {}, "bloom model: its attention is code of its own"),
        ("falcon", {"alibi": True}, "falcon model: its attention has a mask or bias of its own"),
        ("gemma3_text", GEMMA | {"use_bidirectional_attention": True}, "gemma3_text model: it differs"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "it has conv layers"),
        ("llama", {"edit": spoil}, "logits are not finite"),
    ],
)
def test_a_model_that_the_engine_cannot_run_is_refused_with_the_cause(make_model, model_type, settings, cause):
    with pytest.raises(ValueError, match=f"^Cannot load the local model .*{cause}"):
        local_lm(make_model(model_type, **settings))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_small_fault_in_attention_is_found_at_each_precision(make_model, precision, monkeypatch):
    monkeypatch.setattr(attention, "_capped", lambda scores, _: scores * 0.9)
    with pytest.raises(ValueError, match=r"differs from transformers by \d+% at .*layers.0.self_attn.o_proj"):
        local_lm(make_model("llama"), precision=precision)


def test_a_model_that_fails_only_when_it_decodes_is_refused(make_model, monkeypatch):
    monkeypatch.setattr(check, "_drop_image_mask", lambda config: None)
    with pytest.raises(ValueError, match="cannot run this gemma4_unified model: IndexError"):
        local_lm(make_model("gemma4_unified", **ARCHITECTURES["gemma4_unified"]))


def test_a_model_that_ignores_the_positions_it_is_given_is_refused(make_model, monkeypatch):
    rotary = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding
    forward = rotary.forward
    monkeypatch.setattr(rotary, "forward", lambda own, x, position_ids: forward(own, x, torch.arange(x.shape[1])[None]))
    with pytest.raises(ValueError, match="differs from transformers"):
        local_lm(make_model("llama"))


@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_a_deep_model_that_magnifies_rounding_is_not_refused(make_model, precision):
    folder = make_model("llama", num_hidden_layers=12, initializer_range=0.6)
    lm = local_lm(folder, precision=precision, cache=False)
    assert largest_error(lm, folder, [ask(lm, "Hi")]) > 0.2


@pytest.mark.parametrize("model_type", ["gemma2", "qwen2"])
def test_a_model_that_is_all_in_16_bits_as_on_a_gpu_is_not_refused(make_model, model_type, monkeypatch):
    monkeypatch.setattr(step, "Layout", lambda sequences, device, in_parts: attention.Layout(sequences, device, False))
    model = transformers.AutoModelForCausalLM.from_pretrained(make_model(model_type, **ARCHITECTURES[model_type]))
    check.use_engine(model, step.SlotCache(check.SLOTS), torch.bfloat16)
    assert (model.dtype, model.config._attn_implementation) == (torch.bfloat16, step.NAME)
