"""Where the tokens of one forward pass belong in the paged cache, worked out on the host.

A pass takes the new tokens of all rows as one sequence: first the prompt tokens of the rows that are being read in
(the prefills), then the last token of every row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from trl_search.engines.paged.cache import PAGE, PageTable

FEWEST_ROWS, FEWEST_PAGES = 16, 64
"""Below these, a GPU's step takes no less time, so padding to them is free."""


class Prefill(NamedTuple):
    row: int
    span: slice
    page_count: int


@dataclass
class Places:
    tokens: np.ndarray
    """Four lines with an entry for each token: its id, its position, the position that the model is told, its page."""
    grid: np.ndarray
    """Each row's pages, and then -1."""
    owners: np.ndarray
    """Two lines with an entry for each page: its row, and which of that row's pages it is."""
    prefills: list[Prefill]

    @classmethod
    def of(cls, tables: Sequence[PageTable], new_ids: Sequence[Sequence[int]]) -> Self:
        """`tables` are all that own pages, and have room for their `new_ids`."""
        prefills: list[Prefill] = []
        places: list[tuple[PageTable, int, int]] = []
        last_places = []
        grid = np.full((len(tables), max(len(table.pages) for table in tables)), -1)
        for row, (table, ids) in enumerate(zip(tables, new_ids, strict=True)):
            if len(ids) > 1:
                prefills.append(Prefill(row, slice(len(places), len(places) + len(ids) - 1), len(table.pages)))
                places += [(table, position, token) for position, token in enumerate(ids[:-1], table.length)]
            last_places.append((table, table.length + len(ids) - 1, ids[-1]))
            grid[row, : len(table.pages)] = table.pages
        tokens = [
            (token, position, position + table.shift, table.pages[position // PAGE])
            for table, position, token in places + last_places
        ]
        filled = np.nonzero(grid >= 0)
        owners = np.empty((2, len(filled[0])), grid.dtype)
        owners[:, grid[filled]] = filled
        return cls(np.array(tokens).T, grid, owners, prefills)

    def arrays(self) -> list[np.ndarray]:
        return [self.tokens, self.grid, self.owners]

    def padded_arrays(self, stored_pages: int) -> list[np.ndarray]:
        """Those of a pass with no prefills, in one of a few shapes, so that a recorded pass can be replayed.

        An added row repeats the last one, and so stores what that stores. No row looks at an added page.
        """
        (rows, width), pages = self.grid.shape, self.owners.shape[1]
        row_order = np.minimum(np.arange(max(FEWEST_ROWS, _round_up(rows))), rows - 1)
        grid = np.full((len(row_order), _round_up(width)), -1)
        grid[:, :width] = self.grid[row_order]
        owners = np.zeros((2, min(stored_pages, max(FEWEST_PAGES, _round_up(pages, steps=4)))), grid.dtype)
        owners[:, :pages] = self.owners
        return [self.tokens[:, row_order], grid, owners]


def _round_up(number: int, steps: int = 1) -> int:
    """To a power of two, or to one of `steps` even steps from one power to the next."""
    step = max(1, (1 << (number - 1).bit_length()) // (2 * steps))
    return -(-number // step) * step
