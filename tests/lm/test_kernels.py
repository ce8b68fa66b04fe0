"""The engine's linear layers, attention and sampling, against their definitions."""

from collections import Counter

import numpy as np
import pytest
import torch
from dspy.lm15 import Config
from hypothesis import given
from hypothesis import strategies as st

from dspy_thoughts.lm.embedded import attention, linear, sampling

needs_int8 = pytest.mark.skipif(not linear.has_int8(), reason="int8 needs an x86 CPU")
KERNELS = [linear.as_convolution, linear.as_matrix_product]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def error(found, exact):
    return float(((found - exact).norm(dim=-1) / exact.norm(dim=-1)).max())


@needs_int8
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("width", [256, 200, 33])
def test_int8_is_close_for_each_token_whatever_its_batch(kernel, width):
    weight, x = torch.randn(300, width).bfloat16(), torch.randn(5, width) * torch.logspace(-3, 3, 5)[:, None]
    product = linear.int8(weight, kernel)
    assert error(product(x), x @ weight.float().T) < 0.025
    assert error(product(x[1:2]), product(x)[1:2]) < 0.002
    assert not product(torch.zeros(1, width)).abs().gt(1e-12).any()


@needs_int8
def test_int8_keeps_the_small_activations_beside_an_outlier():
    weight, x = torch.randn(64, 256), torch.randn(4, 256)
    x[:, 7], weight[:, 7] = 200, 0
    rounded = (x / 200 * 127).round() * 200 / 127
    assert error(linear.int8(weight)(x), x @ weight.T) < 0.25 < error(rounded @ weight.T, x @ weight.T)


@needs_int8
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_largest_activations_overflow_no_sum(kernel):
    levels, _ = linear._quantise(torch.randn(64, 512))
    multiply = kernel(levels.to(torch.int8), torch.ones(64), torch.zeros(64))
    assert torch.equal(multiply(torch.full((1, 512), 255, dtype=torch.uint8))[0], 255 * levels.sum(1))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", pytest.param("int8", marks=needs_int8)])
def test_fused_layers_each_give_their_own_output_for_any_input(precision):
    layers = [torch.nn.Linear(64, width) for width in (32, 16, 16)]
    fused = linear.FusedLinear(layers, precision)
    x, y = torch.randn(2, 1, 3, 64)
    with torch.inference_mode():
        for index, given_input in [(0, x), (1, x), (2, y), (2, y), (0, x)]:
            found = linear.PackedLinear(fused, index, layers[index].bias)(given_input)
            assert error(found, layers[index](given_input)) < 0.03


@pytest.mark.parametrize(("window", "softcap", "width"), [(99, None, 8), (3, None, 8), (99, 0.5, 8), (5, None, 4)])
@given(
    st.lists(st.tuples(st.lists(st.integers(0, 1), max_size=30), st.integers(1, 9)), min_size=1, max_size=6),
    st.sampled_from([0, 200, 10**6]),
    st.booleans(),
)
def test_attention_in_parts_is_attention_over_each_rows_ancestors(
    window, softcap, width, texts, block_cost, as_on_a_gpu
):
    slots, sequences = {}, []
    for n, (shared, rows) in enumerate(sorted(texts)):
        tokens = [*shared, *[2 + n] * rows]
        path = np.array(
            [slots.setdefault(tuple(tokens[: end + 1]), 7 * len(slots) % 256) for end in range(len(tokens))]
        )
        sequences.append([path[: end + 1][-window:] for end in range(len(shared), len(tokens))])
    rows = [own for sequence in sequences for own in sequence]
    query, keys, values = torch.randn(len(rows), 6, 8), torch.randn(256, 2, 8), torch.randn(256, 2, width)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "BLOCK_COST", block_cost)
        layout = attention.Layout(sequences, torch.device("cpu"), in_parts=not as_on_a_gpu)
    for found, own, seen in zip(layout.attend(query, keys, values, 0.3, softcap), query, rows, strict=True):
        key, value = (store[seen].repeat_interleave(3, 1) for store in (keys, values))
        scores = torch.einsum("hd,shd->hs", own, key) * 0.3
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        exact = torch.einsum("hs,shd->hd", scores.softmax(-1), value)
        assert torch.allclose(found, exact, atol=1e-5)


@pytest.mark.parametrize("likeliest", [256, 1])
def test_a_nucleus_is_the_fewest_tokens_that_reach_top_p(likeliest, monkeypatch):
    monkeypatch.setattr(sampling, "LIKELIEST", likeliest)
    sample = sampling.Sampler(Config(temperature=1, top_p=0.7, seed=0), [])
    counts = Counter(sample(torch.tensor([0.15, 0.5, 0.05, 0.3]).log()) for _ in range(400))
    assert counts.keys() == {1, 3} and counts[1] == pytest.approx(250, abs=30)
