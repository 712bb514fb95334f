"""One exchange with a server over HTTP, and what can go wrong in it."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from trl_search.errors import InputError

# A variable of our own, so that a key meant for one provider never goes to another's server.
KEY_VARIABLE = "TRL_SEARCH_API_KEY"
UNREADABLE = (json.JSONDecodeError, LookupError, TypeError, AttributeError)


@dataclass(eq=False)
class Fault(Exception):
    """A server did not give the answer that was asked for."""

    url: URL
    what: str
    status: int | None = None
    retry_after: int = 0

    def __str__(self) -> str:
        return f"The server at {self.url.with_query(None)} {self.what}"

    @property
    def is_refusal(self) -> bool:
        """Whether the server says that the request is at fault."""
        return self.status in (400, 413, 422)

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status >= 500 or self.status in (408, 409, 429)

    @property
    def advice(self) -> str:
        if self.status in (401, 403):
            return f"Put its key in the variable {KEY_VARIABLE}."
        if self.status == 404 and "inference" in self.url.parts:
            return "Images need `vllm serve --enable-scale-out`."
        return "Check that it is up, and run again."


class Client:
    """Make it, use it and close it on one event loop."""

    def __init__(self) -> None:
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            # vLLM and SGLang drop a connection that has been idle for 5 seconds.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        )

    async def call[T](
        self, url: URL, body: dict[str, Any] | None, read: Callable[[str], T], headers: dict[str, str] | None = None
    ) -> T:
        """POST `body`, or GET if there is none. Raises `Fault` unless `read` makes sense of the answer."""
        try:
            async with self._session.request("POST" if body else "GET", url, json=body, headers=headers) as reply:
                text = await reply.text(errors="replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Fault(url, f"did not answer ({self._quote(str(error)) or 'timed out'})") from error
        if reply.status != 200:
            wait = reply.headers.get("Retry-After", "")
            what = f"answered {reply.status}: {self._quote(text)}"
            raise Fault(url, what, reply.status, int(wait) if wait.isdigit() else 0)
        try:
            return read(text)
        except UNREADABLE as error:
            raise Fault(url, f"answered nonsense ({self._quote(str(error))}): {self._quote(text)}") from error

    async def close(self) -> None:
        await self._session.close()

    def _quote(self, text: str) -> str:
        """The server's words, for a message or the log. Some servers repeat the key that they were sent."""
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:300]


def api_url(address: str) -> URL:
    """Where a server's OpenAI-compatible endpoints are. A bare host has them under `/v1`."""
    url = URL(address.rstrip("/"))
    if url.scheme not in ("http", "https") or url.user:
        raise InputError(f"A server's address starts with http:// or https://. Its key goes in {KEY_VARIABLE}.")
    return url if url.path != "/" else url / "v1"


def allowed_connections(wanted: int) -> int:
    """Each is an open file. This raises the process's limit if it may, and leaves two thirds of it to others."""
    if sys.platform == "win32":
        return wanted
    import resource

    needed = 3 * wanted
    soft, hard = (
        needed if limit == resource.RLIM_INFINITY else limit for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < needed:
        with suppress(ValueError):  # macOS has a ceiling below its hard limit.
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(needed, hard), resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            )
            soft = min(needed, hard)
    return min(wanted, soft // 3)
