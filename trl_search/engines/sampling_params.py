"""A request's sampling options under vLLM's names, which SGLang's server shares."""

from typing import Any

from trl_search.engines.base import Request, Sampling
from trl_search.errors import InputError

_COMMON = {"min_p", "repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias"}
_HONOURED = {
    "vllm": _COMMON | {"min_tokens", "bad_words", "allowed_token_ids"},
    "sglang": _COMMON | {"min_tokens"},
}
"""What `generation_kwargs` may hold. A server ignores a field that it does not know, so it cannot be left to judge."""


def unsupported_by(software: str | None, sampling: Sampling) -> list[str]:
    return [name for name in sampling.extra if name not in _HONOURED.get(software or "", _COMMON)]


def sampling_params(request: Request) -> dict[str, Any]:
    """It names the neutral values too, or the model's own defaults would apply."""
    sampling = request.sampling
    params: dict[str, Any] = {
        "max_tokens": request.max_tokens,
        "seed": request.seed,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,  # SGLang refuses 0.
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "stop": list(sampling.stop_strings),
        "stop_token_ids": list(sampling.stop_ids),
    }
    params |= {name: value for name, value in sampling.extra.items() if value is not None}
    try:
        biases = {int(token): bias for token, bias in params.get("logit_bias", {}).items()}  # JSON's keys are text.
        if "min_tokens" in params:
            params["min_tokens"] = min(params["min_tokens"], request.max_tokens)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError("`logit_bias` maps token ids to numbers, and `min_tokens` is a number.") from error
    return params | {"logit_bias": biases | dict.fromkeys(sampling.banned_ids, -100) or None}
