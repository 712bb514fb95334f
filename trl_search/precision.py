"""bfloat16 only where the device computes in it. Emulated, it samples and trains many times slower than float32."""

from typing import Any


def best_dtype(device: Any) -> Any:
    import torch

    kind = torch.device(device).type
    if kind == "cpu":
        features = torch.cpu.get_capabilities()
        native = any(features.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    else:
        native = kind != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def avoid_emulated_bf16(args: Any) -> None:
    """TRL's configs turn an unset `bf16` on, whatever the CPU."""
    import torch

    if args.bf16 is None and args.use_cpu and best_dtype("cpu") != torch.bfloat16:
        args.bf16 = False
