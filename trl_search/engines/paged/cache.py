"""A key-value cache in pages.

transformers' caches are rectangles: every row is as long as the longest, and a search's rows differ severalfold.
Here each row owns just the pages that it fills.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import torch

PAGE = 64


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
    """Two stores a layer, on the layer's device: keys `[page, head, dim, PAGE]` and values `[page, head, PAGE, dim]`.

    The pages in use are always the first ones, so that attention reads them where they lie.
    """

    def __init__(self, like: PagedCache | None = None, max_pages: int = 1 << 30):
        """Without a cache to be `like`, it learns the layers' shapes in its first forward pass."""
        self.stores: list[torch.Tensor] = [torch.zeros_like(store[:1]) for store in like.stores] if like else []
        self.owners: list[PageTable] = []
        self.max_pages = max_pages

    def size_for(self, pages: int) -> int:
        """The pages that have memory once `pages` are in use. The stores double, and never shrink."""
        return max(len(self.stores[-1]), pages, min(1 << pages.bit_length(), self.max_pages))

    def page_bytes(self) -> Counter[torch.device]:
        sizes: Counter[torch.device] = Counter()
        for store in self.stores:
            sizes[store.device] += store[0].nbytes
        return sizes

    def reserve(self, table: PageTable, tokens: int) -> None:
        """Give `table` enough pages for `tokens` in all."""
        while len(table.pages) * PAGE < tokens:
            table.pages.append(len(self.owners))
            self.owners.append(table)
        if self.stores and len(self.owners) > len(self.stores[-1]):
            size = self.size_for(len(self.owners))
            for index, store in enumerate(self.stores):
                self.stores[index] = store.new_zeros(size, *store.shape[1:])
                self.stores[index][: len(store)] = store

    def release(self, tables: Collection[PageTable]) -> None:
        """Take back the pages of `tables`, and fill the gaps from the end."""
        freed = {page for table in tables for page in table.pages}
        used = len(self.owners) - len(freed)
        gaps = [page for page in freed if page < used]
        movers = [page for page in range(used, len(self.owners)) if page not in freed]
        for gap, mover in zip(gaps, movers, strict=True):
            owner = self.owners[gap] = self.owners[mover]
            owner.pages[owner.pages.index(mover)] = gap
        del self.owners[used:]
        if gaps:
            self.write(gaps, self.read(movers))

    def read(self, pages: list[int]) -> list[torch.Tensor]:
        index = self._on_each_device(pages)
        return [store.index_select(0, index[store.device]) for store in self.stores]

    def write(self, pages: list[int], contents: list[torch.Tensor]) -> None:
        index = self._on_each_device(pages)
        for store, content in zip(self.stores, contents, strict=True):
            store.index_copy_(0, index[store.device], content[: len(pages)].to(store.dtype))

    def _on_each_device(self, pages: list[int]) -> dict[torch.device, torch.Tensor]:
        return {device: torch.tensor(pages, device=device) for device in {store.device for store in self.stores}}
