"""What the engines on servers share: a request is sent until some replica answers it."""

import asyncio
import json
import logging
import math
import random
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import count
from typing import Any

from yarl import URL

from trl_search.background import BackgroundLoop
from trl_search.engines.base import Completion, Engine, Request
from trl_search.engines.client import Client, Fault, allowed_connections
from trl_search.engines.model import ModelSource
from trl_search.engines.replicas import Replica, Router
from trl_search.errors import BadProblem, RunError

logger = logging.getLogger(__name__)

LONGEST_WAIT = 60
MANY_REFUSALS = 100
"""The run stops when this many more problems than it has open are refused in a row."""


@dataclass(frozen=True)
class Call:
    """A request in a server's words, and how to read the JSON that comes back."""

    url: URL
    body: dict[str, Any]
    read: Callable[[Any], Completion]


@dataclass(eq=False)
class _Open:
    answered_at: float = 0.0


class HTTPEngine(Engine):
    """Bounded concurrency, retries with back-off, and the work of a replica that fails moves to the others."""

    takes_tensors = False
    _advice_on_refusing_all = "It refuses even a trivial request. Mend that, and run again."

    def __init__(self, source: ModelSource, replicas: Sequence[Replica], batch_size: int):
        """`batch_size` is the default for each replica."""
        self.source, self.config, self.replicas = source, source.engine, replicas
        wanted = (self.config.max_batch_size or batch_size) * len(replicas)
        self.batch_size = allowed_connections(wanted)
        if self.batch_size < wanted / 2:
            logger.warning("`ulimit -n` allows only %d requests at once, and not %d.", self.batch_size, wanted)

    def start(self) -> None:
        async def connect() -> Client:
            return Client()

        self._loop = BackgroundLoop()
        self._client = self._loop.submit(connect()).result()
        self._router = Router(self.replicas, max(1, self.batch_size // len(self.replicas)))
        self._open: dict[Replica, set[_Open]] = {replica: set() for replica in self.replicas}
        self._watchers: dict[Replica, asyncio.Task[None]] = {}  # The event loop holds its tasks only weakly.
        self._refused_in_a_row: set[str | None] = set()

    def submit(self, request: Request) -> Future[Completion]:
        return self._loop.submit(self._complete(request))

    def close(self) -> None:
        if loop := self.__dict__.pop("_loop", None):
            loop.cancel_all()
            loop.submit(self._client.close()).result()
            loop.close()

    @abstractmethod
    def _call(self, replica: Replica, request: Request) -> Call: ...

    @abstractmethod
    def _trivial(self, request: Request) -> Request:
        """A cheap request with the same settings, which a working server has no reason to refuse."""

    async def _complete(self, request: Request) -> Completion:
        moves, retries = len(self.replicas) - 1, 0
        while True:
            async with self._router.slot(request.problem_id) as replica:
                try:
                    completion = await self._send(replica, request)
                    self._refused_in_a_row.clear()
                    return completion
                except Fault as error:
                    fault = error
                last_try = not fault.may_pass or retries >= self.config.max_retries
                if await self._is_the_requests(fault, replica, request, last_try):
                    raise self._refusal(request, fault) from fault
                if len(self.replicas) > 1:
                    self._take_out(replica, request, fault)
                if moves and self._router.up:
                    moves -= 1
                elif last_try:
                    advice = self._advice_on_refusing_all if fault.is_refusal else fault.advice
                    raise RunError(f"{fault}. {advice}") from fault
                else:
                    await asyncio.sleep(_back_off(retries, fault.retry_after))
                    retries += 1

    async def _send(self, replica: Replica, request: Request) -> Completion:
        """Time in the server's queue does not count: each answer to an earlier request starts the clock again."""
        call, sent_at, own = self._call(replica, request), time.monotonic(), _Open()
        earlier, timeout = list(self._open[replica]), self.config.request_timeout or math.inf
        self._open[replica].add(own)
        answer = asyncio.ensure_future(
            self._client.call(call.url, call.body, lambda text: call.read(json.loads(text)), replica.headers)
        )
        try:
            deadline = sent_at + timeout
            while not (await asyncio.wait([answer], timeout=deadline - time.monotonic()))[0]:
                deadline = max([sent_at, *(each.answered_at for each in earlier)]) + timeout
                if deadline <= time.monotonic():
                    raise Fault(call.url, "did not answer (timed out)")
            own.answered_at = time.monotonic()
            return answer.result()
        finally:
            answer.cancel()
            self._open[replica].remove(own)

    async def _is_the_requests(self, fault: Fault, replica: Replica, request: Request, last_try: bool) -> bool:
        """Whether the server fails this request and would answer another."""
        if fault.is_refusal:
            return await self._works(replica, request, self.config.max_retries)
        # llama.cpp answers 500, every time, to a request whose seed leads to text that is not UTF-8.
        return last_try and fault.status == 500 and await self._works(replica, request)

    async def _works(self, replica: Replica, request: Request, max_retries: int = 0) -> bool:
        for retries in range(max_retries + 1):
            try:
                await self._send(replica, self._trivial(request))
                return True
            except Fault as fault:
                if not fault.may_pass or retries == max_retries:
                    break
                await asyncio.sleep(_back_off(retries, fault.retry_after))
        return False

    def _refusal(self, request: Request, fault: Fault) -> Exception:
        self._refused_in_a_row.add(request.problem_id)
        if (problems := len(self._refused_in_a_row)) > MANY_REFUSALS + self.batch_size:
            return RunError(f"{fault}. It has refused {problems:,} problems in a row. Mend that, and run again.")
        return BadProblem(f"the server {fault.what}")

    def _take_out(self, replica: Replica, request: Request, fault: Fault) -> None:
        """Send it nothing but a trivial request now and then, until it answers one."""

        async def bring_back() -> None:
            for retries in count():
                await asyncio.sleep(_back_off(retries, fault.retry_after))
                if await self._works(replica, request):
                    self._router.down.remove(replica)
                    return

        if replica not in self._router.down:
            self._router.down.add(replica)
            self._watchers[replica] = asyncio.create_task(bring_back())
            if self._router.up:
                logger.warning("%s. Its work moves to the others until it answers again.", fault)


def _back_off(retries: int, at_least: float) -> float:
    return min(LONGEST_WAIT, max(at_least, 0.5 * 2 ** min(retries, 10) * random.uniform(1, 1.5)))
