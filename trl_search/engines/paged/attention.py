"""Attention over a paged cache, plugged into transformers' own models.

One forward pass takes the new tokens of all rows as one sequence: first the prompt tokens of the rows that are being
read in (the prefills), then the last token of every row.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from math import e, log2
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from torch.utils._pytree import tree_map_only
from transformers import AttentionInterface, AttentionMaskInterface

from trl_search.engines.architecture import run_forward
from trl_search.engines.paged.cache import PAGE, PagedCache, PageTable
from trl_search.engines.transfer import upload

ATTENTION = "trl_search_pages"

SMALL_SCORES = 128
"""Up to here, float16 holds an attention score to within 0.05."""

Visible = Callable[..., torch.Tensor]
"""A model's own rule for which positions a kind of layer sees, so that sliding windows and chunks hold."""


def forward(
    model: Any, cache: PagedCache, tables: Sequence[PageTable], new_ids: Sequence[Sequence[int]]
) -> torch.Tensor:
    """Append `new_ids` to `tables`, which must be all that own pages. Returns the logits after each."""
    for table, ids in zip(tables, new_ids, strict=True):
        cache.reserve(table, table.length + len(ids))
    current = _Pass(cache, tables, new_ids, model.device)
    running = _PASS.set(current)
    try:
        ids, positions = current.ids[None], current.told_positions[None]
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "position_ids": positions}
        logits = run_forward(model, None, inputs, len(tables))
    finally:
        _PASS.reset(running)
    for table, ids in zip(tables, new_ids, strict=True):
        table.length += len(ids)
    return logits[0]


class _Prefill(NamedTuple):
    span: slice
    pages: torch.Tensor
    mask: torch.Tensor


class _Layout(NamedTuple):
    """What the layers of one kind on one device need."""

    pages: torch.Tensor
    offsets: torch.Tensor
    """Where each new token is stored."""
    owners: torch.Tensor
    """Each page's row."""
    bias: torch.Tensor
    """For each place in each page, 0 if the last token of the page's row sees it, else minus infinity."""
    prefills: list[_Prefill]


