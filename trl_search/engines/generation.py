"""A request while the transformers engine works on it, and the drawing of its tokens."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from trl_search.engines.base import Completion, Request
from trl_search.errors import RunError


class Generation:
    def __init__(self, key: int, request: Request, tokenizer: Any):
        self.key, self.request = key, request
        self.ids = list(request.ids)
        self.rng = random.Random(request.seed)
        self.completion: Completion | None = None
        self._sampled: list[int] = []
        self._tokenizer = tokenizer

    def identity(self) -> np.ndarray:
        """The ids, changed so that rows have a prefix in common only if they have the same images too."""
        ids = np.array(self.ids)
        if self.request.images:
            ids[0] = ~abs(hash(tuple(self.request.images.files)))
        return ids

    def append(self, token: int) -> None:
        """Add a drawn token, and set `completion` if it is the last."""
        self.ids.append(token)
        request, sampling = self.request, self.request.sampling
        self._sampled.append(token)
        stopped = token in sampling.stop_ids
        if sampling.stop_strings and not stopped:
            reach = max(len(stop.encode()) for stop in sampling.stop_strings)
            tail = self._tokenizer.decode(self._sampled[-reach - 1 :])
            stopped = any(stop in tail for stop in sampling.stop_strings)
        if stopped or len(self._sampled) >= request.max_tokens:
            self.completion = Completion.of(request, self._sampled, truncated=not stopped)


def draw_tokens(logits: torch.Tensor, rows: Sequence[Generation]) -> list[int]:
    """One token for each row, with the row's own settings and random numbers, whatever else is in the batch.

    Sorting the vocabulary for top-p or top-k would cost as much as the model. Instead a token is drawn freely and
    kept if it lies inside the cut. If not, it and everything less likely are ruled out, and the row draws again.
    """
    settings = [row.request.sampling for row in rows]
    if banned := {token for setting in settings for token in setting.banned_ids}:
        logits = logits.index_fill(1, torch.tensor(list(banned), device=logits.device), -torch.inf)
    if not any(setting.temperature for setting in settings):
        return logits.argmax(-1).tolist()

    def column(values: list[float]) -> torch.Tensor:
        return torch.tensor(values, device=logits.device, dtype=torch.float32)[:, None]

    probs = (logits.float() / column([setting.temperature or 1.0 for setting in settings])).softmax(-1)
    top_k = column([(setting.top_k or torch.inf) if setting.temperature else 1 for setting in settings])
    top_p = column([setting.top_p if setting.top_p < 1 else torch.inf for setting in settings])
    cut = any(setting.top_k or setting.top_p < 1 or not setting.temperature for setting in settings)

    tokens = torch.empty(len(rows), dtype=torch.long, device=logits.device)
    undecided = torch.arange(len(rows), device=logits.device)
    while len(undecided):
        cumulative = probs.cumsum(-1)
        if cumulative[:, -1].isnan().any():
            raise RunError("The model's logits are not numbers. Try `dtype` bfloat16 or float32.")
        chance = column([1 - rows[index].rng.random() for index in undecided.tolist()])
        drawn = torch.searchsorted(cumulative, chance * cumulative[:, -1:])
        tokens[undecided] = drawn[:, 0]
        if not cut:
            break
        likelier = probs > probs.gather(1, drawn)
        probs = probs * likelier
        outside = (probs.sum(-1, True) >= top_p[undecided]) | (likelier.sum(-1, True) >= top_k[undecided])
        undecided, probs = undecided[outside[:, 0]], probs[outside[:, 0]]
    return tokens.tolist()
