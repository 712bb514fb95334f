"""bfloat16 only where the device computes in it. Emulated, it samples and trains many times slower than float32."""

import os
from typing import Any


def computes_in_bf16(device: Any) -> bool:
    import torch

    kind = torch.device(device).type
    if kind == "cpu":
        features = torch.cpu.get_capabilities()
        return any(features.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return kind != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)


def best_dtype(device: Any) -> Any:
    import torch

    return torch.bfloat16 if computes_in_bf16(device) else torch.float32


def suit_the_device(args: Any) -> None:
    """TRL's configs turn an unset `bf16` on, whatever the device, and then fail on a CPU that was not asked for."""
    import torch

    device = None if args.use_cpu else torch.accelerator.current_accelerator(check_available=True)
    if device is None and "WORLD_SIZE" not in os.environ:  # Under a launcher, its config names the device.
        args.use_cpu = True
    if args.bf16 is None and not computes_in_bf16(device or "cpu"):
        args.bf16 = False
