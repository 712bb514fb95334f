"""Call users' functions side by side, so that one that hangs or exits costs only its own result."""

import asyncio
import ctypes
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from trl_search.background import BackgroundLoop

CHECK_INTERVAL = 0.1


class Calls:
    """Each call gives a future. It raises `TimeoutError` once the call has run for longer than its time limit."""

    def __init__(self, workers: int):
        self._max_workers, self._workers = workers, 0
        self._idle = threading.Semaphore(0)
        self._waiting: SimpleQueue[tuple[Callable[[], Any], float, Future[Any]] | None] = SimpleQueue()
        self._running: dict[Future[Any], tuple[float, float, Callable[[], object]]] = {}
        """The deadline and the time limit of each call, and what interrupts it."""
        self._loop: BackgroundLoop | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def on_a_thread(self, function: Callable[[], Any], time_limit: float) -> Future[Any]:
        future: Future[Any] = Future()
        self._waiting.put((function, time_limit, future))
        if self._workers < self._max_workers and not self._idle.acquire(blocking=False):
            self._workers += 1
            self._start_worker()
        return future

    def on_the_event_loop(self, function: Callable[[], Any], time_limit: float) -> Future[Any]:
        async def call() -> None:
            try:
                _settle(future.set_result, await function())
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                _settle(future.set_exception, error)
            finally:
                self._running.pop(future, None)

        future: Future[Any] = Future()
        self._loop = self._loop or BackgroundLoop()
        self._running[future] = time.monotonic() + time_limit, time_limit, lambda: task.cancel()
        task = self._loop.submit(call())
        return future

    def on_the_main_thread(self, function: Callable[[], Any], time_limit: float) -> Future[Any]:
        """For a function that sets an alarm signal, and so is interrupted with another. Call it from that thread."""

        def interrupt(*_: Any) -> None:
            if future in self._running:
                raise SystemExit

        future: Future[Any] = Future()
        signal.signal(signal.SIGVTALRM, interrupt)
        self._run(function, time_limit, future, partial(signal.pthread_kill, threading.get_ident(), signal.SIGVTALRM))
        return future

    def close(self) -> None:
        self._closed.set()
        for _ in range(self._workers):
            self._waiting.put(None)
        if self._loop:
            self._loop.close()

    def _start_worker(self) -> None:
        # Not a `ThreadPoolExecutor`: the interpreter waits for its threads at exit, also for one that hangs.
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        thread, replaced = threading.get_ident(), threading.Event()

        def replace() -> None:
            """The exception ends a loop in Python. A thread that waits in a system call is left to wait."""
            replaced.set()
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
            self._start_worker()

        while not replaced.is_set() and (call := self._waiting.get()) and not self._closed.is_set():
            self._run(*call, replace)
            del call  # Or its arguments, images among them, would live until the next.
            self._idle.release()

    def _run(self, function: Callable[[], Any], limit: float, future: Future[Any], stop: Callable[[], object]) -> None:
        self._running[future] = time.monotonic() + limit, limit, stop
        try:
            _settle(future.set_result, function())
        except (Exception, SystemExit) as error:
            _settle(future.set_exception, error)
        finally:
            self._running.pop(future, None)

    def _watch(self) -> None:
        while not self._closed.wait(CHECK_INTERVAL):
            for future, (deadline, limit, stop) in self._running.copy().items():
                if time.monotonic() > deadline and not future.done():
                    overdue = TimeoutError(f"it ran for more than the `reward_timeout` of {limit:g} s")
                    if _settle(future.set_exception, overdue):
                        stop()


def _settle(set_outcome: Callable[[Any], None], outcome: Any) -> bool:
    """Whether this came first. A call may end just as its time does."""
    with suppress(InvalidStateError):
        set_outcome(outcome)
        return True
    return False
