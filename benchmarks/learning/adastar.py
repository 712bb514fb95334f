"""FLOPs that AdaSTaR and its controls take to reach plain STaR's best accuracy, on `benchmarks.arithmetic`."""

import argparse
import math
from pathlib import Path

import numpy as np

from benchmarks import arithmetic
from benchmarks.learning.training import load, over_seeds, settings, trained
from trl_search import AdaSTaRConfig, AdaSTaRTrainer
from trl_search.search.fastmcts import FastMCTS
from trl_search.search.retry import Retry


class Forking(Retry):
    """FastMCTS in place of the tries, under the same queue and stop. Every right rollout is kept."""

    def ask(self, tree):
        return FastMCTS(self.max_rollouts).ask(tree)


class TreeTrainer(AdaSTaRTrainer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._retry = Forking(5, only_after_failure=False)


def curve(entry: str, seed: int, args) -> list[tuple[float, float]]:
    """FLOPs and test accuracy after each iteration."""
    options = {"sampler": "adastar" if entry == "tree" else entry, "max_batch_size": 256, **arithmetic.OPTIONS}
    options |= {"initial_steps": args.initial_steps, "max_steps": args.max_steps, "max_problems": args.max_problems}
    options |= {"learning_rate": args.rate, "lr_scheduler_type": "constant", "num_completions_to_print": 0}
    config = AdaSTaRConfig(**settings(seed, per_device_train_batch_size=16, per_device_eval_batch_size=500, **options))
    trainer = (TreeTrainer if entry == "tree" else AdaSTaRTrainer)(
        load(args.folder / "model"),
        config,
        train_dataset=args.folder / "search.jsonl",
        eval_dataset=args.folder / f"{args.split}.jsonl",
    )
    trained(trainer)
    flops, accuracies = (
        [log[name] for log in trainer.state.log_history if name in log]
        for name in ("adastar/total_flops", "eval_accuracy")
    )
    return [(spent, 100 * share) for spent, share in zip(flops, accuracies, strict=True)]


def flops_to(target: float, points: list[tuple[float, float]]) -> float:
    return next((spent for spent, accuracy in points if accuracy >= target), math.inf)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--entries", nargs="+", default=["star", "random", "adastar", "tree"])
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--max_problems", type=int, default=2000)
    parser.add_argument("--initial_steps", type=int, default=20)
    parser.add_argument("--max_steps", type=int, default=147)
    parser.add_argument("--rate", type=float, default=2e-4)
    args = parser.parse_args()
    curves = {}
    for entry in args.entries:
        for seed in args.seeds:
            curves.setdefault(entry, []).append(points := curve(entry, seed, args))
            print(entry, seed, [(f"{spent:.3g}", round(accuracy, 1)) for spent, accuracy in points], flush=True)
    means = {entry: np.mean(seeds, axis=0).tolist() for entry, seeds in curves.items()}
    star = means[args.entries[0]]
    target = max(accuracy for _, accuracy in star)
    for entry, points in means.items():
        print(
            f"== {entry}: ends at {over_seeds([seed[-1][1] for seed in curves[entry]])} after "
            f"{points[-1][0] / star[-1][0]:.0%} of the first's FLOPs; its mean curve reaches {target:.1f} after "
            f"{flops_to(target, points) / flops_to(target, star):.0%}"
        )


if __name__ == "__main__":
    main()
