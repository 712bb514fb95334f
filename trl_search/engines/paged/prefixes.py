"""Keys and values of recent prompts and rollouts, so that siblings and forks do not compute them again."""

import numpy as np
import torch


def shared_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class PrefixStore:
    """Copies of pages, by the tokens that they hold. The least recently used go first."""

    def __init__(self, max_entries: int, max_pages: int):
        self.max_entries, self.max_pages = max_entries, max_pages
        self._entries: list[tuple[np.ndarray, list[torch.Tensor]]] = []

    def longest(self, ids: np.ndarray) -> tuple[int, list[torch.Tensor]]:
        """How many leading tokens of `ids` are stored, and pages that begin with them."""
        if not self._entries:
            return 0, []
        length, index = max((shared_length(ids, stored), index) for index, (stored, _) in enumerate(self._entries))
        self._entries.append(self._entries.pop(index))
        return length, self._entries[-1][1]

    def add(self, ids: np.ndarray, pages: list[torch.Tensor]) -> None:
        self._entries = [entry for entry in self._entries if shared_length(ids, entry[0]) < len(entry[0])]
        self._entries.append((ids, pages))
        del self._entries[: -self.max_entries]
        while sum(len(pages[0]) for _, pages in self._entries) > self.max_pages:
            del self._entries[0]
