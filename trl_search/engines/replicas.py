"""Which of several copies of a model gets a request."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from yarl import URL

BUSY = 64
"""Requests from which a replica may have a queue. With long rollouts, a GPU has memory for about this many."""
REMEMBERED = 100_000
"""Problems whose replica is known."""


@dataclass(frozen=True)
class Replica:
    """A copy of the model with a prefix cache of its own: a server, or one rank of a data-parallel server."""

    url: URL
    model: str
    """The server's name for it."""
    software: str | None = None
    """`vllm`, `sglang` or `llamacpp`, if the server says so."""
    context_length: int | None = None
    rank: int | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {} if self.rank is None else {"X-Data-Parallel-Rank": str(self.rank)}


class Router:
    """A problem stays on one replica, unless that is down, or is busy while another has room and half the work."""

    def __init__(self, replicas: Sequence[Replica], slots: int):
        self.down: set[Replica] = set()
        self._size, self._busy = slots, min(slots, BUSY)
        self._slots = {replica: asyncio.Semaphore(slots) for replica in replicas}
        self._load = dict.fromkeys(replicas, 0)
        """Requests that are open or wait for a slot."""
        self._homes: OrderedDict[str, Replica] = OrderedDict()

    @property
    def up(self) -> list[Replica]:
        return [replica for replica in self._load if replica not in self.down]

    @asynccontextmanager
    async def slot(self, problem_id: str | None) -> AsyncIterator[Replica]:
        while True:
            replica = self._choose(problem_id)
            self._load[replica] += 1
            try:
                async with self._slots[replica]:
                    if self._is_usable(replica):  # It may have gone down during the wait.
                        yield replica
                        return
            finally:
                self._load[replica] -= 1

    def _is_usable(self, replica: Replica) -> bool:
        """When all are down, any may be the first to come back."""
        return replica not in self.down or not self.up

    def _choose(self, problem_id: str | None) -> Replica:
        idlest = min(self.up or self._load, key=self._load.__getitem__)
        if problem_id is None:
            return idlest
        home = self._homes.pop(problem_id, idlest)
        load, least = self._load[home], self._load[idlest]
        uneven = load >= self._busy and least < min(self._size, load / 2)
        if uneven or not self._is_usable(home):
            home = idlest
        self._homes[problem_id] = home
        if len(self._homes) > REMEMBERED:
            self._homes.popitem(last=False)
        return home
