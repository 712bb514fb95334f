"""Fixed batches through `model.generate`, for models whose cache cannot take in a new row."""

from collections import deque
from typing import Any

import torch
from transformers import GenerationConfig

from trl_search.engines.drawing import draw_tokens
from trl_search.engines.generation import Generation
from trl_search.engines.transfer import prompt_inputs


class FixedBatch:
    def __init__(self, model: Any, max_rows: int):
        # PEFT puts virtual tokens before the padding and drops the position ids, so padding would move the prompt.
        has_virtual_tokens = any(config.is_prompt_learning for config in getattr(model, "peft_config", {}).values())
        self.model, self.max_rows = model, 1 if has_virtual_tokens else max_rows
        self.waiting: deque[Generation] = deque()
        self._running: list[Generation] = []

    def step(self) -> list[Generation]:
        """Sample one batch, until a row reaches its own length limit at the latest. Returns the finished rows."""
        rows = self._running = [self.waiting.popleft()]
        images = rows[0].request.images  # Each model batches images in its own way, so those rows go alone.
        while not images and self.waiting and not self.waiting[0].request.images and len(rows) < self.max_rows:
            rows.append(self.waiting.popleft())
        width = max(len(row.ids) for row in rows)
        padded = torch.tensor(
            [[-1] * (width - len(row.ids)) + list(row.ids) for row in rows], device=self.model.device
        )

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

        inputs = prompt_inputs(self.model, rows[0].ids, images)
        # Any longer, and the row with the longest prompt could run past the model's last position.
        room = min(len(row.request.ids) + row.request.max_tokens - len(row.ids) for row in rows)
        self.model.generate(
            **inputs | {"input_ids": padded.clamp(min=0), "attention_mask": (padded >= 0).long()},
            generation_config=GenerationConfig(max_new_tokens=room, do_sample=False, use_cache=True),
            logits_processor=[draw],
            stopping_criteria=[done],
            synced_gpus=False,
        )
        self.waiting.extendleft(row for row in reversed(rows) if not row.completion)
        self._running = []
        return [row for row in rows if row.completion]

    def unfinished(self) -> list[Generation]:
        return [*self._running, *self.waiting]
