"""Run the model on the rows' new tokens: on a GPU as a replayed graph, whenever each row has just one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from trl_search.engines.graphs import Replayer
from trl_search.engines.paged.attention import run_pass
from trl_search.engines.paged.cache import PagedCache, PageTable
from trl_search.engines.paged.places import Places
from trl_search.engines.transfer import upload


class Runner:
    def __init__(self, model: Any, cache: PagedCache, may_replay: bool = True):
        self._cache, self._device = cache, model.device
        self._run = partial(run_pass, model, cache)
        self._replayer = Replayer(self._run, model.device) if may_replay and Replayer.suits(model) else None
        self._stored_pages = 0

    @property
    def replays(self) -> bool:
        return self._replayer is not None and self._replayer.works

    def forward(self, tables: Sequence[PageTable], new_ids: Sequence[Sequence[int]]) -> torch.Tensor:
        """Append `new_ids` to `tables`, which must be all that own pages. Returns the logits after each."""
        for table, ids in zip(tables, new_ids, strict=True):
            self._cache.reserve(table, table.length + len(ids))
        places = Places.of(tables, new_ids)
        if self._replayer and self.replays and not places.prefills:
            if self._stored_pages != len(self._cache.stores[-1]):  # The stores have grown, and so moved.
                self._stored_pages = len(self._cache.stores[-1])
                self._replayer.forget()
            logits = self._replayer(places.padded_arrays(self._stored_pages))[: len(tables)]
        else:
            logits = self._run(upload(places.arrays(), self._device), places.prefills)
        for table, ids in zip(tables, new_ids, strict=True):
            table.length += len(ids)
        return logits
