"""Keep attention off cuDNN, which builds a graph for every new shape. Our shapes seldom come twice."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_lock = threading.Lock()
_users = 0
_was_enabled = True


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """The switch is one for the whole process, and a judge samples on another thread. So the last user restores it."""
    global _users, _was_enabled
    with _lock:
        if not _users:
            _was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
        _users += 1
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                torch.backends.cuda.enable_cudnn_sdp(_was_enabled)
