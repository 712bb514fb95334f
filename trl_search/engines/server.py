"""OpenAI-compatible servers: those that continue token ids, and hosted ones that only chat."""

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
from trl_search.engines.base import Completion, Engine, Images, Request
from trl_search.engines.model import ModelSource
from trl_search.engines.vllm import TRUNCATED, sampling_params
from trl_search.errors import BadProblem, InputError, RunError
from trl_search.problems.images import data_url
from trl_search.problems.messages import Messages, in_parts

# A variable of our own, so that a key meant for one provider never goes to another's server.
KEY_VARIABLE = "TRL_SEARCH_API_KEY"
LONGEST_WAIT = 60

T = TypeVar("T")


class _HTTPEngine(Engine):
    """Bounded concurrency, and retries with back-off."""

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
                        except (json.JSONDecodeError, LookupError, TypeError):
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


class ServerEngine(_HTTPEngine):
    """`vllm serve`, or any server whose `/v1/completions` takes token ids."""

    def __init__(self, source: ModelSource):
        super().__init__(source, str(source.engine.vllm_server_base_url), batch_size=256)
        self.start()
        try:
            served = self._loop.submit(
                self._call(
                    self._url / "models",
                    None,
                    lambda reply: {model["id"]: model for model in reply["data"]},
                    retries=1,
                )
            ).result()
        finally:
            self.close()
        names = [name for name, model in served.items() if self.model in (name, model.get("root"))]
        if not names:
            raise InputError(
                f"The server has no model {self.model!r}. It serves: {', '.join(served)}. If one of those is the same "
                "model, name it in `served_model_name`."
            )
        self.model = self.model if self.model in names else names[0]
        model = served[self.model]
        self.context_length = served.get(model.get("parent"), model).get("max_model_len")

    async def _complete(self, request: Request) -> Completion:
        def read(reply: Any) -> Completion:
            choice = reply["choices"][0]
            truncated = TRUNCATED[choice["finish_reason"]]
            if (ids := choice.get("token_ids")) is None:  # Only vLLM returns them.
                ids = self.source.tokenizer.encode(choice["text"], add_special_tokens=False)
            return Completion(ids, truncated, len(request.ids), reply["usage"]["completion_tokens"])

        if request.images:
            return await self._complete_with_images(request, request.images)
        body = {"model": self.model, "prompt": list(request.ids), "return_token_ids": True, **sampling_params(request)}
        return await self._call(self._url / "completions", body, read, self.config.max_retries)

    async def _complete_with_images(self, request: Request, images: Images) -> Completion:
        """Only this endpoint, which `vllm serve --enable-scale-out` adds, takes both token ids and images."""

        def read(reply: Any) -> Completion:
            if len(reply["prompt_token_ids"]) != len(request.ids):
                raise InputError(
                    "The server makes another number of tokens of an image than the processor here does. Give "
                    "`processor_kwargs` and the server's `--mm-processor-kwargs` the same values."
                )
            choice = reply["choices"][0]
            return Completion.of(request, choice["token_ids"], TRUNCATED[choice["finish_reason"]])

        body = {
            "model": self.model,
            "token_ids": request.short_ids,
            "content_parts": [{"type": "image_url", "url": data_url(file)} for file in images.files],
            "sampling_params": sampling_params(request),
            "return_token_ids": True,
        }
        return await self._call(self._url.parent / "inference/v1/generate", body, read, self.config.max_retries)


class ChatEngine(_HTTPEngine):
    """A hosted API that takes messages and returns text. Such APIs refuse fields that OpenAI's does not have."""

    def __init__(self, source: ModelSource):
        super().__init__(source, str(source.engine.chat_api_base_url), batch_size=16)

    async def _complete(self, request: Request) -> Completion:
        def read(reply: Any) -> Completion:
            choice, usage = reply["choices"][0], reply["usage"]
            message = choice["message"]
            text = message["content"] or ""
            if reasoning := message.get("reasoning_content") or message.get("reasoning"):
                text = f"<think>\n{reasoning.strip()}\n</think>\n\n{text.lstrip()}"
            truncated = choice["finish_reason"] != "stop"
            return Completion((), truncated, usage["prompt_tokens"], usage["completion_tokens"], text)

        sampling = request.sampling
        body = {
            "model": self.model,
            "messages": _with_images(request.messages or [], request.images),
            "max_completion_tokens": request.max_tokens,
            "seed": request.seed,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
        }
        if sampling.top_k:
            body["top_k"] = sampling.top_k
        if sampling.stop_strings:
            body["stop"] = list(sampling.stop_strings)
        return await self._call(self._url / "chat/completions", body, read, self.config.max_retries)


def _with_images(messages: Messages, images: Images | None) -> Messages:
    if images is None:
        return messages
    urls = ({"type": "image_url", "image_url": {"url": data_url(file)}} for file in images.files)
    return [
        {**turn, "content": [next(urls) if part["type"] == "image" else part for part in turn["content"]]}
        for turn in in_parts(messages)
    ]
