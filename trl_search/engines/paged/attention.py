"""Attention over a paged cache, plugged into transformers' own models."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from torch.utils._pytree import tree_map_only
from transformers import AttentionInterface, AttentionMaskInterface

from trl_search.engines.architecture import run_forward
from trl_search.engines.paged.cache import PAGE, PagedCache
from trl_search.engines.paged.places import Prefill

ATTENTION = "trl_search_pages"

SMALL_SCORES = 128
"""Up to here, float16 holds an attention score to within 0.05."""

Visible = Callable[..., torch.Tensor]
"""A model's own rule for which positions a kind of layer sees, so that sliding windows and chunks hold."""


def run_pass(
    model: Any, cache: PagedCache, places: list[torch.Tensor], prefills: Sequence[Prefill] = ()
) -> torch.Tensor:
    """Store the tokens' keys and values, and return each row's logits. `places` are the arrays of `Places`."""
    current = _Pass(cache, places, prefills)
    running = _PASS.set(current)
    try:
        ids, positions = current.ids[None], current.told_positions[None]
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "position_ids": positions}
        return run_forward(model, None, inputs, current.rows)[0]
    finally:
        _PASS.reset(running)


class _Reading(NamedTuple):
    """A prefill, on the device."""

    span: slice
    pages: torch.Tensor
    mask: torch.Tensor


class _Layout(NamedTuple):
    """What the layers of one kind on one device need.

    Attention works on lines: one for each page and query head. They are in the cache's order for the products with
    keys and values, and in a grid `[row, head, page of that row]` for the softmax. Short rows leave gaps in the grid.
    """

    pages: torch.Tensor
    offsets: torch.Tensor
    """Where each new token is stored."""
    owners: torch.Tensor
    """Each page's row."""
    to_grid: torch.Tensor
    from_grid: torch.Tensor
    filled: torch.Tensor
    """For each place in the grid, whether it is no gap."""
    bias: torch.Tensor
    """`[row, 1, position]`: 0 where the row's last token sees, and minus infinity elsewhere."""
    prefills: list[_Reading]


