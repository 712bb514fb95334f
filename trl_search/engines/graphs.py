"""Replay a decoding step as a CUDA graph.

A step is some two thousand small kernels, and Python takes several times longer to launch them than a GPU to run them.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from trl_search.engines.transfer import join, split, upload

logger = logging.getLogger(__name__)

MAX_GRAPHS = 64

Step = Callable[[list[torch.Tensor]], torch.Tensor]


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: torch.Tensor
    output: torch.Tensor


class Replayer:
    """Calls `step`, through a graph for each shape of its inputs. A result holds until the next call.

    A graph keeps the addresses of what `step` reads and writes, so call `forget` when any of that moves.
    """

    def __init__(self, step: Step, device: torch.device):
        self.works = True
        """Until it turns out that `step` cannot be replayed. From then on it is just called."""
        self._step, self._device = step, device
        self._outputs: dict[torch.Size, torch.Tensor] = {}
        self.forget()

    def forget(self) -> None:
        self._graphs: dict[tuple[Any, ...], _Graph] = {}
        self._pool = torch.cuda.graph_pool_handle()

    @staticmethod
    def suits(model: Any) -> bool:
        """Whether all of the model is on one CUDA device."""
        return model.device.type == "cuda" and all(weight.device == model.device for weight in model.parameters())

    def __call__(self, arrays: Sequence[np.ndarray]) -> torch.Tensor:
        if not self.works:
            return self._step(upload(arrays, self._device))
        with torch.cuda.device(self._device):
            if (shapes := tuple(array.shape for array in arrays)) not in self._graphs:
                return self._record(shapes, arrays)
            graph, inputs, output = self._graphs[shapes] = self._graphs.pop(shapes)  # Now the most recent.
            inputs.copy_(join(arrays), non_blocking=True)
            graph.replay()
            return output

    def _record(self, shapes: tuple[Any, ...], arrays: Sequence[np.ndarray]) -> torch.Tensor:
        """An ordinary call comes first: it loads the kernels, and gives the result that the graph has to match."""
        inputs, graph = join(arrays).to(self._device), torch.cuda.CUDAGraph()
        with _on_recording_stream(self._device), _noting_waits() as waits:
            expected = self._step(split(inputs, arrays))
        if any("synchronizing CUDA operation" in str(wait.message) for wait in waits):
            self._give_up("its forward pass waits for the GPU")
            return expected

        output = self._outputs.setdefault(expected.shape, torch.empty_like(expected))
        try:
            self._capture(graph, split(inputs, arrays), output)
        except RuntimeError as error:  # Not every kernel can be recorded.
            self._give_up(f"recording a step failed ({error})")
            return expected
        graph.replay()
        if (output - expected).float().norm() <= 0.05 * expected.float().norm():
            self._graphs[shapes] = _Graph(graph, inputs, output)
            if len(self._graphs) > MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
        else:
            self._give_up("a replayed step gave other logits")
            expected = self._step(split(inputs, arrays))  # Overwrites what the replay has stored.
        return expected

    def _capture(self, graph: torch.cuda.CUDAGraph, inputs: list[torch.Tensor], output: torch.Tensor) -> None:
        # Autocast's copies of the weights may be freed while the graph lives.
        uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        with _on_recording_stream(self._device), uncached:
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output.copy_(self._step(inputs))
            finally:
                graph.capture_end()

    def _give_up(self, reason: str) -> None:
        logger.warning("Sampling without CUDA graphs, which is slower: %s.", reason)
        self.works = False


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """CUDA cannot record its default stream, and cuBLAS keeps a workspace for each other stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _on_recording_stream(device: torch.device) -> Iterator[None]:
    torch.cuda.current_stream().synchronize()
    with torch.cuda.stream(stream := _recording_stream(device)):
        yield
    stream.synchronize()


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """A wait would break the recording, and leave CUDA's allocator and generator in a state that nothing can mend."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as noted:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield noted
        finally:
            torch.cuda.set_sync_debug_mode(mode)
