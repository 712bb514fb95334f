"""Live groups for each generated token, with and without `choose_prompts`, in real GRPO runs on mental arithmetic."""

import argparse
import random
import tempfile
from itertools import cycle, product

from datasets import Dataset
from transformers import PrinterCallback

from benchmarks.hardware import DTYPE, TRAINING
from benchmarks.speed.steps import QUIET
from trl_search import SearchGRPOConfig, SearchGRPOTrainer, answer_reward

POOLS = {"wide": list(product("+-*", range(1, 6))), "narrow": [("+", 2)]}
"""Each kind of problem, as its operation and the digits of its two numbers."""
ENTRIES = {
    "in turn": {},
    "chosen": {"choose_prompts": True},
    "chosen and screened": {"choose_prompts": True, "screening_rollouts": 2},
}


def make_pool(kinds, size, rng):
    rows = []
    for _, (sign, digits) in zip(range(size), cycle(kinds), strict=False):
        small, large = sorted(rng.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
        answer = {"+": large + small, "-": large - small, "*": large * small}[sign]
        rows.append(
            {"prompt": f"12 + 7 = 19\n6 * 8 = 48\n30 - 4 = 26\n{large} {sign} {small} =", "answer": str(answer)}
        )
    return Dataset.from_list(rows)


def first_line_reward(completions, answer, **columns):
    return answer_reward([rf"\boxed{{{text.strip().partition(chr(10))[0]}}}" for text in completions], answer=answer)


def measure(pool, entry, args):
    with tempfile.TemporaryDirectory() as folder:
        config = SearchGRPOConfig(
            folder,
            **TRAINING | QUIET | ENTRIES[entry],
            model_init_kwargs={"dtype": DTYPE},
            per_device_train_batch_size=64,
            max_steps=args.epochs * args.size // 8,
            max_completion_length=10,
            gradient_checkpointing=False,
            seed=args.seed,
        )
        rows = make_pool(POOLS[pool], args.size, random.Random(args.seed))
        trainer = SearchGRPOTrainer(args.model, first_line_reward, config, rows)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return trainer.progress


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--size", type=int, default=60)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pools", nargs="+", default=list(POOLS), choices=POOLS)
    parser.add_argument("--entries", nargs="+", default=list(ENTRIES), choices=ENTRIES)
    args = parser.parse_args()
    for pool in args.pools:
        first = None
        for entry in args.entries:
            progress = measure(pool, entry, args)
            rate = 1000 * progress.live_groups / progress.generated_tokens
            first = first or rate
            print(
                f"== {pool}, {entry}: {progress.live_groups / progress.groups:.0%} of groups live, "
                f"{rate:.2f} for 1,000 tokens, {rate / first:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
