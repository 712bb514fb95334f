"""Every entry of a benchmark, ours or not, gets the best device here in its best precision."""

import torch

from trl_search.precision import best_dtype, computes_in_bf16

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = best_dtype(DEVICE)
TRAINING = {"use_cpu": DEVICE == "cpu", "bf16": computes_in_bf16(DEVICE)}
SERVING = ["--dtype", str(DTYPE).removeprefix("torch.")]


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=TRAINING["bf16"])
