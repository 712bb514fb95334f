"""Count what a method spends, in the same way for every method."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self
from unittest.mock import patch

import torch

from trl_search.engines.graphs import Replayer


class Meter:
    """Seconds, and FLOPs: 2 for each parameter and token that enters a model, or 6 if it has a gradient.

    An adapter's gradient makes it 4, since the model's own weights then get none.

    Tokens are counted where they are embedded. So padding, prompts and a reference model are paid for, and a token
    that is cached or shared is paid for once.
    """

    def __init__(self, parameters: int):
        self._parameters = parameters

    def __enter__(self) -> Self:
        embed, replay = torch.nn.Embedding.forward, Replayer.__call__

        def counted_embedding(layer, ids):
            with_gradient = 6 if layer.weight.requires_grad else 4
            self.flops += self._parameters * ids.numel() * (with_gradient if torch.is_grad_enabled() else 2)
            return embed(layer, ids)

        def counted_replay(replayer, arrays):  # A CUDA graph runs none of the model's Python.
            flops, logits = self.flops, replay(replayer, arrays)
            self.flops = flops + 2 * self._parameters * len(logits)
            return logits

        self._patches = ExitStack()
        self._patches.enter_context(patch.object(torch.nn.Embedding, "forward", counted_embedding))
        self._patches.enter_context(patch.object(Replayer, "__call__", counted_replay))
        self.restart()
        return self

    def __exit__(self, *error) -> None:
        self._patches.close()

    def restart(self) -> None:
        self.flops, self._started = 0, time.perf_counter()

    @property
    def seconds(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter() - self._started

    @contextmanager
    def paused(self) -> Iterator[None]:
        flops, seconds = self.flops, self.seconds
        yield
        self.flops, self._started = flops, time.perf_counter() - seconds
