"""A hosted API that only chats."""

from dataclasses import replace
from typing import Any

from trl_search.engines.base import Completion, Images, Request, Sampling, is_truncated
from trl_search.engines.client import api_url
from trl_search.engines.http import Call, HTTPEngine
from trl_search.engines.model import ModelSource
from trl_search.engines.replicas import Replica
from trl_search.messages import Messages, in_parts
from trl_search.problems.images import data_url

_REQUIRED = {"model", "messages", "n", "stream"}
"""Fields that `generation_kwargs` cannot touch."""
_REMOVABLE = {"max_completion_tokens", "seed", "temperature", "top_p", "stop"}
"""Fields that it can only leave out, because the run's own options set them."""


class ChatEngine(HTTPEngine):
    """A hosted API that takes messages and returns text. Such APIs refuse fields that they do not have."""

    _advice_on_refusing_all = (
        "It refuses even a trivial request. If it objects to a field, leave that out with `generation_kwargs`, as in "
        '{"temperature": null}; {"max_tokens": true} sends the length limit under that name.'
    )

    def __init__(self, source: ModelSource):
        replica = Replica(api_url(str(source.engine.chat_api_base_url)), str(source.served_name))
        super().__init__(source, [replica], batch_size=16)
        self._limit_field = "max_completion_tokens"

    def unsupported(self, sampling: Sampling) -> list[str]:
        extra = sampling.extra
        refused = [name for name in extra if name in _REQUIRED or name in _REMOVABLE and extra[name] is not None]
        refused += ["max_tokens"] * (not isinstance(extra.get("max_tokens"), int | None))
        return refused + ["top_k"] * bool(sampling.top_k and "top_k" in extra)

    def _call(self, replica: Replica, request: Request) -> Call:
        def read(reply: Any) -> Completion:
            choice, usage = reply["choices"][0], reply["usage"]
            prompt_tokens = usage["prompt_tokens"]
            # Some APIs count hidden reasoning only in the total.
            tokens = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt_tokens)
            if (usage.get("completion_tokens") or 0) > request.max_tokens:
                self._limit_field = "max_tokens"  # This API knows only the older name, and ignores the newer.
            reason = choice.get("finish_reason")
            truncated = is_truncated(reason) if reason else tokens >= request.max_tokens
            return Completion((), truncated, prompt_tokens, tokens, _text(choice.get("message") or {}))

        sampling, extra = request.sampling, request.sampling.extra
        body = {
            "model": replica.model,
            "messages": _with_images(request.messages or [], request.images),
            "seed": request.seed,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k or None,
            "stop": list(sampling.stop_strings) or None,
        }
        body |= {**extra, **self._length_limit(request)}
        body = {name: value for name, value in body.items() if value is not None}
        return Call(replica.url / "chat/completions", body, read)

    def _length_limit(self, request: Request) -> dict[str, int]:
        """Under the name that the API knows. A number in `generation_kwargs` can only lower it."""
        extra = request.sampling.extra
        if given := extra.get("max_tokens"):
            return {"max_tokens": request.max_tokens if given is True else min(given, request.max_tokens)}
        return {} if "max_completion_tokens" in extra else {self._limit_field: request.max_tokens}

    def _trivial(self, request: Request) -> Request:
        return replace(request, messages=[{"role": "user", "content": "Reply with the word OK."}], images=None)


def _text(message: dict[str, Any]) -> str:
    """With its reasoning, which is a field of the message or, on Mistral's API, a part of the content."""
    content, reasoning = message.get("content") or "", message.get("reasoning_content") or message.get("reasoning")
    if isinstance(content, list):
        reasoning = reasoning or _joined([piece for part in content for piece in part.get("thinking", ())])
        content = _joined(content)
    return f"<think>\n{reasoning.strip()}\n</think>\n\n{content.lstrip()}" if reasoning else content


def _joined(parts: list[dict[str, Any]]) -> str:
    return "".join(part.get("text", "") for part in parts)


def _with_images(messages: Messages, images: Images | None) -> Messages:
    if images is None:
        return messages
    urls = ({"type": "image_url", "image_url": {"url": data_url(file)}} for file in images.files)
    return [
        {**turn, "content": [next(urls) if part["type"] == "image" else part for part in turn["content"]]}
        for turn in in_parts(messages)
    ]
