"""Attention for the batcher's packed row."""

from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

NAME = "thoughts_packed"


def packed_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, **options: Any
) -> tuple[torch.Tensor, None]:
    """Stacks the query heads that share a key head. Given a mask, transformers would copy the keys for each of them."""
    _, heads, rows, _ = query.shape
    sharing = heads // key.shape[1]
    stacked = query.reshape(1, key.shape[1], sharing * rows, -1)
    output, _ = sdpa_attention_forward(None, stacked, key, value, mask.repeat(1, 1, sharing, 1), **options)
    return output.transpose(1, 2).reshape(1, heads, rows, -1).transpose(1, 2), None


transformers.AttentionInterface.register(NAME, packed_attention)
