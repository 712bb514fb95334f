"""Useful tokens a second of the default engine, side by side with vLLM or with `model.generate`.

A real search supplies the requests. Then each side gets all of them at once, with nothing cached, turn and turn about.
"""

import json
import random
import time
from functools import partial
from statistics import mean

import torch

from benchmarks.hardware import DTYPE
from benchmarks.speed.generate import generate
from benchmarks.speed.recorded import recorded_search, search_arguments
from trl_search import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine
from trl_search.engines.vllm import sampling_params


def our_rate(engine, requests):
    engine.start()
    started = time.perf_counter()
    futures = [engine.submit(request) for request in requests]
    while engine.work():
        pass
    seconds = time.perf_counter() - started
    engine.close()
    return sum(future.result().generated_tokens for future in futures) / seconds


def start_vllm(model, changes):
    """On a CPU, set `VLLM_CPU_OMP_THREADS_BIND` to all the cores, or it leaves one idle."""
    from vllm import LLM, SamplingParams

    options = {"dtype": DTYPE, "max_model_len": 1024, "max_num_seqs": 256, "generation_config": "vllm"}
    if torch.cuda.is_available():
        options["gpu_memory_utilization"] = 0.45  # The other half is ours.
    else:
        options |= {"enable_chunked_prefill": False, "block_size": 32}  # See `VLLMEngine.start`.
    llm = LLM(model, **options | changes)
    llm.generate(["Warm up."] * 32, SamplingParams(max_tokens=16), use_tqdm=False)
    return llm


def vllm_rate(llm, requests):
    from vllm import SamplingParams

    llm.reset_prefix_cache()
    prompts = [{"prompt_token_ids": list(request.ids)} for request in requests]
    params = [SamplingParams(**sampling_params(request), detokenize=False) for request in requests]
    started = time.perf_counter()
    outputs = llm.generate(prompts, params, use_tqdm=False)
    return sum(len(output.outputs[0].token_ids) for output in outputs) / (time.perf_counter() - started)


def padded_rate(model, tokenizer, requests, batch_size, seconds):
    """Batches hold requests of like length, and are taken in random order until the time is up."""
    ordered = sorted(requests, key=lambda request: len(request.ids))
    batches = [ordered[start : start + batch_size] for start in range(0, len(ordered), batch_size)]
    batches = [batch for batch in batches if len(batch) == len(batches[0])]
    random.Random(0).shuffle(batches)
    tokens, started = 0, time.perf_counter()
    for batch in batches:
        limit, temperature = max(request.max_tokens for request in batch), batch[0].sampling.temperature
        rows = generate(model, tokenizer, [list(request.ids) for request in batch], limit, temperature)
        tokens += sum(min(len(row), request.max_tokens) for row, request in zip(rows, batch, strict=True))
        if time.perf_counter() - started > seconds:
            break
    return tokens / (time.perf_counter() - started)


def main():
    parser = search_arguments(__doc__)
    parser.add_argument("--against", choices=["vllm", "generate"], default="vllm")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--vllm_kwargs", type=json.loads, default={}, help="Other options of `vllm.LLM`, as JSON.")
    parser.add_argument("--batch_sizes", type=int, nargs="+", default=[8, 16, 32, 64], help="Of `generate`.")
    parser.add_argument("--seconds", type=float, default=40, help="For each batch size of `generate`, at least.")
    args = parser.parse_args()

    named = ModelSource(args.model, EngineConfig())
    engine = TransformersEngine(named)
    requests, searching = recorded_search(engine, args)
    print(f"trl-search, during the search: {searching:.0f} tokens/s", flush=True)

    sides = {"trl-search": partial(our_rate, engine, requests)}
    if args.against == "vllm":
        sides["vLLM"] = partial(vllm_rate, start_vllm(args.model, args.vllm_kwargs), requests)
    else:
        model = named.load()
        for size in args.batch_sizes:
            rate = partial(padded_rate, model, named.tokenizer, requests, size, args.seconds)
            sides[f"generate, batches of {size}"] = rate
    rates = {name: [] for name in sides}
    for number in range(args.rounds):
        for name in reversed(sides) if number % 2 else sides:
            rates[name].append(sides[name]())
            print(f"{name}: {rates[name][-1]:.0f} tokens/s", flush=True)
    ours, *others = map(mean, rates.values())
    print(f"Ratio to the best other side: {ours / max(others):.2f}x")


if __name__ == "__main__":
    main()
