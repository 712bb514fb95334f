"""A stage of `improve` ends when `improve` does, however that was killed. Else it would hold on to the GPU."""

import os
import threading
from contextlib import suppress

PARENT = "TRL_SEARCH_PARENT"
"""The variable with the id of the process that launched this one."""


def end_with_parent() -> None:
    def watch(pid: int) -> None:
        import psutil

        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).wait()
        for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    if pid := os.environ.pop(PARENT, None):
        threading.Thread(target=watch, args=[int(pid)], daemon=True).start()
