"""Test accuracy after GRPO on the filter's selection and on a random one of its size, on `benchmarks.arithmetic`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from trl import GRPOConfig, GRPOTrainer

from benchmarks import arithmetic
from benchmarks.learning.race import make_builder
from benchmarks.learning.training import accuracy, load, over_seeds, settings, trained
from trl_search import DifficultyConfig, answer_reward


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--max_problems", type=int, default=1500)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rate", type=float, default=4e-5)
    args = parser.parse_args()
    args.arithmetic, args.test, args.test_problems = True, args.folder / f"{args.split}.jsonl", None
    model, results = args.folder / "model", {"random": [], "selected": []}
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as folder:
            config = DifficultyConfig(folder, max_problems=args.max_problems, seed=seed, **arithmetic.OPTIONS)
            run = make_builder(str(model), args).filter(args.folder / "search.jsonl", config)
            selected = run.selected
            drawn = run.scored.shuffle(seed).take(len(selected))
        drawn = drawn.map(lambda row: {"prompt": [{"role": "user", "content": row["problem"]}]})
        for name, problems in (("random", drawn), ("selected", selected)):
            options = {"per_device_train_batch_size": 64, "num_generations": 8, "max_completion_length": 56}
            config = GRPOConfig(**settings(seed, max_steps=args.steps, learning_rate=args.rate, **options))
            trainer = GRPOTrainer(load(model), answer_reward, config, problems.select_columns(["prompt", "answer"]))
            results[name].append(accuracy(trained(trainer), args))
            print(f"{name}, seed {seed}, {len(problems)} problems: {results[name][-1]:.1f}", flush=True)
    results["gain"] = np.subtract(results["selected"], results["random"])
    print("== " + "; ".join(f"{name} {over_seeds(values)}" for name, values in results.items()))


if __name__ == "__main__":
    main()
