"""Keys and values of recent prompts and rollouts, so that siblings and forks do not compute them again."""

from bisect import bisect, bisect_left

import numpy as np
import torch


def shared_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class PrefixStore:
    """Copies of pages, by the tokens that they hold. The least recently used go first."""

    def __init__(self, max_entries: int):
        self.max_entries = max_entries
        self._pages: dict[bytes, list[torch.Tensor]] = {}
        self._page_count = 0
        self._sorted: list[bytes] = []
        """In this order, the entry that has the most in common with some ids is next to them."""

    def longest(self, ids: np.ndarray) -> tuple[int, list[torch.Tensor]]:
        """How many leading tokens of `ids` are stored, and pages that begin with them."""
        place = bisect(self._sorted, ids.tobytes())
        if not (neighbours := self._sorted[max(0, place - 1) : place + 1]):
            return 0, []
        length, key = max((shared_length(ids, np.frombuffer(key, ids.dtype)), key) for key in neighbours)
        self._pages[key] = self._pages.pop(key)
        return length, self._pages[key]

    def add(self, ids: np.ndarray, pages: list[torch.Tensor]) -> None:
        key = ids.tobytes()
        place = bisect(self._sorted, key)
        self._sorted.insert(place, key)
        if place and key.startswith(self._sorted[place - 1]):
            self._drop(self._sorted[place - 1])
        self._pages[key] = pages
        self._page_count += len(pages[0])

    def trim(self, max_pages: int) -> None:
        while self._pages and (len(self._pages) > self.max_entries or self._page_count > max_pages):
            self._drop(next(iter(self._pages)))

    def _drop(self, key: bytes) -> None:
        del self._sorted[bisect_left(self._sorted, key)]
        self._page_count -= len(self._pages.pop(key)[0])
