"""Engines in this process, which advance when they are told to."""

from abc import abstractmethod
from concurrent.futures import Future

from trl_search.engines.base import Completion, Engine, Request


class SteppedEngine(Engine):
    """Runs on its caller's thread. On a thread of its own torch would start a second OpenMP team, and on a CPU the
    two teams slow each other by a third."""

    def __init__(self) -> None:
        self.futures: dict[int, Future[Completion]] = {}
        self._finished_tokens = 0

    def tokens_drawn(self) -> int:
        return self._finished_tokens + self.unfinished_tokens()

    def unfinished_tokens(self) -> int:
        """Drawn so far for the requests that are still running. Another thread calls this."""
        return 0

    @abstractmethod
    def add(self, key: int, request: Request) -> None:
        """Queue a request."""

    @abstractmethod
    def step(self) -> dict[int, Completion]:
        """Advance the running requests by a token, and return those that finished, by key."""

    def submit(self, request: Request) -> Future[Completion]:
        future: Future[Completion] = Future()
        self.add(id(future), request)
        self.futures[id(future)] = future
        return future

    def work(self) -> bool:
        if not self.futures:
            return False
        for key, completion in self.step().items():
            self._finished_tokens += completion.generated_tokens
            if not (future := self.futures.pop(key)).cancelled():
                future.set_result(completion)
        return True

    def close(self) -> None:
        self.futures.clear()
