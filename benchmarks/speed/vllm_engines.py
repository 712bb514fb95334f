"""Tokens a second of a tree search on vLLM, as a share of vLLM's own when it gets the same requests all at once."""

import time
from urllib.request import urlopen

import torch

from benchmarks.hardware import DTYPE, SERVING
from benchmarks.serving import vllm_server
from benchmarks.speed.recorded import recorded_search, search_arguments
from trl_search import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.engines.sampling_params import sampling_params
from trl_search.engines.server import ServerEngine
from trl_search.engines.vllm import VLLMEngine

CONTEXT = 1024


def in_process(args):
    from vllm import LLM, SamplingParams

    llm = LLM(
        args.model,
        dtype=DTYPE,
        max_model_len=CONTEXT,
        max_num_seqs=256,
        enforce_eager=args.eager,
        enable_chunked_prefill=torch.cuda.is_available(),
    )
    llm.generate(["Warm up."] * 32, SamplingParams(max_tokens=16), use_tqdm=False)
    requests, search = recorded_search(VLLMEngine(ModelSource(args.model, EngineConfig()), llm), args)

    llm.reset_prefix_cache()
    prompts = [{"prompt_token_ids": list(request.ids)} for request in requests]
    params = [SamplingParams(**sampling_params(request), detokenize=False) for request in requests]
    started = time.perf_counter()
    tokens = sum(len(output.outputs[0].token_ids) for output in llm.generate(prompts, params, use_tqdm=False))
    return search, tokens / (time.perf_counter() - started)


def on_server(args):
    flags = ["--max-model-len", str(CONTEXT), "--max-num-seqs", "256", *["--enforce-eager"] * args.eager]
    with vllm_server(args.model, *flags, *SERVING, VLLM_SERVER_DEV_MODE="1") as url:
        engine = ServerEngine(ModelSource(args.model, EngineConfig(vllm_server_base_url=url)))
        requests, search = recorded_search(engine, args)

        urlopen(f"{url}/reset_prefix_cache", b"").close()
        engine.batch_size = len(requests)
        engine.start()
        started = time.perf_counter()
        futures = [engine.submit(request) for request in requests]
        at_once = sum(future.result().generated_tokens for future in futures) / (time.perf_counter() - started)
        engine.close()
    return search, at_once


def main():
    parser = search_arguments(__doc__)
    parser.add_argument("--mode", choices=["colocate", "server"], default="colocate")
    parser.add_argument("--eager", action="store_true")
    args = parser.parse_args()
    search, at_once = on_server(args) if args.mode == "server" else in_process(args)
    print(f"{args.mode}: search {search:.0f} tokens/s, all at once {at_once:.0f}, share {search / at_once:.0%}")


if __name__ == "__main__":
    main()
