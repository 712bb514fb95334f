"""Attention over a paged key-value cache, plugged into transformers' own models.

transformers' caches are rectangles: every row is as long as the longest, and a search's rows differ severalfold.
Here each row owns just the pages that it fills, and one forward pass takes the new tokens of all rows end to end.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

PAGE = 64
ATTENTION = "trl_search_pages"


@dataclass(eq=False)
class PageTable:
    """The pages of one row, in order, and how many tokens they hold."""

    pages: list[int] = field(default_factory=list)
    length: int = 0
    shift: int = 0
    """Added to the positions that the model is told."""


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class PagedCache:
    """Each layer's keys and values as `[page, head, PAGE, dim]`. The pages in use are always the first ones.

    Keys are float32 whatever the model's dtype: some models' attention scores are too large for bfloat16 to rank.
    """

    def __init__(self, like: "PagedCache | None" = None, max_pages: int = 1 << 30):
        """Without a cache to be `like`, it learns the layers' shapes in its first forward pass."""
        self.stores: list[torch.Tensor] = [torch.zeros_like(store[:1]) for store in like.stores] if like else []
        self.owners: list[PageTable] = []
        self.max_pages = max_pages

    @property
    def page_bytes(self) -> int:
        return sum(store[0].nbytes for store in self.stores)

    def reserve(self, table: PageTable, tokens: int) -> None:
        """Give `table` enough pages for `tokens` in all."""
        while len(table.pages) < pages_for(tokens):
            table.pages.append(len(self.owners))
            self.owners.append(table)
        if self.stores and len(self.owners) > len(self.stores[-1]):
            size = max(len(self.owners), min(len(self.owners) * 3 // 2, self.max_pages))
            for index, store in enumerate(self.stores):
                self.stores[index] = torch.cat([store, store.new_zeros(size - len(store), *store.shape[1:])])

    def release(self, table: PageTable) -> None:
        """Take back a table's pages, and fill the gaps from the end."""
        used = len(self.owners) - len(table.pages)
        gaps = [page for page in table.pages if page < used]
        movers = [page for page in range(used, len(self.owners)) if self.owners[page] is not table]
        for gap, mover in zip(gaps, movers, strict=True):
            owner = self.owners[gap] = self.owners[mover]
            owner.pages[owner.pages.index(mover)] = gap
        del self.owners[used:]
        if gaps:
            self.write(gaps, self.read(movers))

    def read(self, pages: list[int]) -> list[torch.Tensor]:
        index = torch.tensor(pages, device=self.stores[0].device)
        return [store.index_select(0, index) for store in self.stores]

    def write(self, pages: list[int], contents: list[torch.Tensor]) -> None:
        index = torch.tensor(pages, device=self.stores[0].device)
        for store, content in zip(self.stores, contents, strict=True):
            store.index_copy_(0, index, content[: len(pages)].to(store.dtype))

    def forward(self, model: Any, tables: Sequence[PageTable], new_ids: Sequence[list[int]]) -> torch.Tensor:
        """Append `new_ids` to `tables`, which must be all that own pages. Returns the logits after each."""
        for table, ids in zip(tables, new_ids, strict=True):
            self.reserve(table, table.length + len(ids))
        current = _Pass(self, tables, [len(ids) for ids in new_ids], model.device)
        _PASS.set(current)
        input_ids = torch.tensor([[token for ids in new_ids for token in ids]], device=model.device)
        # The class's own forward: trainers wrap the instance's, and DeepSpeed hooks a collective onto calling it.
        logits = (
            type(model)
            .forward(
                model,
                input_ids=input_ids,
                attention_mask=torch.ones_like(input_ids),
                position_ids=(current.positions + current.shifts)[None],
                logits_to_keep=current.last,
                use_cache=False,
            )
            .logits
        )
        _PASS.set(None)
        for table, ids in zip(tables, new_ids, strict=True):
            table.length += len(ids)
        return logits[0]


class _Pass:
    """Where the tokens of one forward pass belong. Worked out once, and used by every layer."""

    def __init__(self, cache: PagedCache, tables: Sequence[PageTable], counts: list[int], device: torch.device):
        self.cache, self.calls = cache, 0
        self.prefills: list[tuple[slice, torch.Tensor]] = []
        positions: list[int] = []
        shifts, pages, last = [], [], []
        owner, first = [0] * len(cache.owners), [0] * len(cache.owners)
        for row, (table, count) in enumerate(zip(tables, counts, strict=True)):
            if count > 1:
                span = slice(len(positions), len(positions) + count - 1)
                self.prefills.append((span, torch.tensor(table.pages, device=device)))
            for position in range(table.length, table.length + count):
                positions.append(position)
                pages.append(table.pages[position // PAGE])
            shifts += [table.shift] * count
            last.append(len(positions) - 1)
            for rank, page in enumerate(table.pages):
                owner[page], first[page] = row, rank * PAGE
        self.positions, self.shifts, self.pages, self.last, self.owner, starts = (
            torch.tensor(values, device=device) for values in (positions, shifts, pages, last, owner, first)
        )
        self.offsets = self.positions % PAGE
        self.asker = self.last[self.owner]
        self.page_positions = starts[:, None] + torch.arange(PAGE, device=device)

    def masks(self, visible: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        """A bias over all pages for the rows' last tokens, then a mask for each prefill.

        `visible` is the model's own rule for a kind of layer, so sliding windows and chunks hold.
        """
        zero = self.positions.new_zeros(())
        seen = visible(zero, zero, self.positions[self.asker, None], self.page_positions)
        prefills = [
            visible(zero, zero, self.positions[span, None], self.page_positions[pages].view(1, -1))
            for span, pages in self.prefills
        ]
        return [torch.where(seen, 0.0, -torch.inf)[:, None, None], *prefills]

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, masks: list[torch.Tensor], scale: float
    ) -> torch.Tensor:
        """All of shape `[token, head, dim]`."""
        keys, values = self._store(key.float()), self._store(value)
        output = self._attend_last(query.float() * scale, keys, values, masks[0]).to(value.dtype)
        if not self.prefills:
            return output
        output = output.new_empty(len(query), *output.shape[1:]).index_copy_(0, self.last, output)
        for (span, pages), mask in zip(self.prefills, masks[1:], strict=True):
            past_keys, past_values = (
                store[pages].transpose(0, 1).flatten(1, 2)[None].to(value.dtype) for store in (keys, values)
            )
            asking = query[span].transpose(0, 1)[None].to(value.dtype)
            attended = scaled_dot_product_attention(asking, past_keys, past_values, mask, scale=scale, enable_gqa=True)
            output[span] = attended[0].transpose(0, 1)
        return output

    def _store(self, states: torch.Tensor) -> torch.Tensor:
        stores = self.cache.stores
        if self.calls == len(stores):
            stores.append(states.new_zeros(len(self.owner), states.shape[1], PAGE, states.shape[2]))
        store = stores[self.calls]
        self.calls += 1
        store[self.pages, :, self.offsets] = states
        return store[: len(self.owner)]

    def _attend_last(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, bias: torch.Tensor
    ) -> torch.Tensor:
        """Each row's last token against all its pages: one product over every page, then a softmax across a row's."""
        rows, owner = len(self.last), self.owner
        scores = (query.index_select(0, self.asker).unflatten(1, (keys.shape[1], -1)) @ keys.mT).add_(bias)
        page_peaks = scores.amax(-1, keepdim=True)
        peaks = page_peaks.new_full((rows, *page_peaks.shape[1:]), -torch.inf)
        peaks.scatter_reduce_(0, owner.view(-1, 1, 1, 1).expand_as(page_peaks), page_peaks, "amax")
        weights = scores.sub_(peaks.index_select(0, owner)).exp_()
        parts = torch.cat([weights.to(values.dtype) @ values, weights.sum(-1, keepdim=True)], -1).flatten(1, 2)
        totals = parts.new_zeros(rows, *parts.shape[1:]).index_add_(0, owner, parts)
        return totals[..., :-1] / totals[..., -1:]


_PASS: ContextVar[Any] = ContextVar("pass")


def _attention(
    module: Any, query: Any, key: Any, value: Any, masks: Any, scaling: float | None = None, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    for extra in ("softcap", "s_aux", "position_bias", "indices"):
        if kwargs.get(extra) is not None:
            raise NotImplementedError(f"its attention uses `{extra}`")
    states = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    with torch.autocast(query.device.type, enabled=False):
        return _PASS.get().attend(*states, masks, scaling or query.shape[-1] ** -0.5)[None], None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, lambda mask_function, **_: _PASS.get().masks(mask_function))
