"""Attention over a `Pack`: each block of nodes attends to its own path, with the model's own attention function.

So the cost is at most that of the separate sequences, however large the batch.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS, causal_mask_function
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from trl_search.packing.pack import Pack

ATTENTION = "trl_search_pack"
BACK_ENDS = ("sdpa", "eager")
BLOCK = 512
"""Queries that attend in one masked call. Smaller blocks skip more of the mask's empty half."""

current: ContextVar[tuple[Pack, str]] = ContextVar("current")
"""The pack that a model is about to read, and the model's own back end."""


class _Block(NamedTuple):
    """The queries of one path from position `first` to `last`. Those before `keep` are only padding."""

    path: int
    first: int
    keep: int
    last: int
    mask: torch.Tensor | None


@dataclass
class _PathMasks:
    """Travels through the model in place of a mask, and so reaches the layers that checkpointing runs again."""

    pack: Pack
    back_end: str
    blocks: list[_Block]
    config: Any


def _make_masks(mask_function: Callable[..., torch.Tensor], dtype: torch.dtype, config: Any, **_: Any) -> _PathMasks:
    """`mask_function` is the model's own rule for a kind of layer, so sliding windows hold."""
    pack, back_end = current.get()
    make = partial(
        ALL_MASK_ATTENTION_FUNCTIONS[back_end],
        batch_size=1,
        mask_function=mask_function,
        allow_is_causal_skip=False,
        dtype=dtype,
        device=pack.paths.device,
    )
    blocks = []
    for path, (start, length) in enumerate(pack.spans):
        # SDPA is so much faster with no mask that a long path that shares little is better attended whole.
        if back_end == "sdpa" and mask_function is causal_mask_function and start <= length / 8 and length > BLOCK:
            blocks.append(_Block(path, 0, start, length, None))
            continue
        for first in range(start, length, BLOCK):
            last = min(first + BLOCK, length)
            blocks.append(
                _Block(path, first, first, last, make(q_length=last - first, q_offset=first, kv_length=last))
            )
    return _PathMasks(pack, back_end, blocks, config)


def _attend(module: Any, query: Any, key: Any, value: Any, masks: _PathMasks, **kwargs: Any) -> tuple[Any, None]:
    eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    attend = ALL_ATTENTION_FUNCTIONS.get_interface(masks.back_end, eager)
    paths, lengths = masks.pack.paths.to(query.device), [length for _, length in masks.pack.spans]
    keys, values = (states.index_select(2, paths).split(lengths, 2) for states in (key, value))
    queries = query.split([block.last - block.keep for block in masks.blocks], 2)
    outputs = []
    for own, (path, first, keep, last, mask) in zip(queries, masks.blocks, strict=True):
        asking = pad(own, (0, 0, keep - first, 0)) if keep > first else own
        states = asking, keys[path][:, :, :last], values[path][:, :, :last]
        output, _ = attend(module, *states, None if mask is None else mask.to(query.device), **kwargs)
        outputs.append(output[:, keep - first :])
    return torch.cat(outputs, 1), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, _make_masks)


def follow_into_backward(model: Any) -> None:
    """Make a module that is given path masks use this attention, also when checkpointing runs it again later.

    The hooks stay on the model, and do nothing for any other mask.
    """
    for layer in model.modules():
        looks_up_attention = "config" in vars(layer) and not isinstance(layer, PreTrainedModel)
        if looks_up_attention and _enter not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(_enter, with_kwargs=True)
            layer.register_forward_hook(_leave, with_kwargs=True, always_call=True)


def _enter(layer: Any, args: Any, kwargs: Any) -> None:
    for masks in (*args, *kwargs.values()):
        if isinstance(masks, _PathMasks):
            layer._attention_before = masks.config, masks.config._attn_implementation
            masks.config._attn_implementation = ATTENTION


def _leave(layer: Any, *_: Any) -> None:
    if before := vars(layer).pop("_attention_before", None):
        before[0]._attn_implementation = before[1]
