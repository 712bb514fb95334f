"""Whether a model's tokens meet only in attention that can be replaced. Paging and packing both depend on it."""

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
