"""Whether a model's tokens meet only in attention that can be replaced. Paging and packing both depend on it."""

from typing import Any

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def layers_outside_attention(model: Any) -> str | None:
    """What its class and config give away. A trial on the model itself has to find the rest."""
    if not model.is_backend_compatible():
        return "its layers do not all use transformers' attention interface"
    others = set(getattr(model.config.get_text_config(), "layer_types", None) or ()) - _ATTENTION_LAYERS
    return f"it has {min(others)} layers" if others else None
