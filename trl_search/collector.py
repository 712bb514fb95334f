"""Keep Python's garbage collector off the objects that were there before a run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def sparing_old_objects() -> Iterator[None]:
    """Trees make the collector run often, and each full pass would go through all that torch has imported."""
    if gc.get_freeze_count() > 10_000:  # Someone else sees to it. Python itself may start with a few hundred.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