class _Pass:
    """What every layer of one forward pass shares."""

    def __init__(self, cache: PagedCache, places: list[torch.Tensor], prefills: Sequence[Prefill]):
        (self.ids, self._positions, self.told_positions, self._pages), self._grid, (self._owners, self._ranks) = places
        self.cache, self.rows, self.calls = cache, len(self._grid), 0
        self._prefills = prefills
        self._layouts: dict[tuple[Visible, int, torch.device], _Layout] = {}

    def layout(self, visible: Visible, heads: int, device: torch.device) -> _Layout:
        if (key := (visible, heads, device)) not in self._layouts:
            self._layouts[key] = tree_map_only(
                torch.Tensor, lambda each: each.to(device), self._lay_out(visible, heads)
            )
        return self._layouts[key]

    def _lay_out(self, visible: Visible, heads: int) -> _Layout:
        grid, positions, width = self._grid, self._positions, self._grid.shape[1]
        stored, head = (torch.arange(size, device=grid.device) for size in (width * PAGE, heads))

        def sees(span: slice, pages: int) -> torch.Tensor:
            return visible(head[0], head[0], positions[span, None], stored[None, : pages * PAGE])

        lines = (grid[:, None] * heads + head[:, None]).flatten(0, 1)
        return _Layout(
            pages=self._pages,
            offsets=positions % PAGE,
            owners=self._owners,
            to_grid=lines.clamp(min=0),
            from_grid=((self._owners[:, None] * heads + head) * width + self._ranks[:, None]).flatten(),
            filled=lines >= 0,
            bias=torch.where(sees(slice(-self.rows, None), width), 0.0, -torch.inf).half()[:, None],
            prefills=[_Reading(span, grid[row, :pages], sees(span, pages)) for row, span, pages in self._prefills],
        )

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, layout: _Layout, scale: float
    ) -> torch.Tensor:
        """All of shape `[token, head, dim]`."""
        keys, values = self._next_stores(query, key, value, scale)
        keys[layout.pages, :, :, layout.offsets] = key.to(keys.dtype)
        values[layout.pages, :, layout.offsets] = value
        outputs = [_attend_prefill(query[each.span], keys, values, each, scale) for each in layout.prefills]
        outputs.append(_attend_last(query[-self.rows :], keys, values, layout, scale))
        return torch.cat(outputs) if layout.prefills else outputs[0]

    def _next_stores(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> list[torch.Tensor]:
        stores, used = self.cache.stores, len(self._owners)
        if self.calls == len(stores):
            # Scores come out in the keys' dtype. In some layers they run into thousands, and only float32 ranks them.
            bound = query.float().norm(dim=-1).max() * key.float().norm(dim=-1).max() * scale
            dtype = torch.float16 if value.dtype != torch.float32 and bound < SMALL_SCORES else torch.float32
            stores.append(key.new_zeros(used, *key.shape[1:], PAGE, dtype=dtype))
            stores.append(value.new_zeros(used, value.shape[1], PAGE, value.shape[2]))
        self.calls += 2
        return [store[:used] for store in stores[self.calls - 2 : self.calls]]


def _attend_prefill(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, prefill: _Reading, scale: float
) -> torch.Tensor:
    """The key heads are the batch: with `enable_gqa` and a mask, CUDA would hold all the scores at once."""
    query = query.unflatten(1, (keys.shape[1], -1)).permute(1, 2, 0, 3).to(values.dtype)
    keys = keys.index_select(0, prefill.pages).to(values.dtype).permute(1, 0, 3, 2).contiguous()
    # Select first: from a transposed store, a CPU would begin by copying every page.
    values = values.index_select(0, prefill.pages).transpose(0, 1)
    keys, values = (states.flatten(1, 2)[:, None].expand(*query.shape[:2], -1, -1) for states in (keys, values))
    return scaled_dot_product_attention(query, keys, values, prefill.mask, scale=scale).flatten(0, 1).transpose(0, 1)


def _attend_last(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, layout: _Layout, scale: float
) -> torch.Tensor:
    """Each row's last token against all its pages."""
    rows, heads, dim = query.shape
    scores = _product((query.to(keys.dtype) * scale).index_select(0, layout.owners).view(-1, dim), keys)
    weights = scores.index_select(0, layout.to_grid.view(-1)).view(rows, heads, -1).add_(layout.bias).softmax(-1)
    parts = _product(weights.view(-1, PAGE).index_select(0, layout.from_grid).to(values.dtype), values)
    totals = embedding_bag(layout.to_grid, parts, mode="sum", per_sample_weights=layout.filled.to(parts.dtype))
    return totals.view(rows, heads, -1)


def _product(lines: torch.Tensor, store: torch.Tensor) -> torch.Tensor:
    """Each line times the matrix of its page and key head, which a few lines share.

    A CPU's matrix kernels spend most of such a product rearranging the matrix. `embedding_bag` reads it in place.
    """
    pages, heads, depth, width = store.shape
    if not store.is_cpu:
        return (lines.view(pages, heads, -1, depth) @ store).view(-1, width)
    indices = _matrix_rows(1 << (pages * heads).bit_length(), len(lines) // (pages * heads), depth)
    return embedding_bag(indices[: len(lines)], store.view(-1, width), mode="sum", per_sample_weights=lines)


@lru_cache(maxsize=4)
def _matrix_rows(matrices: int, lines_each: int, depth: int) -> torch.Tensor:
    return torch.arange(matrices * depth, dtype=torch.int32).view(matrices, depth).repeat_interleave(lines_each, 0)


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
        layout = current.layout(visible, query.shape[1], query.device)
        return current.attend(query, key, value, layout, scale)[None], None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, lambda mask_function, **_: mask_function)
