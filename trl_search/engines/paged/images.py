"""A prompt with images is read once, by the model's ordinary forward pass, and its rollouts go on from the result."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache

from trl_search.engines.base import Images
from trl_search.engines.paged.cache import PAGE, pages_for


@dataclass
class ImagePrompt:
    pages: list[torch.Tensor]
    """Laid out as in `PagedCache`."""
    shift: int
    """What rotary positions differ from token counts by. Some models give an image fewer positions than tokens."""


def read_image_prompt(model: Any, images: Images, attention: str) -> ImagePrompt:
    """`attention` is the model's own implementation, which knows how its image tokens see each other."""
    config = model.config.get_text_config()
    paged, config._attn_implementation = config._attn_implementation, attention
    try:
        inputs = on_device(images.inputs, model)
        cache = DynamicCache()  # Without the config, it keeps the tokens outside a sliding window too.
        type(model).forward(model, **inputs, **{cache_argument(model): cache}, use_cache=True, logits_to_keep=1)
    finally:
        config._attn_implementation = paged

    def in_pages(states: torch.Tensor) -> torch.Tensor:
        room = pages_for(states.shape[2]) * PAGE - states.shape[2]
        return pad(states[0], (0, 0, 0, room)).unflatten(1, (-1, PAGE)).transpose(0, 1)

    pages = [in_pages(states) for layer in cache.layers for states in (layer.keys, layer.values)]
    deltas = getattr(model.base_model, "rope_deltas", None)
    return ImagePrompt(pages, 0 if deltas is None else int(deltas))


def on_device(inputs: dict[str, torch.Tensor], model: Any) -> dict[str, torch.Tensor]:
    return {
        name: tensor.to(model.device, model.dtype if tensor.is_floating_point() else None)
        for name, tensor in inputs.items()
    }


def cache_argument(model: Any) -> str:
    """transformers is renaming it."""
    return "cache" if "cache" in inspect.signature(type(model).forward).parameters else "past_key_values"
