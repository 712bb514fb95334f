"""How much memory a device has left, and how much of it the transformers engine takes."""

import os

import psutil
import torch


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def cache_memory(device: torch.device) -> float:
    """Bytes for keys and values. The host's memory is shared with other ranks, and running out of it is fatal."""
    share = 0.85 if device.type == "cuda" else 0.7 / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return share * free_memory(device)
