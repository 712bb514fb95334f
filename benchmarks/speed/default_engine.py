"""Useful tokens a second: a search on the default engine, against `model.generate` on that search's requests."""

import random
import time

from benchmarks.speed.generate import generate
from benchmarks.speed.recorded import recorded_search, search_arguments
from trl_search import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine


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
    parser.add_argument("--batch_sizes", type=int, nargs="+", default=[8, 16, 32, 64])
    parser.add_argument("--seconds", type=float, default=40, help="For each batch size, at least.")
    args = parser.parse_args()

    named = ModelSource(args.model, EngineConfig())
    model = named.load()
    requests, ours = recorded_search(TransformersEngine(ModelSource(model, EngineConfig())), args)
    print(f"trl-search: {ours:.0f} tokens/s")
    rates = []
    for size in args.batch_sizes:
        rates.append(padded_rate(model, named.tokenizer, requests, size, args.seconds))
        print(f"generate, batches of {size}: {rates[-1]:.0f} tokens/s", flush=True)
    print(f"Ratio to the best batch size: {ours / max(rates):.2f}x")


if __name__ == "__main__":
    main()
