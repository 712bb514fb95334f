"""A request while the transformers engine works on it."""

import random
from array import array
from typing import Any

import numpy as np

from trl_search.engines.base import Completion, Request


class Generation:
    def __init__(self, key: int, request: Request, tokenizer: Any):
        self.key, self.request = key, request
        self.ids = array("q", request.ids)
        """The request's, then the sampled ones. NumPy reads an array at once, and a list item by item."""
        self.rng = random.Random(request.seed)
        self.completion: Completion | None = None
        self._tokenizer = tokenizer

    @property
    def sampled(self) -> array[int]:
        return self.ids[len(self.request.ids) :]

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
        stopped = token in sampling.stop_ids
        if sampling.stop_strings and not stopped:
            reach = max(len(stop.encode()) for stop in sampling.stop_strings)
            tail = self._tokenizer.decode(self.sampled[-reach - 1 :].tolist())
            stopped = any(stop in tail for stop in sampling.stop_strings)
        if stopped or len(self.ids) - len(request.ids) >= request.max_tokens:
            self.completion = Completion.of(request, self.sampled.tolist(), truncated=not stopped)
