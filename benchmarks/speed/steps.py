"""What the trainers' speed benchmarks share."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import trl.trainer.utils
from transformers import TrainerCallback

from trl_search.packing.model import CPU_HEAD_TILE

QUIET = {"save_strategy": "no", "logging_strategy": "no", "report_to": [], "disable_tqdm": True}


class Clock(TrainerCallback):
    """Adds up the seconds of whole steps."""

    seconds = 0.0

    def on_step_begin(self, *args, **kwargs):
        self.seconds -= time.perf_counter()

    def on_step_end(self, *args, **kwargs):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds += time.perf_counter()


def give_trl_our_head():
    """Our gains in a CPU's LM head, which GPU users will not notice: narrow tiles, and no positions without loss."""
    if not torch.cuda.is_available():
        trl.trainer.utils._use_triton = lambda device: True
        trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE = CPU_HEAD_TILE


def peak_gib():
    return (torch.cuda.max_memory_allocated() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024) / 2**30


def in_own_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()
