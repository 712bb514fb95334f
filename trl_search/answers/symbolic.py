"""Compare expressions with Math-Verify, in processes that end themselves when an expression takes too long."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

TIME_LIMIT = 5.0

may_wait = ContextVar("may_wait", default=True)
"""While it is false, a comparison that needs another process raises `WouldWait`."""


class WouldWait(Exception):
    pass


class _Worker:
    def __init__(self) -> None:
        # Run by path, and not through multiprocessing, which would import the user's script and fail in daemons.
        command = [sys.executable, "-P", str(Path(__file__).with_name("symbolic_worker.py"))]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        if not self._ask(["1", "1", 120]):
            raise RuntimeError("The process that runs Math-Verify did not start.")

    def _ask(self, question: list[str | float]) -> str:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(question), file=self.process.stdin, flush=True)
        return self.process.stdout.readline()

    def compare(self, given: str, reference: str) -> bool | None:
        """`None` if the process ran out of time, and is gone."""
        reply = self._ask([given, reference, TIME_LIMIT])
        return json.loads(reply) if reply else None

    def close(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError):
            self.process.communicate()


class _Pool:
    def __init__(self) -> None:
        self.idle: list[_Worker] = []
        self.turns = threading.Semaphore(min(8, max(2, (os.cpu_count() or 1) // 2)))

    def compare(self, given: str, reference: str) -> bool:
        with self.turns:
            try:
                worker = self.idle.pop()
            except IndexError:
                worker = _Worker()
            same = None
            try:
                same = worker.compare(given, reference)
            finally:
                worker.close() if same is None else self.idle.append(worker)
            return bool(same)

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close()


_pool = _Pool()
atexit.register(_pool.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


@lru_cache(maxsize=4096)
def same_expression(given: str, reference: str) -> bool:
    """Safe from any thread or process. An expression that cannot be worked out in time is different."""
    if given == reference:
        return True
    # The parser can take all of its time to give up on brackets that never close.
    if any(sum(map(text.count, "([{")) != sum(map(text.count, ")]}")) for text in (given, reference)):
        return False
    if not may_wait.get():
        raise WouldWait
    return _pool.compare(" ".join(given.split()), " ".join(reference.split()))
