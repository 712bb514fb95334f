"""Test accuracy after SFT on each strategy's data, and after DPO on top, at equal budgets and equal training steps."""

import copy
from collections import defaultdict

import numpy as np
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from benchmarks.arithmetic import is_sound
from benchmarks.learning.race import race, race_arguments
from benchmarks.learning.training import accuracy, load, over_seeds, settings, trained
from trl_search import BranchDPOConfig, BranchDPOTrainer


def measure(entry: str, seed: int, args) -> dict[str, float]:
    run, rollouts = race(entry, seed, args)
    sft = run.sft
    results = {"Thousands of tokens": rollouts.tokens.sum() / 1000, "Rows": len(sft)}
    if args.arithmetic:
        sound = [is_sound(row["prompt"][0]["content"], row["completion"][0]["content"]) for row in sft]
        results["Wrong reasoning, %"] = 100 - 100 * np.mean(sound)

    common = {"per_device_train_batch_size": args.batch_size, "warmup_steps": 0.1}
    config = SFTConfig(**settings(seed, learning_rate=args.sft_rate, max_steps=args.sft_steps, **common))
    model = trained(SFTTrainer(load(args.model), config, train_dataset=sft))
    results["SFT"] = accuracy(model, args)

    if entry.partition(":")[0] in args.dpo_on:
        pairs = run.export(max_pairs=5).dpo
        options = settings(seed, learning_rate=args.dpo_rate, max_steps=args.dpo_steps, beta=0.4, **common)
        for name, trainer, config in (
            ("DPO", DPOTrainer, DPOConfig(**options)),
            ("Branch-DPO", BranchDPOTrainer, BranchDPOConfig(**options)),
        ):
            policy, reference = copy.deepcopy(model), copy.deepcopy(model)
            results[name] = accuracy(trained(trainer(policy, reference, config, train_dataset=pairs)), args)
    print(entry, seed, {name: round(float(value), 1) for name, value in results.items()}, flush=True)
    return results


def main():
    parser = race_arguments(__doc__)
    parser.add_argument("--test", required=True)
    parser.add_argument("--test_problems", type=int)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--sft_steps", type=int, default=60)
    parser.add_argument("--sft_rate", type=float, default=3e-4)
    parser.add_argument("--dpo_on", nargs="*", default=[], help="The entries whose pairs are trained on too.")
    parser.add_argument("--dpo_steps", type=int, default=40)
    parser.add_argument("--dpo_rate", type=float, default=1e-5)
    args = parser.parse_args()
    print(f"Before: {accuracy(load(args.model), args):.1f}", flush=True)
    for entry in args.entries:
        results = defaultdict(list)
        for seed in args.seeds:
            for name, value in measure(entry, seed, args).items():
                results[name].append(value)
        print(f"== {entry}: " + "; ".join(f"{name} {over_seeds(values)}" for name, values in results.items()))


if __name__ == "__main__":
    main()
