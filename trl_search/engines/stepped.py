"""The thread that drives an engine in this process."""

import threading
from abc import abstractmethod
from concurrent.futures import Future
from queue import SimpleQueue

from trl_search.engines.base import Completion, Engine, Request


class SteppedEngine(Engine):
    """Alternates between taking in new requests and advancing all of them by a step.

    It does so on its own thread, so that the model keeps running while rollouts are graded and logged.
    """

    def __init__(self) -> None:
        self._inbox: SimpleQueue[tuple[Request, Future[Completion]] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    @abstractmethod
    def add(self, key: int, request: Request) -> None:
        """Queue a request."""

    @abstractmethod
    def step(self) -> dict[int, Completion]:
        """Do a little work, and return the requests that it finished, by key."""

    def start(self) -> None:
        self._thread = threading.Thread(target=self._drive, daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> Future[Completion]:
        future: Future[Completion] = Future()
        future.set_running_or_notify_cancel()
        self._inbox.put((request, future))
        return future

    def close(self) -> None:
        if self._thread is not None:
            self._inbox.put(None)
            self._thread.join()
            self._thread = None

    def _drive(self) -> None:
        futures: dict[int, Future[Completion]] = {}
        try:
            while True:
                while not futures or not self._inbox.empty():
                    if (item := self._inbox.get()) is None:
                        return
                    request, future = item
                    futures[id(future)] = future
                    self.add(id(future), request)
                for key, completion in self.step().items():
                    futures.pop(key).set_result(completion)
        except Exception as error:  # The model's state is unknown now, so this and every later request fails.
            for future in futures.values():
                future.set_exception(error)
            for _, future in iter(self._inbox.get, None):
                future.set_exception(error)