class _Pass:
    """Where the tokens of one forward pass belong. Worked out once, and used by every layer."""

    def __init__(
        self, cache: PagedCache, tables: Sequence[PageTable], new_ids: Sequence[Sequence[int]], device: torch.device
    ):
        self.cache, self.rows, self.calls = cache, len(tables), 0
        self._layouts: dict[tuple[Visible, torch.device], _Layout] = {}
        self._spans: list[slice] = []
        places: list[tuple[PageTable, int, int]] = []
        last_places, prefill_pages = [], []
        for table, ids in zip(tables, new_ids, strict=True):
            if len(ids) > 1:
                self._spans.append(slice(len(places), len(places) + len(ids) - 1))
                places += [(table, position, token) for position, token in enumerate(ids[:-1], table.length)]
                prefill_pages.append(table.pages)
            last_places.append((table, table.length + len(ids) - 1, ids[-1]))
        tokens = [
            (token, position, position + table.shift, table.pages[position // PAGE])
            for table, position, token in places + last_places
        ]
        pages = [(row, rank * PAGE) for row, table in enumerate(tables) for rank in range(len(table.pages))]
        in_order = np.array(pages)[np.argsort([page for table in tables for page in table.pages])]

        by_token, by_page, *self._prefill_pages = upload([np.array(tokens).T, in_order.T, *prefill_pages], device)
        self.ids, self._positions, self.told_positions, self._pages = by_token
        self._owners, self._starts = by_page

    def layout(self, visible: Visible, device: torch.device) -> _Layout:
        if (visible, device) not in self._layouts:
            positions, zero = self._positions, self._positions.new_zeros(())
            stored = self._starts[:, None] + torch.arange(PAGE, device=positions.device)
            seen = visible(zero, zero, positions[-self.rows :][self._owners, None], stored)
            prefills = [
                _Prefill(span, pages, visible(zero, zero, positions[span, None], stored[pages].view(1, -1)))
                for span, pages in zip(self._spans, self._prefill_pages, strict=True)
            ]
            bias = torch.where(seen, 0.0, -torch.inf)[:, None, None]
            layout = _Layout(self._pages, positions % PAGE, self._owners, bias, prefills)
            self._layouts[visible, device] = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), layout)
        return self._layouts[visible, device]

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, layout: _Layout, scale: float
    ) -> torch.Tensor:
        """All of shape `[token, head, dim]`."""
        keys, values = self._next_stores(query, key, value, scale)
        keys[layout.pages, :, :, layout.offsets] = key.to(keys.dtype)
        values[layout.pages, :, layout.offsets] = value
        query = query.unflatten(1, (key.shape[1], -1))
        outputs = [_attend_prefill(query[each.span], keys, values, each, scale) for each in layout.prefills]
        outputs.append(_attend_last(query[-self.rows :], keys, values, layout, scale))
        return (torch.cat(outputs) if layout.prefills else outputs[0]).flatten(1, 2)

    def _next_stores(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> list[torch.Tensor]:
        stores, used = self.cache.stores, len(self.cache.owners)
        if self.calls == len(stores):
            # Scores come out in the keys' dtype. In some layers they run into thousands, and only float32 ranks them.
            bound = query.float().norm(dim=-1).max() * key.float().norm(dim=-1).max() * scale
            dtype = torch.float16 if value.dtype != torch.float32 and bound < SMALL_SCORES else torch.float32
            stores.append(key.new_zeros(used, *key.shape[1:], PAGE, dtype=dtype))
            stores.append(value.new_zeros(used, value.shape[1], PAGE, value.shape[2]))
        self.calls += 2
        return [store[:used] for store in stores[self.calls - 2 : self.calls]]


def _attend_prefill(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, prefill: _Prefill, scale: float
) -> torch.Tensor:
    """`query` is `[token, key head, group, dim]`. With `enable_gqa` and a mask, CUDA would hold all the scores."""
    shape = (-1, query.shape[2], -1, -1)
    keys = keys.index_select(0, prefill.pages).to(values.dtype).permute(1, 0, 3, 2).contiguous()
    values = values.transpose(0, 1).index_select(1, prefill.pages)
    keys, values = (states.flatten(1, 2)[:, None].expand(shape) for states in (keys, values))
    query = query.permute(1, 2, 0, 3).to(values.dtype)
    return scaled_dot_product_attention(query, keys, values, prefill.mask, scale=scale).permute(2, 0, 1, 3)


def _attend_last(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, layout: _Layout, scale: float
) -> torch.Tensor:
    """Each row's last token against all its pages: one product over every page, then a softmax across a row's."""
    owners = layout.owners
    query = query.to(keys.dtype) * (scale * log2(e))  # For `exp2`: on a CPU, `exp` is slow at minus infinity.
    scores = _product(query.index_select(0, owners), keys).float().add_(layout.bias)
    page_peaks = scores.amax(-1, keepdim=True)
    peaks = page_peaks.new_full((len(query), *page_peaks.shape[1:]), -torch.inf)
    peaks.scatter_reduce_(0, owners.view(-1, 1, 1, 1).expand_as(page_peaks), page_peaks, "amax")
    weights = scores.sub_(peaks.index_select(0, owners)).exp2_()

    def row_totals(parts: torch.Tensor) -> torch.Tensor:
        return parts.new_zeros(len(query), *parts.shape[1:]).index_add_(0, owners, parts)

    totals = row_totals(_product(weights.to(values.dtype), values).float())
    return totals.div_(row_totals(weights.sum(-1, keepdim=True))).to(values.dtype)


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left @ right`, for thousands of small matrices of which the left ones have a few lines.

    A CPU's matrix kernels spend most of such a product rearranging `right`. `embedding_bag` reads it in place.
    """
    if not right.is_cpu:
        return left @ right
    *_, lines, depth = left.shape
    matrices = right.shape[:2].numel()
    indices, offsets = _bags(1 << matrices.bit_length(), lines, depth)
    weights = left.flatten()
    sums = embedding_bag(
        indices[: len(weights)],
        right.flatten(0, 2),
        offsets[: matrices * lines],
        mode="sum",
        per_sample_weights=weights,
    )
    return sums.view(*left.shape[:-1], -1)


@lru_cache(maxsize=4)
def _bags(matrices: int, lines: int, depth: int) -> tuple[torch.Tensor, torch.Tensor]:
    indices = torch.arange(matrices * depth, dtype=torch.int32).view(matrices, 1, depth).repeat(1, lines, 1).flatten()
    return indices, torch.arange(0, len(indices), depth, dtype=torch.int32)


_PASS: ContextVar[_Pass] = ContextVar("pass")


def _attention(
    module: Any, query: Any, key: Any, value: Any, visible: Visible, scaling: float | None = None, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    for extra in ("softcap", "s_aux", "position_bias", "indices"):
        if kwargs.get(extra) is not None:
            raise NotImplementedError(f"its attention uses `{extra}`")
    current, scale = _PASS.get(), scaling or query.shape[-1] ** -0.5
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    with torch.autocast(query.device.type, enabled=False):
        return current.attend(query, key, value, current.layout(visible, query.device), scale)[None], None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, lambda mask_function, **_: mask_function)
