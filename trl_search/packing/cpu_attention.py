"""Causal attention along paths on a CPU, which keeps no mask and no repeated keys for the backward pass.

torch's CPU kernel is causal only where queries and keys start together. So the own nodes of a long path attend to each
other and to the shared part in two calls, which are joined by their softmax denominators.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

Spans = list[tuple[int, int]]

SHORT = 512
"""Up to this length one masked call is faster than two without. Under a window, a call takes half as many queries."""


class CPUPathAttention(torch.autograd.Function):
    """Takes `[1, heads, nodes, size]` queries, the keys and values of `Pack.paths`, and `Pack.spans`."""

    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, spans: Spans, window: Any, scale: Any) -> torch.Tensor:
        output = torch.empty_like(query.transpose(1, 2), memory_format=torch.contiguous_format).transpose(1, 2)
        log_sum = query.new_empty(query.shape[:3], dtype=torch.promote_types(query.dtype, torch.float32))
        for rows, columns, is_causal, mask in _calls(spans, window, query.dtype):
            part, part_log_sum = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                query[rows], key[columns], value[columns], 0.0, is_causal, attn_mask=mask, scale=scale
            )
            if mask is None and not is_causal:
                share = torch.sigmoid(part_log_sum - log_sum[rows])[..., None]
                part = torch.lerp(output[rows].to(share.dtype), part.to(share.dtype), share)
                part_log_sum = torch.logaddexp(part_log_sum, log_sum[rows])
            output[rows], log_sum[rows] = part, part_log_sum
        ctx.save_for_backward(query, key, value, output, log_sum)
        ctx.spans, ctx.window, ctx.scale = spans, window, scale
        return output

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        """Given the joined output and denominators, the kernel finds each call's share of the gradients."""
        saved = ctx.saved_tensors
        grads, key_heads = [torch.zeros_like(states) for states in saved[:3]], saved[1].shape[1]
        # The kernel gives each key head one thread. So key heads become the batch, and each query head gets a view.
        grad, query, key, value, output, log_sum, query_grad, key_grad, value_grad = (
            each[0].unflatten(0, (key_heads, -1)) for each in (grad, *saved, *grads)
        )
        key, value = (states.expand(-1, query.shape[1], -1, -1) for states in (key, value))
        for rows, columns, is_causal, mask in _calls(ctx.spans, ctx.window, query.dtype):
            states = query[rows], key[columns], value[columns], output[rows], log_sum[rows]
            parts = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                grad[rows], *states, 0.0, is_causal, attn_mask=mask, scale=ctx.scale
            )
            query_grad[rows].add_(parts[0])
            key_grad[columns].add_(parts[1].sum(1, keepdim=True))
            value_grad[columns].add_(parts[2].sum(1, keepdim=True))
        return *grads, None, None, None


class _Call(NamedTuple):
    """A call that is neither causal nor masked adds the shared part to the call before it."""

    queries: tuple[slice, ...]
    keys: tuple[slice, ...]
    is_causal: bool = False
    mask: torch.Tensor | None = None


def _calls(spans: Spans, window: int | None, dtype: torch.dtype) -> Iterator[_Call]:
    def between(origin: int, first: int, last: int) -> tuple[slice, ...]:
        return slice(None), slice(None), slice(origin + first, origin + last)

    nodes = keys = 0
    for start, length in spans:
        row, reach = nodes - start, min(window or length, length)
        if reach < length or (start and length <= SHORT):
            size = SHORT // 2 if reach < length else length
            for first in range(start, length, size):
                oldest, last = max(0, first + 1 - reach), min(first + size, length)
                seen = torch.ones(last - first, last - oldest, dtype=torch.bool).tril_(first - oldest)
                mask = torch.where(seen.triu_(first - oldest + 1 - reach), 0, -torch.inf).to(dtype)
                yield _Call(between(row, first, last), between(keys, oldest, last), mask=mask)
        else:
            yield _Call(between(row, start, length), between(keys, start, length), is_causal=True)
            if start:
                yield _Call(between(row, start, length), between(keys, 0, start))
        nodes, keys = nodes + length - start, keys + length
