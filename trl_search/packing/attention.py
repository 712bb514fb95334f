"""Attention over a `Pack`: each sequence's own nodes attend to the keys of its whole path.

So the cost is at most that of the separate sequences, however large the batch. The backward pass is left one copy of
each path's keys and values, as a padded batch would leave it.
"""

import math
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS, causal_mask_function
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils.generic import is_flash_attention_requested

from trl_search.engines.cudnn import without_cudnn_attention
from trl_search.packing.cpu_attention import CPUPathAttention
from trl_search.packing.pack import Pack

ATTENTION = "trl_search_pack"
BLOCK = 512
"""The most queries in one masked call. Smaller blocks skip more of the mask's empty half."""

current: ContextVar[tuple[Pack, str]] = ContextVar("current")
"""The pack that a model is about to read, and the model's own back end."""


def supports(back_end: str) -> bool:
    return back_end in ("sdpa", "eager") or is_flash_attention_requested(requested_attention_implementation=back_end)


@dataclass
class _PathMasks:
    """Travels through the model in place of a mask, and so reaches the layers that checkpointing runs again."""

    pack: Pack
    back_end: str
    config: Any
    rule: dict[str, Any]
    """What transformers makes this kind of layer's masks from, so that sliding windows and the like hold."""
    reach: int | None
    """How far back a token can see, itself included, if the layer is a local one."""


def _make_masks(config: Any, local_size: int | None = None, use_vmap: bool = False, **given: Any) -> _PathMasks:
    rule = {name: given[name] for name in ("mask_function", "dtype", "device")} | {"use_vmap": use_vmap}
    # transformers sets `use_vmap` when a model has added a pattern of its own to the usual one.
    return _PathMasks(*current.get(), config, rule, reach=None if use_vmap else local_size)


def _attend(module: Any, query: Any, key: Any, value: Any, masks: _PathMasks, **kwargs: Any) -> tuple[Any, None]:
    """States come as `[1, heads, nodes, size]`, and the output goes as `[1, nodes, heads, size]`."""
    if masks.back_end == "sdpa" and torch.is_autocast_enabled(query.device.type):  # It misses the kernels called here.
        query, key, value = (states.to(torch.get_autocast_dtype(query.device.type)) for states in (query, key, value))
    paths = masks.pack.paths.to(query.device)
    key, value = (states.index_select(2, paths) for states in (key, value))

    if masks.back_end not in ("sdpa", "eager"):
        return _with_flash_attention(module, query, key, value, masks, kwargs), None
    if masks.back_end == "sdpa" and _is_plain(masks, kwargs) and key.shape == value.shape:
        if can_use_flash_attention(SDPAParams(query, key, value, None, 0.0, False, True)):
            return _with_torchs_flash_kernel(query, key, value, masks, kwargs.get("scaling")), None
        if query.is_cpu:
            output = CPUPathAttention.apply(query, key, value, masks.pack.spans, masks.reach, kwargs.get("scaling"))
            return output.transpose(1, 2), None
    return _in_masked_blocks(module, query, key, value, masks, kwargs), None


def _is_plain(masks: _PathMasks, kwargs: dict[str, Any]) -> bool:
    """Whether a node sees just its path so far, or a sliding window of it, and with no bias."""
    if kwargs.get("position_bias") is not None:
        return False
    if masks.reach is None:
        return masks.rule["mask_function"] is causal_mask_function
    return masks.reach == kwargs.get("sliding_window") or masks.reach >= masks.pack.longest_path


def _with_flash_attention(module: Any, query: Any, key: Any, value: Any, masks: _PathMasks, kwargs: Any) -> Any:
    """One variable-length call. FlashAttention lines up each path's last query with its last key."""
    pack = masks.pack
    query_borders, key_borders = pack.borders.to(query.device)
    kwargs |= {"cu_seq_lens_q": query_borders, "cu_seq_lens_k": key_borders}
    kwargs |= {"max_length_q": pack.longest_own, "max_length_k": pack.longest_path}
    masks.config._attn_implementation = masks.back_end  # transformers loads the kernel by this name.
    try:
        return ALL_ATTENTION_FUNCTIONS[masks.back_end](module, query, key, value, None, **kwargs)[0]
    finally:
        masks.config._attn_implementation = ATTENTION


def _with_torchs_flash_kernel(query: Any, key: Any, value: Any, masks: _PathMasks, scale: float | None) -> Any:
    """The same call, to the kernel behind SDPA. Its public wrapper, `varlen_attn`, differs between torch versions."""
    pack = masks.pack
    window = {"window_size_left": masks.reach - 1, "window_size_right": 0} if masks.reach else {}
    output, *_ = torch.ops.aten._flash_attention_forward(
        *(states[0].transpose(0, 1).contiguous() for states in (query, key, value)),
        *pack.borders.to(query.device),
        pack.longest_own,
        pack.longest_path,
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=scale,
        **window,
    )
    return output[None]


def _in_masked_blocks(module: Any, query: Any, key: Any, value: Any, masks: _PathMasks, kwargs: Any) -> Any:
    """The model's own attention function and mask, for whatever the kernels above cannot compute."""
    eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    attend = ALL_ATTENTION_FUNCTIONS.get_interface(masks.back_end, eager)
    make_mask = partial(ALL_MASK_ATTENTION_FUNCTIONS[masks.back_end], 1, allow_is_causal_skip=False, **masks.rule)

    def block(queries: Any, keys: Any, values: Any, first: int, oldest: int) -> Any:
        mask = make_mask(q_length=queries.shape[2], q_offset=first, kv_length=keys.shape[2], kv_offset=oldest)
        with without_cudnn_attention():
            return attend(module, queries, keys, values, mask.to(queries.device), **kwargs)[0]

    run: Callable[..., Any] = block
    if masks.back_end == "sdpa":  # It would keep each block's mask and repeated keys. Making them again is cheap.
        run = partial(checkpoint, block, use_reentrant=False, preserve_rng_state=False)

    spans, outputs = masks.pack.spans, []
    queries = query.split([length - start for start, length in spans], 2)
    keys, values = (states.split([length for _, length in spans], 2) for states in (key, value))
    for (start, length), own, path_keys, path_values in zip(spans, queries, keys, values, strict=True):
        count = math.ceil((length - start) / BLOCK)
        edges = [start + (length - start) * index // count for index in range(count + 1)]
        blocks = own.split([last - first for first, last in pairwise(edges)], 2)
        for (first, last), asking in zip(pairwise(edges), blocks, strict=True):
            oldest = max(0, first + 1 - (masks.reach or length))
            outputs.append(run(asking, path_keys[:, :, oldest:last], path_values[:, :, oldest:last], first, oldest))
    return torch.cat(outputs, 1)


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
