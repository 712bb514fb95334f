"""What the engines on OpenAI-compatible servers share."""

import asyncio
import json
import os
import random
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import aiohttp
from yarl import URL

from trl_search.background import BackgroundLoop
from trl_search.engines.base import Completion, Engine, Request
from trl_search.engines.model import ModelSource
from trl_search.errors import BadProblem, InputError, RunError

# A variable of our own, so that a key meant for one provider never goes to another's server.
KEY_VARIABLE = "TRL_SEARCH_API_KEY"
LONGEST_WAIT = 60
UNREADABLE = (json.JSONDecodeError, LookupError, TypeError)

T = TypeVar("T")


class HTTPEngine(Engine):
    """Bounded concurrency, and retries with back-off."""

    takes_tensors = False

    def __init__(self, source: ModelSource, base_url: str, batch_size: int):
        self.source, self.config = source, source.engine
        self.batch_size = self.config.max_batch_size or batch_size
        self.model = self.config.served_model_name or source.name
        url = URL(base_url.rstrip("/"))
        if url.scheme not in ("http", "https") or url.user:
            raise InputError(f"A server's address starts with http:// or https://. Its key goes in {KEY_VARIABLE}.")
        self._url = url if url.path != "/" else url / "v1"
        self._key = os.environ.get(KEY_VARIABLE, "").strip()

    def start(self) -> None:
        async def connect() -> None:
            self._slots = asyncio.Semaphore(self.batch_size)
            self._session = aiohttp.ClientSession(
                headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
                timeout=aiohttp.ClientTimeout(total=self.config.request_timeout, sock_connect=10),
                connector=aiohttp.TCPConnector(limit=0),
            )

        self._loop = BackgroundLoop()
        self._loop.submit(connect()).result()

    def submit(self, request: Request) -> Future[Completion]:
        return self._loop.submit(self._complete(request))

    def close(self) -> None:
        if loop := self.__dict__.pop("_loop", None):
            loop.cancel_all()
            loop.submit(self._session.close()).result()
            loop.close()

    @abstractmethod
    async def _complete(self, request: Request) -> Completion: ...

    async def _call(self, url: URL, body: dict[str, Any] | None, read: Callable[[Any], T], retries: int) -> T:
        """Send `body` until the server gives an answer that `read` can make sense of."""
        async with self._slots:
            for attempt in range(retries + 1):
                wait = 0.5 * 2**attempt * random.uniform(1, 1.5)
                try:
                    async with self._session.request("POST" if body else "GET", url, json=body) as reply:
                        text = await reply.text(errors="replace")
                except (aiohttp.ClientError, TimeoutError) as error:
                    fault = f"did not answer ({self._quote(str(error)) or 'timed out'})"
                else:
                    fault = f"answered {reply.status}: {self._quote(text)}"
                    if reply.status == 200:
                        try:
                            return read(json.loads(text))
                        except UNREADABLE:
                            fault = f"answered nonsense: {self._quote(text)}"
                    elif reply.status in (400, 413, 422):
                        raise BadProblem(f"the server {fault}")
                    elif reply.status in (401, 403):
                        raise RunError(f"The server {fault}. Put its key in the variable {KEY_VARIABLE}.")
                    elif reply.status < 500 and reply.status not in (408, 409, 429):
                        fault += " (images need `vllm serve --enable-scale-out`)" * ("inference" in url.parts)
                        break
                    elif (asked := reply.headers.get("Retry-After", "")).isdigit():
                        wait = max(wait, int(asked))
                if attempt < retries:
                    await asyncio.sleep(min(wait, LONGEST_WAIT))
        raise RunError(f"The server at {url.with_query(None)} {fault}. Check that it is up, and run again.")

    def _quote(self, text: str) -> str:
        """The server's words, for a message or the log. Some servers repeat the key that they were sent."""
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:300]
