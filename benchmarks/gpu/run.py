"""Check the default engine, packing and GRPO on a GPU in bfloat16, with random models, and print speed and memory."""

import argparse
import sys
import time
import traceback
from itertools import product

import torch
import transformers
import trl

from benchmarks.gpu import grpo, sampling, training
from benchmarks.gpu.measure import Meter
from benchmarks.gpu.models import REAL, TOY, random_model
from benchmarks.hardware import DEVICE
from trl_search.precision import computes_in_bf16

OVERHEAD_SECONDS = 30
"""What a case takes besides its matrix products: decoding steps, and compiling kernels."""


def flops_a_second(size):
    """Half of what a large product reaches, since a model does other things too."""
    matrix = torch.randn(size, size, dtype=torch.bfloat16, device=DEVICE)
    for _ in range(2):
        with Meter() as meter:
            for _ in range(8):
                matrix @ matrix
    return 8 * 2 * size**3 / meter.seconds / 2


def why_skip(case, shape, length, memory, flops, seconds):
    if (needed := case.memory(shape)) > memory:
        return f"it needs about {needed / 2**30:.0f} GiB, and {memory / 2**30:.0f} are free"
    if (needed := case.forward_tokens(shape) * shape.flops_a_token(length) / flops + OVERHEAD_SECONDS) > seconds:
        return f"it needs about {needed:.0f} s, and {seconds:.0f} are left"
    return None


def main(argv, seconds):
    """Gives the exit status: 0 if some case ran and none failed."""
    deadline = time.monotonic() + seconds
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="A tiny model and short sequences, which a CPU can run.")
    parser.add_argument("--attn_implementation", default="sdpa", help="Such as flash_attention_2, if it is installed.")
    args = parser.parse_args(argv)
    if not args.toy and not (DEVICE == "cuda" and computes_in_bf16(DEVICE)):
        parser.error("this needs a CUDA GPU that computes in bfloat16. `--toy` runs anywhere.")

    name, memory = "CPU", float("inf")
    if DEVICE == "cuda":
        name, memory = torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0]
    versions = ", ".join(f"{package.__name__} {package.__version__}" for package in (torch, transformers, trl))
    print(f"{name}, {versions}, {args.attn_implementation}")
    flops, verdicts = flops_a_second(256 if args.toy else 8192), []
    for shape in [TOY] if args.toy else REAL:
        for length, case in product(shape.lengths, (sampling, training, grpo)):
            if reason := why_skip(case, shape, length, memory, flops, deadline - time.monotonic()):
                verdict, report = "skipped", reason
            else:
                verdict, report = run_case(case, shape, length, args.attn_implementation)
            verdicts.append(verdict)
            print(f"{shape.name}, {length:,} tokens, {case.NAME}: {verdict}\n    {report}", flush=True)
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("passed", "FAILED", "skipped")))
    return int("FAILED" in verdicts or "passed" not in verdicts)


def run_case(case, shape, length, attention):
    try:
        passed, report = case.run(random_model(shape, attention), shape, length)
    except Exception as error:  # Time on a GPU is scarce, so the other cases still run.
        traceback.print_exc(file=sys.stdout)
        passed, report = False, repr(error)
    return "passed" if passed else "FAILED", report
