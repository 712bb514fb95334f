"""Faster forward passes for common layers, which compute the same and last only while the engine samples."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear, rms_norm

from trl_search.engines.memory import free_memory

WORTH_PACKING = 1 << 16
"""Weights in a layer. For fewer, a call of oneDNN takes longer than the product."""

Forward = Callable[[torch.Tensor], torch.Tensor]


@contextmanager
def faster_layers(model: Any, rows: int) -> Iterator[None]:
    """A layer whose `forward` someone else has replaced, as accelerate's hooks do, is left alone."""
    layers = [layer for layer in model.modules() if "forward" not in vars(layer)]
    linears = [layer for layer in layers if type(layer) is torch.nn.Linear]
    faster: dict[Any, Forward] = {}
    if model.device.type == "cuda":
        faster = _fused_norms(layers) | _cast_linears(linears, model.device)
    elif model.device.type == "cpu":
        faster = _packed_linears([layer for layer in linears if layer.weight.numel() >= WORTH_PACKING], rows)
    with ExitStack() as undo:
        for layer, forward in faster.items():
            layer.forward = forward
            undo.callback(delattr, layer, "forward")
        yield


def _fused_norms(layers: list[Any]) -> dict[Any, Forward]:
    """One kernel in place of eight. A trial tells the plain norm from its variants, such as Gemma's."""
    fused: dict[Any, Forward] = {}
    for layer in layers:
        is_norm = type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon")
        if is_norm and getattr(layer, "weight", None) is not None and layer.weight.ndim == 1:
            forward = partial(_norm, layer)
            inputs = torch.linspace(-1, 3, len(layer.weight)).to(layer.weight)[None, None]
            if torch.allclose(forward(inputs), layer.forward(inputs), rtol=0.02, atol=1e-4):
                fused[layer] = forward
    return fused


def _norm(layer: Any, inputs: torch.Tensor, *more: Any, **named: Any) -> torch.Tensor:
    if more or named or inputs.dtype != layer.weight.dtype:
        return type(layer).forward(layer, inputs, *more, **named)
    return rms_norm(inputs, layer.weight.shape, layer.weight, layer.variance_epsilon)


def _cast_linears(linears: list[Any], device: torch.device) -> dict[Any, Forward]:
    """Keep float32 weights in autocast's dtype too. Otherwise it converts them for every token."""
    wide = [layer for layer in linears if layer.weight.dtype == torch.float32]
    if not torch.is_autocast_enabled("cuda") or not _has_room_for(wide, device):
        return {}
    dtype = torch.get_autocast_dtype("cuda")
    return {layer: partial(linear, weight=layer.weight.to(dtype), bias=layer.bias) for layer in wide}


def _has_room_for(linears: list[Any], device: torch.device) -> bool:
    return sum(layer.weight.nbytes for layer in linears) < free_memory(device) / 3


def _packed_linears(linears: list[Any], rows: int) -> dict[Any, Forward]:
    """Keep the weights in oneDNN's layout too. Otherwise it converts them for every token."""
    is_x86, has_bf16 = (torch.cpu.get_capabilities().get(name) for name in ("avx2", "avx512_bf16"))
    if not is_x86 or not _has_room_for(linears, torch.device("cpu")):
        return {}
    packed: dict[Any, Forward] = {}
    for layer in linears:
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else layer.weight.dtype
        if layer.weight.dtype in (torch.bfloat16, torch.float32) and (has_bf16 or dtype == torch.float32):
            weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype), rows)
            packed[layer] = partial(_packed_linear, weight, None if layer.bias is None else layer.bias.to(dtype))
    return packed


def _packed_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs.to(weight.dtype), weight, bias, "none", [], "")
