"""Continuous batching in transformers' own cache, for models that paged attention cannot serve."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.nn.functional import pad
from transformers import DynamicCache

from trl_search.engines.architecture import position_shift, run_forward
from trl_search.engines.base import Images
from trl_search.engines.drawing import draw_tokens
from trl_search.engines.generation import Generation
from trl_search.engines.transfer import prompt_inputs, upload

_JOINABLE_LAYERS = {
    "DummyLayer",
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
}
"""Those that hold nothing but keys and values, and states of a fixed size."""


class PaddedBatch:
    """A new row is read alone, and its cache then takes the place that a finished row has left."""

    def __init__(self, model: Any, max_rows: int):
        self.model, self.max_rows = model, max_rows
        self.waiting: deque[Generation] = deque()
        self._running: list[Generation] = []
        self._rectangle: _Rectangle | None = None

    def step(self) -> list[Generation]:
        """Give every running row one more token, and return those that are finished."""
        parts = (
            [self._rectangle.advance(self.model, [row.ids[-1] for row in self._running])] if self._rectangle else []
        )
        read: dict[bytes, _Rectangle] = {}
        while self.waiting and len(self._running) < self.max_rows:
            self._running.append(row := self.waiting.popleft())
            if (key := row.identity().tobytes()) not in read:
                read[key] = _Rectangle.read(self.model, row.ids, row.request.images)
            parts.append(read[key])
        rectangle = _Rectangle.join(parts) if read else parts[0]

        rows = self._running
        for row, token in zip(rows, draw_tokens(rectangle.logits, rows), strict=True):
            row.append(token)
        live = [index for index, row in enumerate(rows) if not row.completion]
        self._rectangle = rectangle.keep(live) if live else None
        self._running = [rows[index] for index in live]
        return [row for row in rows if row.completion]

    def unfinished(self) -> list[Generation]:
        return [*self._running, *self.waiting]


@dataclass
class _Rectangle:
    """Rows in one cache, each padded on the left to the length of the longest."""

    cache: DynamicCache
    lengths: list[int]
    shifts: list[int]
    logits: torch.Tensor

    @classmethod
    def read(cls, model: Any, ids: Sequence[int], images: Images | None = None) -> Self:
        cache, inputs = DynamicCache(config=model.config), prompt_inputs(model, ids, images)
        if not images:  # Or a vision-language model would go on from the positions of its last image.
            inputs["position_ids"] = torch.arange(len(ids), device=model.device)[None]
        logits = run_forward(model, cache, inputs)[:, -1]
        return cls(cache, [len(ids)], [position_shift(model) if images else 0], logits)

    def advance(self, model: Any, tokens: list[int]) -> Self:
        ids, lengths, shifts = upload([tokens, self.lengths, self.shifts], model.device)
        mask = torch.arange(max(self.lengths), -1, -1, device=model.device) <= lengths[:, None]
        inputs = {
            "input_ids": ids[:, None],
            "attention_mask": mask.long(),
            "position_ids": (lengths + shifts)[:, None],
        }
        self.logits = run_forward(model, self.cache, inputs)[:, -1]
        self.lengths = [length + 1 for length in self.lengths]
        return self

    def keep(self, rows: list[int]) -> _Rectangle:
        if len(rows) == len(self.lengths):
            return self
        self.cache.reorder_cache(torch.tensor(rows))
        lengths, shifts = ([values[row] for row in rows] for values in (self.lengths, self.shifts))
        return self.join([_Rectangle(self.cache, lengths, shifts, self.logits)])

    @classmethod
    def join(cls, parts: Sequence[_Rectangle]) -> Self:
        """Takes over the first part's cache, and makes it exactly as wide as the longest row."""
        lengths = [length for part in parts for length in part.lengths]
        for layers in zip(*(part.cache.layers for part in parts), strict=True):
            _join_layers(layers, max(lengths))
        shifts = [shift for part in parts for shift in part.shifts]
        return cls(parts[0].cache, lengths, shifts, torch.cat([part.logits for part in parts]))


def _join_layers(layers: Sequence[Any], width: int) -> None:
    first = layers[0]
    if type(first).__name__ not in _JOINABLE_LAYERS:
        raise NotImplementedError(f"its cache has a {type(first).__name__}")
    if hasattr(first, "keys"):
        if first.is_sliding:
            first.cumulative_length, width = width, min(width, first.sliding_window - 1)
        for name in ("keys", "values"):
            parts = [getattr(layer, name) for layer in layers]
            setattr(first, name, torch.cat([pad(part, (0, 0, width - part.shape[-2], 0)) for part in parts]))
    for name in ("conv_states", "recurrent_states"):
        for index, state in getattr(first, name, {}).items():
            if state is not None:
                getattr(first, name)[index] = torch.cat([getattr(layer, name)[index] for layer in layers])


def try_padding(model: Any, ids: list[int]) -> torch.Tensor:
    """The logits after `ids`, from a row that joins a longer one and outlives it."""
    rectangle = _Rectangle.join([_Rectangle.read(model, ids[::-1]), _Rectangle.read(model, ids[:-2])])
    return rectangle.advance(model, [ids[0], ids[-2]]).keep([1]).advance(model, ids[-1:]).logits[0]
