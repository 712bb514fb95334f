"""A prompt with images is read once, by the model's ordinary forward pass, and its rollouts go on from the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache

from trl_search.engines.architecture import position_shift, run_forward
from trl_search.engines.base import Images
from trl_search.engines.paged.cache import PAGE, pages_for
from trl_search.engines.transfer import prompt_inputs


@dataclass
class ImagePrompt:
    pages: list[torch.Tensor]
    """Laid out as in `PagedCache`."""
    shift: int
    """What rotary positions differ from token counts by."""


def read_image_prompt(model: Any, ids: Sequence[int], images: Images, attention: str) -> ImagePrompt:
    """`attention` is the model's own implementation, which knows how its image tokens see each other."""
    config = model.config.get_text_config()
    paged, config._attn_implementation = config._attn_implementation, attention
    try:
        cache = DynamicCache()  # Without the config, it keeps the tokens outside a sliding window too.
        run_forward(model, cache, prompt_inputs(model, ids[: images.prompt_length], images))
    finally:
        config._attn_implementation = paged

    def in_pages(states: torch.Tensor) -> torch.Tensor:
        room = pages_for(states.shape[2]) * PAGE - states.shape[2]
        return pad(states[0], (0, 0, 0, room)).unflatten(1, (-1, PAGE)).transpose(0, 1)

    pages = [states for layer in cache.layers for states in (in_pages(layer.keys).mT, in_pages(layer.values))]
    return ImagePrompt(pages, position_shift(model))
