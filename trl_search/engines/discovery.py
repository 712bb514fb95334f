"""What servers say of themselves before a run: their model, its vocabulary, and their data-parallel ranks."""

import asyncio
import json
import logging
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from yarl import URL

from trl_search.background import BackgroundLoop
from trl_search.engines.client import Client, Fault, api_url
from trl_search.engines.model import ModelSource
from trl_search.engines.replicas import Replica
from trl_search.errors import InputError, RunError

logger = logging.getLogger(__name__)

SAMPLE = "Therefore 1207 apples weigh \\boxed{\\frac{35}{4}} kilograms in all"


def find_replicas(source: ModelSource) -> list[Replica]:
    """A server that does not answer is left out, unless none does. One with another model is refused."""
    urls = list(dict.fromkeys(map(api_url, source.engine.server_addresses)))

    async def ask_all() -> list[Any]:
        client = Client()
        try:
            servers = (_Server(client, url, source) for url in urls)
            return await asyncio.gather(*(server.replicas() for server in servers), return_exceptions=True)
        finally:
            await client.close()

    with closing(BackgroundLoop()) as loop:
        results = loop.submit(ask_all()).result()
    replicas = [replica for result in results if isinstance(result, list) for replica in result]
    for result in results:
        if isinstance(result, Fault) and result.may_pass and replicas:
            logger.warning("%s. Going on without it.", result)
        elif isinstance(result, Fault):
            raise RunError(f"{result}. {result.advice}") from result
        elif isinstance(result, BaseException):
            raise result
    return replicas


class _Server:
    def __init__(self, client: Client, url: URL, source: ModelSource):
        self.client, self.url, self.source = client, url, source

    async def replicas(self) -> list[Replica]:
        replica = await self._find_model()
        if not await self._has_our_vocabulary(replica):
            raise InputError(
                f"The model {replica.model!r} at {self.url} has another vocabulary than {self.source.name}, whose "
                "tokenizer makes the prompts. Give the id or the folder of the model that is served."
            )
        ranks = await self._count_ranks(replica)
        return [replace(replica, rank=rank) for rank in range(ranks)] if ranks > 1 else [replica]

    async def _find_model(self) -> Replica:
        wanted = self.source.served_name
        served = await self._ask(
            self.url / "models", None, lambda text: {model["id"]: model for model in json.loads(text)["data"]}
        )
        names = [name for name, model in served.items() if wanted in (name, model.get("root"))]
        if not names:
            raise InputError(
                f"The server at {self.url} has no model {wanted!r}. It serves: {', '.join(served)}. If one of those "
                "is the same model, name it in `served_model_name`."
            )
        model = served[wanted if wanted in names else names[0]]
        base = served.get(model.get("parent"), model)
        context = base.get("max_model_len") or (base.get("meta") or {}).get("n_ctx")
        return Replica(self.url, model["id"], model.get("owned_by"), context)

    async def _has_our_vocabulary(self, replica: Replica) -> bool:
        """Whether ids mean the same text there as here. The two sides need not split a text alike."""
        tokenizer, template = self.source.tokenizer, self.source.template
        assert template

        def text_of(ids: list[int]) -> str:
            return "".join(tokenizer.decode([token for token in ids if token < len(tokenizer)]).split())

        with suppress(Fault):
            text = SAMPLE + template.between_turns()  # Relatives of a model often differ in their special tokens.
            # llama.cpp calls the text `content`.
            body = {"model": replica.model, "prompt": text, "content": text, "add_special_tokens": False}
            theirs = await self._ask(self.url.parent / "tokenize", body, lambda reply: json.loads(reply)["tokens"])
            return text_of(theirs) == text_of(tokenizer.encode(text, add_special_tokens=False))

        with suppress(Fault):  # A proxy may pass on only OpenAI's own endpoints.
            ids = tokenizer.encode(SAMPLE, add_special_tokens=False)
            body = {"model": replica.model, "prompt": ids, "max_tokens": 1, "echo": True}
            echo = await self._ask(self.url / "completions", body, lambda text: json.loads(text)["choices"][0]["text"])
            if len(echo) > len(SAMPLE) // 2:  # Or it is the one new token, from a server that does not echo.
                return text_of(ids) in "".join(echo.split())
        logger.warning("The server at %s does not show its vocabulary. It must be that of the model.", self.url)
        return True

    async def _count_ranks(self, replica: Replica) -> int:
        with suppress(Fault):
            if replica.software == "sglang":
                return await self._ask(self.url.parent / "server_info", None, lambda text: json.loads(text)["dp_size"])
            if replica.software == "vllm":
                metrics = await self._ask(self.url.parent / "metrics", None, str)
                return len(set(re.findall(r'^vllm:num_requests_running\{.*?\bengine="(\d+)"', metrics, re.MULTILINE)))
        return 1

    async def _ask[T](self, url: URL, body: dict[str, Any] | None, read: Callable[[str], T], retries: int = 1) -> T:
        try:
            return await asyncio.wait_for(
                self.client.call(url, body, read), self.source.engine.request_timeout or None
            )
        except TimeoutError as error:
            raise Fault(url, "did not answer (timed out)") from error
        except Fault as fault:
            if not (retries and fault.may_pass):
                raise
        await asyncio.sleep(0.5)
        return await self._ask(url, body, read, retries - 1)
