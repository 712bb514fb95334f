"""Padded batches through `model.generate`, for models that paged attention cannot serve."""

from collections import deque
from typing import Any

import torch
from transformers import GenerationConfig

from trl_search.engines.rows import Row, draw_tokens


class PaddedBatch:
    def __init__(self, model: Any, max_rows: int):
        self.model, self.max_rows = model, max_rows
        self.waiting: deque[Row] = deque()
        self._running: list[Row] = []

    def step(self) -> list[Row]:
        """Sample one batch, until a row reaches its own length limit at the latest. Returns the finished rows."""
        rows = self._running = [self.waiting.popleft() for _ in range(min(self.max_rows, len(self.waiting)))]
        width = max(len(row.ids) for row in rows)
        padded = torch.tensor([[-1] * (width - len(row.ids)) + row.ids for row in rows], device=self.model.device)

        def draw(input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            """Draws with our own sampler, and leaves greedy decoding no other choice."""
            live = [index for index, row in enumerate(rows) if not row.completion]
            scores = torch.zeros_like(logits)
            for index, token in zip(live, draw_tokens(logits[live], [rows[index] for index in live]), strict=True):
                rows[index].append(token)
                scores[index, token] = 1
            return scores

        def done(input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> torch.Tensor:
            return torch.full((len(rows),), all(row.completion for row in rows), device=input_ids.device)

        # Any longer, and the row with the longest prompt could run past the model's last position.
        room = min(len(row.request.ids) + row.request.max_tokens - len(row.ids) for row in rows)
        self.model.generate(
            input_ids=padded.clamp(min=0),
            attention_mask=(padded >= 0).long(),
            generation_config=GenerationConfig(max_new_tokens=room, do_sample=False, use_cache=True),
            logits_processor=[draw],
            stopping_criteria=[done],
            synced_gpus=False,
        )
        self.waiting.extendleft(row for row in reversed(rows) if not row.completion)
        self._running = []
        return [row for row in rows if row.completion]

    def unfinished(self) -> list[Row]:
        return [*self._running, *self.waiting]
