"""On a GPU, transformers fetches kernels from the Hub as it loads any model, and fails if the Hub is out of reach."""

import logging
import os
from functools import cache
from importlib.util import find_spec

logger = logging.getLogger(__name__)


@cache
def avoid_unreachable_kernels() -> None:
    """Call before a model is loaded. If need be it sets transformers' own switch, which child processes inherit."""
    import torch

    if "USE_HUB_KERNELS" in os.environ or not torch.cuda.is_available() or not find_spec("kernels"):
        return
    from kernels import get_kernel

    try:
        get_kernel("kernels-community/rotary", version=2)  # Nearly every model asks for this one.
    except FileNotFoundError:  # There is no build for this machine, which transformers takes in its stride.
        pass
    except Exception:  # Being offline, a proxy and a mirror each fail in a way of their own.
        logger.info("The Hub's kernels cannot be fetched, so models run on torch's own.")
        os.environ["USE_HUB_KERNELS"] = "NO"
