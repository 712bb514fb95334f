import gc
import time

import torch

from benchmarks.hardware import DEVICE


class Meter:
    """The seconds that a `with` block takes and, on a GPU, the most bytes that it adds to those in use before."""

    def __enter__(self):
        if DEVICE == "cuda":
            gc.collect()
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        self._before, self._started = torch.cuda.memory_allocated(), time.perf_counter()
        return self

    def __exit__(self, *_):
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self._started
        self.bytes = torch.cuda.max_memory_allocated() - self._before


def ratios(ours, theirs):
    speed = f"{theirs.seconds / ours.seconds:.2f}x the speed ({ours.seconds:.2f} s against {theirs.seconds:.2f})"
    if not theirs.bytes:
        return speed
    gibibytes = f"{ours.bytes / 2**30:.1f} GiB beyond the weights, against {theirs.bytes / 2**30:.1f}"
    return f"{speed}, {ours.bytes / theirs.bytes:.2f}x the memory ({gibibytes})"
