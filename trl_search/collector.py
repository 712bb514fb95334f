"""Keep Python's garbage collector off the objects that were there before a run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_sparing = False


@contextmanager
def sparing_old_objects() -> Iterator[None]:
    """Trees make the collector run often, and each full pass would go through all that torch has imported."""
    global _sparing
    # Counting visits every frozen object, so the flag is asked first. Python itself may start with a few hundred.
    if _sparing or gc.get_freeze_count() > 10_000:
        yield
        return
    gc.freeze()
    _sparing = True
    try:
        yield
    finally:
        _sparing = False
        gc.unfreeze()
