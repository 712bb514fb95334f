"""Pairs a second and peak memory of `BranchDPOTrainer` and `DPOTrainer`, each in a process of its own."""

import argparse
import random
import tempfile

import trl
from datasets import Dataset

import trl_search
from benchmarks.hardware import DTYPE, TRAINING
from benchmarks.speed.steps import QUIET, Clock, give_trl_our_head, in_own_process, peak_gib

# The trainer; whether it is given our gains in a CPU's LM head; options.
ENTRIES = {
    "trl": ("DPOTrainer", False, {}),
    "trl, fast head": ("DPOTrainer", True, {}),
    "unpacked, fast head": ("BranchDPOTrainer", True, {"pack_shared_prefixes": False}),
    "packed": ("BranchDPOTrainer", False, {}),
    "packed, grouped": ("BranchDPOTrainer", False, {"group_by_problem": True}),
}


def load_pairs(args):
    """Whole problems' pairs, as many as the timed steps take, so that every entry trains on the very same ones."""
    rng, count = random.Random(0), args.steps * args.batch_size
    if args.run is None:  # Ordinary data at its worst for packing: a short prompt, and two sides of the same length.

        def text(words):
            return "".join(rng.choices([" the", " a", " of", " sum", " is", " we"], k=words))

        return Dataset.from_list(
            [
                {"prompt": text(16), "chosen": text(args.length - 17), "rejected": text(args.length - 17)}
                for _ in range(count)
            ]
        )
    pairs = trl_search.SearchRun(args.run).dpo
    problems = sorted(set(pairs["problem_id"]))
    rng.shuffle(problems)
    return Dataset.from_list(sorted(pairs, key=lambda pair: problems.index(pair["problem_id"]))[:count])


def measure(entry, args):
    name, fast_head, options = ENTRIES[entry]
    if fast_head:
        give_trl_our_head()
    package, pairs, clock = trl if name == "DPOTrainer" else trl_search, load_pairs(args), Clock()
    with tempfile.TemporaryDirectory() as folder:
        config = getattr(package, name.replace("Trainer", "Config"))(
            folder,
            model_init_kwargs={"dtype": DTYPE},
            **TRAINING,
            per_device_train_batch_size=args.batch_size,
            gradient_checkpointing=args.checkpointing,
            pad_to_multiple_of=None,
            max_length=None,
            num_train_epochs=1,
            **QUIET,
            **options,
        )
        getattr(package, name)(args.model, args=config, train_dataset=pairs, callbacks=[clock]).train()
    return len(pairs) / clock.seconds, peak_gib()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", help="The folder of a build. Without it, ordinary pairs are made up.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--length", type=int, default=256, help="Tokens in a made-up sequence.")
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--entries", nargs="+", default=list(ENTRIES), choices=ENTRIES)
    args = parser.parse_args()
    rates = []
    for entry in args.entries:
        rate, peak = in_own_process(measure, entry, args)
        rates.append(rate)
        print(f"{entry}: {rate:.3f} pairs/s, {rate / rates[0]:.2f}x, peak {peak:.1f} GiB", flush=True)


if __name__ == "__main__":
    main()
