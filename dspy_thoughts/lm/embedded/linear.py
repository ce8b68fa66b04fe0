"""Linear layers for a CPU, one for each precision. Each takes and gives float32, and lays its weights out once."""

import math
import timeit
from collections.abc import Callable
from functools import cache, partial

import torch
from scipy.linalg import hadamard

Product = Callable[[torch.Tensor], torch.Tensor]
"""A linear layer as a function of a matrix, with a row for each token."""
Int8Kernel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], Product]

# The number of rows that oneDNN lays weights out for.
TYPICAL_ROWS = 64
# A wider rotation spreads an outlier further, and costs more.
ROTATION_WIDTH = 64
# Weights are quantised this many rows at a time, so that their float32 copies stay in the CPU's cache.
CHUNK_ROWS = 128
# The extra 0.5 makes a truncating cast round to the nearest integer.
OFFSET = torch.tensor(128.5)


def float32(weight: torch.Tensor) -> Product:
    """Weights that come in 16 bits stay in 16, since a decoding step waits on memory. They lose what is below 1e-7."""
    if weight.dtype.itemsize == 2 and torch.backends.quantized.engine in ("x86", "fbgemm"):
        packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None)
        return lambda x: torch.ops.quantized.linear_dynamic_fp16(x, packed)
    return partial(torch.nn.functional.linear, weight=weight.to(torch.float32, copy=True))


def bfloat16(weight: torch.Tensor) -> Product:
    weight = weight.to(torch.bfloat16, copy=True)
    if not has_bfloat16():
        return lambda x: torch.nn.functional.linear(x.bfloat16(), weight).float()
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.bfloat16(), packed, None, "none", [], "").float()


def int8(weight: torch.Tensor, kernel: Int8Kernel | None = None) -> Product:
    """Eight-bit weights with a scale for each output, times eight-bit activations with a scale for each token.

    A few activations of a language model are a hundred times the rest, which would then round to 0. So both sides are
    first multiplied by one Hadamard rotation, which evens them out and leaves the product as it is (Ashkboos et al.,
    2024, QuaRot). No scale is shared between tokens, so a request's numbers do not depend on its batch.
    """
    levels, (scales, bias) = torch.empty_like(weight, dtype=torch.int8), torch.empty(2, len(weight))
    for rows in (slice(start, start + CHUNK_ROWS) for start in range(0, len(weight), CHUNK_ROWS)):
        rounded, scales[rows] = _quantise(weight[rows])
        # The kernels take unsigned activations, so 128 is added to each, and the bias takes it out again.
        levels[rows], bias[rows] = rounded, -128 * rounded.sum(1) * scales[rows]
    multiply = (kernel or fastest_int8_kernel())(levels, scales, bias)

    def product(x: torch.Tensor) -> torch.Tensor:
        x = _rotated(x)
        scale = _largest(x).div_(127)
        return multiply(torch.addcdiv(OFFSET, x, scale, out=x).to(torch.uint8)).mul_(scale)

    return product


def has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_int8() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _quantise(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Without VNNI a CPU adds neighbouring products in 16 bits. Scaling by their sum too prevents an overflow."""
    weight = _rotated(weight.float())
    scales = torch.maximum(_largest(weight), _largest(weight[:, :-1:2] + weight[:, 1::2])) / 127
    return weight.div_(scales).round_(), scales[:, 0]


def _largest(x: torch.Tensor) -> torch.Tensor:
    """Return each row's largest magnitude, found with no copy of the row, and never 0."""
    return torch.maximum(x.amax(1, keepdim=True), x.amin(1, keepdim=True).neg_()).clamp_(min=1e-20)


def _rotated(x: torch.Tensor) -> torch.Tensor:
    rotation = _rotation(math.gcd(x.shape[1], ROTATION_WIDTH))
    return (x.reshape(-1, len(rotation)) @ rotation).view(x.shape)


@cache
def _rotation(width: int) -> torch.Tensor:
    # Without the signs, a mean that all inputs share would pile up in one.
    signs = torch.randint(2, (width, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return signs * torch.tensor(hadamard(width), dtype=torch.float32) / math.sqrt(width)


def as_convolution(levels: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor) -> Product:
    """On AVX2 oneDNN's matrix product lays the weights out again at each call, and its 1 by 1 convolution does not."""
    geometry, zeros = ([1, 1], [0, 0], [1, 1], 1), torch.zeros(len(scales), dtype=torch.long)
    shape = [1, levels.shape[1], 1, TYPICAL_ROWS]
    packed = torch.ops.onednn.qconv_prepack(levels[..., None, None], scales, 1.0, 0, *geometry, shape)
    arguments: tuple[object, ...]
    arguments = 1.0, 0, packed, scales, zeros, bias, *geometry, 1.0, 0, torch.float32, "none", [], ""
    return lambda x: torch.ops.onednn.qconv_pointwise(x[None, None].permute(0, 3, 1, 2), *arguments)[0, :, 0].T


def as_matrix_product(levels: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(levels, [TYPICAL_ROWS, levels.shape[1]])
    zeros = torch.zeros(len(scales), dtype=torch.long)
    arguments: tuple[object, ...] = 1.0, 0, packed, scales, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
    return lambda x: torch.ops.onednn.qlinear_pointwise(x, *arguments)


@cache
def fastest_int8_kernel() -> Int8Kernel:
    """Time both kernels and return the faster. They give the same integers, and their speed depends on the CPU."""
    size, kernels = 2048, (as_convolution, as_matrix_product)
    weights = torch.ones(size, size, dtype=torch.int8), torch.ones(size), torch.ones(size)
    products = [kernel(*weights) for kernel in kernels]
    inputs = [torch.ones(rows, size, dtype=torch.uint8) for rows in (1, 8, 27, TYPICAL_ROWS)]
    best = torch.full((len(kernels), len(inputs)), torch.inf)
    for repeat in range(8):
        seconds = [[timeit.timeit(partial(product, x), number=1) for x in inputs] for product in products]
        best = best.minimum(torch.tensor(seconds))
        totals = best.sum(1)
        # The first calls also compile. After those, a kernel that is far behind would only hold up the loading.
        if repeat and totals.max() > 20 * totals.min():
            break
    return kernels[int(totals.argmin())]


PRODUCTS: dict[str, Callable[[torch.Tensor], Product]] = {"float32": float32, "bfloat16": bfloat16, "int8": int8}


class FusedLinear:
    """Linear layers that read the same input, as one product. The first to be called computes them all."""

    def __init__(self, layers: list[torch.nn.Linear], precision: str) -> None:
        weights = [layer.weight.detach() for layer in layers]
        self._product = PRODUCTS[precision](torch.cat(weights) if weights[1:] else weights[0])
        self._widths = [layer.out_features for layer in layers]
        self._input: torch.Tensor | None = None
        self._outputs: dict[int, torch.Tensor] = {}

    def output(self, index: int, x: torch.Tensor) -> torch.Tensor:
        if len(self._widths) == 1:
            return self._product(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        if x is not self._input or index not in self._outputs:
            self._outputs = dict(enumerate(self._product(x.flatten(0, -2)).split_with_sizes(self._widths, 1)))
        output = self._outputs.pop(index)
        self._input = x if self._outputs else None
        return output.unflatten(0, x.shape[:-1])


class PackedLinear(torch.nn.Module):
    """Takes the place of one of the layers in a `FusedLinear`."""

    def __init__(self, fused: FusedLinear, index: int, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._output = partial(fused.output, index)
        self.bias = None if bias is None else bias.detach().to(torch.float32, copy=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._output(x) if self.bias is None else self._output(x) + self.bias
