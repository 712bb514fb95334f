"""Continuous batching: a finished row gives its place to a waiting one at the very next token."""

from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from trl_search.engines.base import Images
from trl_search.engines.drawing import draw_tokens
from trl_search.engines.generation import Generation
from trl_search.engines.paged.cache import PagedCache, PageTable, pages_for
from trl_search.engines.paged.images import ImagePrompt, read_image_prompt
from trl_search.engines.paged.prefixes import PrefixStore
from trl_search.engines.paged.runner import Runner

PREFILL_TOKENS = 4096
"""Prompt tokens in one forward pass, which bounds its activations."""

PREFILL_STEPS = 3
"""A step with prefills cannot be replayed, and so takes as long as this many more steps that can."""

WORTH_WAITING = 4
"""Shared tokens for which a row waits a step, to copy them from the row that is computing them."""


class ContinuousBatch:
    """The rows in progress on a model that uses paged attention, within `max_pages` of cache.

    Running rows may take seven eighths of it, and recent prefixes have what they leave.
    `like` is the cache of a trial, and `attention` the model's own implementation.
    """

    def __init__(self, model: Any, max_rows: int, max_pages: int, like: PagedCache, attention: str):
        self.model, self.max_rows, self.max_pages = model, max_rows, max_pages
        self.waiting: deque[Generation] = deque()
        self._running: dict[Generation, PageTable] = {}
        self._cache = PagedCache(like, max_pages * 7 // 8)
        self._runner = Runner(model, self._cache)
        self._idle_places = 0
        """Summed over the steps for which a prefill has been put off."""
        self._attention = attention
        self._image_prompts: WeakKeyDictionary[Images, ImagePrompt] = WeakKeyDictionary()
        self._prefixes = PrefixStore(2 * max_rows)

    def step(self) -> list[Generation]:
        """Give every running row one more token, and return those that are finished."""
        self._make_room()
        self._admit()
        self._trim_prefixes(self._pages_needed())
        rows, tables = list(self._running), list(self._running.values())
        new_ids = [row.ids[table.length : table.length + PREFILL_TOKENS] for row, table in self._running.items()]
        logits = self._runner.forward(tables, new_ids)

        ready = [index for index, row in enumerate(rows) if tables[index].length == len(row.ids)]
        if len(ready) < len(rows):
            logits = logits[ready]
        tokens = draw_tokens(logits, [rows[index] for index in ready]) if ready else []
        for index, token in zip(ready, tokens, strict=True):
            rows[index].append(token)
        pages_needed = self._pages_needed()
        for index in ready:
            if rows[index].completion or len(new_ids[index]) > WORTH_WAITING:
                self._prefixes.add(rows[index].identity()[:-1], self._cache.read(tables[index].pages))
                self._trim_prefixes(pages_needed)
        finished = [row for row in rows if row.completion]
        self._release(finished)
        return finished

    def unfinished(self) -> list[Generation]:
        return [*self._running, *self.waiting]

    def _release(self, rows: list[Generation]) -> None:
        """Moving pages can run out of memory, and until it is done the rows must count as `unfinished`."""
        self._cache.release([self._running[row] for row in rows])
        for row in rows:
            del self._running[row]

    def _pages_needed(self) -> int:
        return sum(pages_for(len(row.ids)) for row in self._running)

    def _trim_prefixes(self, pages_needed: int) -> None:
        self._prefixes.trim(self.max_pages - self._cache.size_for(pages_needed))

    def _make_room(self) -> None:
        """When the cache is full, the newest rows go back to wait. They keep their tokens."""
        while len(self._running) > 1 and self._pages_needed() > self._cache.max_pages:
            self._release([row := next(reversed(self._running))])
            self.waiting.appendleft(row)

    def _admit(self) -> None:
        prefilling = [
            row.identity().tobytes() for row, table in self._running.items() if len(row.ids) - table.length > 1
        ]
        tokens = PREFILL_TOKENS * len(prefilling)
        pages_needed = self._pages_needed()
        postponed: list[Generation] = []
        while self.waiting and len(self._running) + len(postponed) < self.max_rows and tokens < PREFILL_TOKENS:
            # One spare page a row, or the row just admitted would be sent back a few tokens later.
            wanted = pages_needed + pages_for(len(self.waiting[0].ids)) + len(self._running)
            if self._running and wanted > self._cache.max_pages:
                break
            ids = self.waiting[0].identity()
            known, pages = self._prefixes.longest(ids[:-1])
            if len(ids) - known > 1 and not tokens and self._puts_off_prefills():
                break
            row = self.waiting.popleft()
            if not row.request.images and _one_shares(prefilling, ids, known + WORTH_WAITING + 2):
                postponed.append(row)
                continue
            table = self._running[row] = PageTable(length=known)
            pages_needed += pages_for(len(ids))
            if images := row.request.images:
                if images not in self._image_prompts:
                    self._image_prompts[images] = read_image_prompt(self.model, row.ids, images, self._attention)
                table.shift = self._image_prompts[images].shift
                if known < images.prompt_length - 1:
                    known = table.length = images.prompt_length - 1
                    pages = self._image_prompts[images].pages
            if known:
                self._trim_prefixes(pages_needed)
                self._cache.reserve(table, known)
                self._cache.write(table.pages, pages)
            if len(ids) - known > 1:
                prefilling.append(ids.tobytes())
                tokens += len(ids) - known
        self.waiting.extendleft(reversed(postponed))

    def _puts_off_prefills(self) -> bool:
        """They are gathered until the empty places have cost as much as a step with prefills would."""
        self._idle_places += min(len(self.waiting), self.max_rows - len(self._running))
        if self._runner.replays and self._idle_places < PREFILL_STEPS * len(self._running):
            return True
        self._idle_places = 0
        return False


def _one_shares(others: list[bytes], ids: np.ndarray, length: int) -> bool:
    """Whether one of `others` begins with the first `length` of `ids`."""
    beginning = ids[:length].tobytes()
    return len(ids) >= length and any(other.startswith(beginning) for other in others)


def try_paging(model: Any, cache: PagedCache, ids: list[int]) -> torch.Tensor:
    """The logits after `ids`, which arrive in pieces and beside another row's.

    That exposes any layer that mixes tokens outside attention.
    """
    runner, tables = Runner(model, cache, may_replay=False), [PageTable(), PageTable()]
    for piece in (ids[:-3], ids[-3:-1], ids[-1:]):
        logits = runner.forward(tables, [piece[::-1] + ids[:1], piece])
    return logits[1]
