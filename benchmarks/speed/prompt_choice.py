"""Live groups for each generated token, with and without `choose_prompts`, on mental arithmetic.

A real model's rollouts are sampled once for each prompt. The trainer's own plan then draws its groups
from those. So the model does not learn, and the beliefs never go stale.
"""

import argparse
import random
from itertools import cycle, islice, product

import numpy as np
from datasets import Dataset

from trl_search import EngineConfig, SearchGRPOConfig
from trl_search.engines.base import Request, Sampling
from trl_search.engines.factory import make_engine
from trl_search.engines.model import ModelSource
from trl_search.trainers.grpo.plan import PromptPlan

GROUP, PROMPTS = 8, 8
POOLS = {"wide": list(product("+-*", range(1, 6))), "narrow": [("+", 2)]}
"""Each kind of problem, as its operation and the digits of its two numbers."""
ENTRIES = {
    "in turn": {},
    "chosen": {"choose_prompts": True},
    "chosen and screened": {"choose_prompts": True, "screening_rollouts": 2},
}


def sample_pool(kinds, source, args):
    """For each prompt and rollout, whether it is right, and its tokens."""
    rng, tokenizer, requests, answers = random.Random(0), source.tokenizer, [], []
    sampling = Sampling(1.0, stop_ids=(*tokenizer.encode("\n"), *source.stop_ids))
    for sign, digits in islice(cycle(kinds), args.size):
        small, large = sorted(rng.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
        ids = tokenizer.encode(f"12 + 7 = 19\n6 * 8 = 48\n30 - 4 = 26\n{large} {sign} {small} =")
        answers += [{"+": large + small, "-": large - small, "*": large * small}[sign]] * args.samples
        requests += [Request(ids, 12, rng.getrandbits(31), sampling) for _ in range(args.samples)]
    completions = make_engine(source).complete(requests)
    texts = [tokenizer.decode(each.ids, skip_special_tokens=True).strip() for each in completions]
    right = [text == str(answer) for text, answer in zip(texts, answers, strict=True)]
    return np.reshape([right, [len(each.ids) for each in completions]], (2, args.size, args.samples))


def live_groups_and_tokens(right, lengths, options, epochs, seed):
    rng, live, tokens = np.random.default_rng(seed), 0, 0

    def wins(rows, count):
        nonlocal tokens
        drawn = rows[:, None], rng.integers(right.shape[1], size=(len(rows), count))
        tokens += lengths[drawn].sum()
        return right[drawn].sum(1)

    config = SearchGRPOConfig("unused", num_generations=GROUP, seed=seed, **options)
    plan = PromptPlan(Dataset.from_dict({"prompt": [""] * len(right)}), config, PROMPTS)
    for number in range(epochs * len(right) // PROMPTS):
        batch = plan.batch(number, lambda rows: wins(rows, config.screening_rollouts))
        plan.record(batch, won := wins(batch.rows, GROUP))
        live += ((won > 0) & (won < GROUP)).sum()
    return live, tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--size", type=int, default=120)
    parser.add_argument("--samples", type=int, default=24)
    parser.add_argument("--epochs", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--pools", nargs="+", default=list(POOLS), choices=POOLS)
    args = parser.parse_args()
    for pool in args.pools:
        right, lengths = sample_pool(POOLS[pool], ModelSource(args.model, EngineConfig()), args)
        for epochs in args.epochs:
            first = None
            for entry, options in ENTRIES.items():
                runs = [live_groups_and_tokens(right, lengths, options, epochs, seed) for seed in range(args.seeds)]
                live, tokens = np.mean(runs, axis=0)
                first = first or live / tokens
                share = live / (epochs * args.size)
                ratio = live / tokens / first
                print(f"== {pool}, {epochs} epochs, {entry}: {share:.0%} of groups live, {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
