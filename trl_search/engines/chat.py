"""A hosted API that only chats."""

from typing import Any

from trl_search.engines.base import Completion, Images, Request
from trl_search.engines.http import HTTPEngine
from trl_search.engines.model import ModelSource
from trl_search.messages import Messages, in_parts
from trl_search.problems.images import data_url


class ChatEngine(HTTPEngine):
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
