"""Causal attention along paths on a CPU, with no mask and no repeated keys.

torch's CPU kernel is causal only where queries and keys start together. So a path's own nodes attend to the shared
part and to each other in two calls, which are joined by their softmax denominators.
"""

from collections.abc import Iterator
from typing import Any

import torch

Spans = list[tuple[int, int]]


class CPUPathAttention(torch.autograd.Function):
    """Takes `[1, heads, nodes, size]` queries, the keys and values of `Pack.paths`, `Pack.spans` and a scale."""

    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, spans: Spans, scale: float | None) -> torch.Tensor:
        output = torch.empty_like(query.transpose(1, 2), memory_format=torch.contiguous_format).transpose(1, 2)
        log_sum = query.new_empty(query.shape[:3], dtype=torch.promote_types(query.dtype, torch.float32))
        for rows, columns, own in _tiles(spans):
            part, part_log_sum = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                query[rows], key[columns], value[columns], is_causal=own, scale=scale
            )
            if not own:
                share = torch.sigmoid(part_log_sum - log_sum[rows])[..., None]
                part = torch.lerp(output[rows].to(share.dtype), part.to(share.dtype), share)
                part_log_sum = torch.logaddexp(part_log_sum, log_sum[rows])
            output[rows], log_sum[rows] = part, part_log_sum
        ctx.save_for_backward(query, key, value, output, log_sum)
        ctx.spans, ctx.scale = spans, scale
        return output

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        """Given the joined output and denominators, the kernel finds each call's share of the gradients."""
        query, key, value, output, log_sum = ctx.saved_tensors
        query_grad, key_grad, value_grad = torch.zeros_like(query), torch.empty_like(key), torch.empty_like(value)
        for rows, columns, own in _tiles(ctx.spans):
            states = query[rows], key[columns], value[columns], output[rows], log_sum[rows]
            part, key_grad[columns], value_grad[columns] = (
                torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                    grad[rows], *states, dropout_p=0.0, is_causal=own, scale=ctx.scale
                )
            )
            query_grad[rows] += part
        return query_grad, key_grad, value_grad, None, None


def _tiles(spans: Spans) -> Iterator[tuple[Any, Any, bool]]:
    """The queries and the keys of each call, and whether they are the same nodes. That call comes first."""

    def between(first: int, last: int) -> tuple[slice, ...]:
        return slice(None), slice(None), slice(first, last)

    row = column = 0
    for start, length in spans:
        rows = between(row, row + length - start)
        yield rows, between(column + start, column + length), True
        if start:
            yield rows, between(column, column + start), False
        row, column = row + length - start, column + length
