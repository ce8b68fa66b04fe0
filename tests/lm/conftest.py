"""Tiny models for the embedded engine. torch is imported only by the tests that ask for one."""

import pytest

TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}<end>{% endfor %}assistant: "
SIZES = {
    "vocab_size": 300,
    "hidden_size": 96,  # Its square root, which is Gemma's scale, is not exact in 16 bits.
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 256,
}


@pytest.fixture(autouse=True)
def _small_caches(request, monkeypatch):
    """A model stays loaded, and gigabytes of address space for each would keep the process from forking."""
    if "make_model" in request.fixturenames:
        monkeypatch.setattr("dspy_thoughts.lm.embedded.chat.CACHE_BYTES", 10_000_000)


@pytest.fixture(scope="session")
def make_tokenizer():
    """Makes a tokenizer with a token for each byte, then `<end>` as its EOS, and then any special tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    def make(template=TEMPLATE, special=(), merges=()):
        pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
        bytewise = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, list(merges)))
        bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        bytewise.decoder = decoders.ByteLevel()
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="<end>", chat_template=template)
        tokenizer.add_tokens(list(special), special_tokens=True)
        return tokenizer

    return make


@pytest.fixture(scope="session")
def make_model(tmp_path_factory, make_tokenizer):
    """Saves a model with random 16-bit weights, after `edit` has changed it, and returns its folder."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    def make(model_type, tokenizer=None, edit=None, **settings):
        if "text_config" in settings:
            settings["text_config"] = SIZES | settings["text_config"]
        else:
            settings = SIZES | settings
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings))
        if edit:
            with torch.no_grad():
                edit(model)
        folder = tmp_path_factory.mktemp(model_type)
        model.bfloat16().save_pretrained(folder)
        (tokenizer or make_tokenizer()).save_pretrained(folder)
        return folder

    return make
