"""What paging and packing need to know about a model, and how they run it."""

import inspect
from functools import cache
from typing import Any

import torch

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def layers_outside_attention(model: Any) -> str | None:
    """What its class and config give away. A trial on the model itself has to find the rest."""
    if not model.is_backend_compatible():
        return "its layers do not all use transformers' attention interface"
    others = set(getattr(model.config.get_text_config(), "layer_types", None) or ()) - _ATTENTION_LAYERS
    return f"it has {min(others)} layers" if others else None


def without_adapter(model: Any) -> Any:
    """The transformers model inside a PEFT wrapper. Its layers keep their adapters."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def trial_tolerance(model: Any, rounded: float) -> float:
    """The relative error that a trial may show: `rounded` unless the model computes in float32."""
    exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(model.device.type)
    return 1e-3 if exact else rounded


def run_forward(model: Any, past: Any, inputs: dict[str, Any], logits_to_keep: int = 1) -> torch.Tensor:
    """The logits of the last positions. `past` is a transformers cache to read and extend, or `None`.

    It runs the class's own `forward`: trainers wrap the instance's, and DeepSpeed hooks a collective onto calling it.
    """
    forward = type(model).forward
    inputs = inputs | {_cache_argument(forward): past, "use_cache": past is not None}
    return forward(model, **inputs, logits_to_keep=logits_to_keep).logits[:, -logits_to_keep:]


@cache
def _cache_argument(forward: Any) -> str:
    """transformers is renaming it."""
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"


def position_shift(model: Any) -> int:
    """After a prompt with images: some models give an image fewer rotary positions than tokens."""
    deltas = getattr(model.base_model, "rope_deltas", None)
    return 0 if deltas is None else int(deltas)
