"""Servers that continue token ids."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trl_search.engines.base import Completion, Images, Request, Sampling, is_truncated
from trl_search.engines.discovery import find_replicas
from trl_search.engines.http import Call, HTTPEngine
from trl_search.engines.model import ModelSource
from trl_search.engines.replicas import Replica
from trl_search.engines.sampling_params import sampling_params, unsupported_by
from trl_search.errors import InputError
from trl_search.problems.images import data_url

OPEN_REQUESTS = 1024
"""For each replica: the most that vLLM runs at once by default, on an H100. A smaller server queues the rest."""


class ServerEngine(HTTPEngine):
    """vLLM, SGLang, llama.cpp, or any server whose `/v1/completions` takes token ids."""

    def __init__(self, source: ModelSource):
        super().__init__(source, find_replicas(source), OPEN_REQUESTS)
        self.context_length = min(filter(None, (each.context_length for each in self.replicas)), default=None)

    def unsupported(self, sampling: Sampling) -> list[str]:
        return sorted({name for replica in self.replicas for name in unsupported_by(replica.software, sampling)})

    def _call(self, replica: Replica, request: Request) -> Call:
        if request.images:
            return _with_images(replica, request, request.images)
        if replica.software == "llamacpp":
            return _for_llama_cpp(replica, request)

        def read(reply: Any) -> Completion:
            choice = reply["choices"][0]
            if (ids := choice.get("token_ids")) is None:  # Only vLLM and SGLang return them.
                ids = self.source.tokenizer.encode(choice.get("text") or "", add_special_tokens=False)
            tokens = (reply.get("usage") or {}).get("completion_tokens", len(ids))
            reason = choice.get("finish_reason")
            return _completion(request, ids, is_truncated(reason) if reason else tokens >= request.max_tokens, tokens)

        body = {"model": replica.model, "prompt": list(request.ids), "return_token_ids": True}
        return Call(replica.url / "completions", body | sampling_params(request), read)

    def _trivial(self, request: Request) -> Request:
        ids = self.source.tokenizer.encode("One, two,", add_special_tokens=False)
        return replace(request, ids=ids, max_tokens=1, images=None)


def _completion(request: Request, ids: Sequence[int], truncated: bool, generated_tokens: int) -> Completion:
    """A server that takes no stop tokens from us may have written on past one."""
    stops = request.sampling.stop_ids
    end = min((ids.index(stop) + 1 for stop in stops if stop in ids), default=None)
    return Completion(ids[:end], truncated and end is None, len(request.ids), generated_tokens)


def _with_images(replica: Replica, request: Request, images: Images) -> Call:
    """Only this endpoint, which `vllm serve --enable-scale-out` adds, takes both token ids and images."""

    def read(reply: Any) -> Completion:
        if len(reply["prompt_token_ids"]) != len(request.ids):
            raise InputError(
                "The server makes another number of tokens of an image than the processor here does. Give "
                "`processor_kwargs` and the server's `--mm-processor-kwargs` the same values."
            )
        choice = reply["choices"][0]
        return Completion.of(request, choice["token_ids"], is_truncated(choice["finish_reason"]))

    body = {
        "model": replica.model,
        "token_ids": request.short_ids,
        "content_parts": [{"type": "image_url", "url": data_url(file)} for file in images.files],
        "sampling_params": sampling_params(request),
        "return_token_ids": True,
    }
    return Call(replica.url.parent / "inference/v1/generate", body, read)


def _for_llama_cpp(replica: Replica, request: Request) -> Call:
    """Only its own endpoint returns the ids that were sampled."""

    def read(reply: Any) -> Completion:
        return _completion(request, reply["tokens"], reply["stop_type"] == "limit", reply["tokens_predicted"])

    params = sampling_params(request)
    body = {
        "model": replica.model,
        "prompt": list(request.ids),
        "return_tokens": True,
        # vLLM's order. Its own has more samplers, and applies the temperature after the cuts.
        "samplers": ["penalties", "temperature", "min_p", "top_k", "top_p"],
        "repeat_penalty": params.pop("repetition_penalty"),
        "repeat_last_n": len(request.ids) + request.max_tokens,
    }
    return Call(replica.url.parent / "completion", body | params, read)
