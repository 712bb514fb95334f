"""What each entry spends to reach a held-out accuracy, against the first entry, on paired seeds."""

import argparse
import json
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import yaml

from benchmarks.learning import tables
from benchmarks.learning.clock.task import OPTIONS
from benchmarks.learning.costs import Point

SEEDS, TUNING_SEEDS = range(8), [100]


def parse_arguments(argv=None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="With POOL-train.jsonl, POOL-tune.jsonl and POOL-test.jsonl.")
    parser.add_argument("pool")
    parser.add_argument("entries", nargs="+", help="A name from `entries/`, and its settings: `rejection:rate=0.001`.")
    parser.add_argument("--tune", action="store_true", help="Use the tuning problems, and another seed.")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--model", help="By default the folder's.")
    parser.add_argument("--use_peft", action="store_true", help="Train LoRA adapters.")
    parser.add_argument("--instruction", default=OPTIONS["instruction"])
    parser.add_argument("--max_completion_length", type=int, default=OPTIONS["max_completion_length"])
    parser.add_argument("--max_problems", type=int, default=4000)
    parser.add_argument("--errors_mended", type=float, default=0.5, help="The target: this share of the start's.")
    parser.add_argument("--most_flops", type=float, default=1e12, help="A run that has spent this never arrives.")
    parser.add_argument("--workers", type=int, default=os.process_cpu_count(), help="Runs at once, a thread each.")
    args = parser.parse_args(argv)
    args.seeds = args.seeds or (TUNING_SEEDS if args.tune else SEEDS)
    return args


def curve(args: argparse.Namespace, entry: str, seed: int) -> list[Point]:
    """From the start's accuracy on."""
    own = {name: str(value) for name, value in vars(args).items() if name not in ("entries", "seeds", "workers")}
    points = _kept(args.folder, own | {"entry": entry, "seed": seed}, lambda: _run(args, entry, seed))
    return [Point(*point) for point in points]


def _kept(folder: Path, key: dict, measure: Callable[[], Sequence]) -> Sequence:
    """A result is kept in the folder, and not measured a second time."""
    log = folder / "curves.jsonl"
    for line in map(json.loads, log.read_bytes().splitlines() if log.exists() else ()):
        if line["key"] == key:
            return line["result"]
    result = measure()
    with log.open("a") as lines:
        print(json.dumps({"key": key, "result": result}), file=lines)
    return result


def _run(args: argparse.Namespace, entry: str, seed: int) -> list[Point]:
    from benchmarks.learning.entries import ENTRIES
    from benchmarks.learning.meter import Meter
    from benchmarks.learning.trial import Trial

    name, _, settings = entry.partition(":")
    options = {key: yaml.safe_load(value) for key, value in (each.split("=") for each in settings.split(",") if each)}
    seed += options.pop("seed_offset", 0)  # For racing a method against itself.
    setting, start = _start(args)
    with tempfile.TemporaryDirectory() as folder, Meter(setting.load_model().num_parameters()) as meter:
        trial = Trial(setting, start, seed, target(start.accuracy, args), args.most_flops, Path(folder), meter)
        ENTRIES[name](trial, **options)
    points = [Point(0, 0, start.accuracy, start.cut_off), *trial.points]
    print(entry, seed, *(f"{each.accuracy:.0%}@{each.flops:.2g}/{each.seconds:.0f}s" for each in points), flush=True)
    return points


def _start(args: argparse.Namespace):
    """The setting, and the scores of its model before any training."""
    from benchmarks.learning.trial import Scores, Setting

    setting = Setting(
        args.model or str(args.folder / "model"),
        args.folder / f"{args.pool}-train.jsonl",
        args.folder / f"{args.pool}-{'tune' if args.tune else 'test'}.jsonl",
        args.max_problems,
        args.instruction,
        args.max_completion_length,
        args.use_peft,
    )
    key = {"start": [setting.model, setting.test.name, setting.instruction, setting.max_completion_length]}
    return setting, Scores(*_kept(args.folder, key, lambda: setting.test_scores(setting.load_model())))


def target(start: float, args: argparse.Namespace) -> float:
    return start + args.errors_mended * (1 - start)


def _set_up_worker(workers: int) -> None:
    os.environ["LOCAL_WORLD_SIZE"] = str(workers)  # The engines then share the host's memory.
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "TQDM_DISABLE": "1"}
    os.environ |= {"HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    logging.disable(logging.WARNING)


def main():
    args = parse_arguments()
    with ProcessPoolExecutor(args.workers, get_context("spawn"), _set_up_worker, (args.workers,)) as pool:
        _, start = pool.submit(_start, args).result()  # Once, before the runs that all need it.
        # Seed by seed, so that a drift in the machine's speed touches all entries alike.
        runs = {
            (entry, seed): pool.submit(curve, args, entry, seed) for seed, entry in product(args.seeds, args.entries)
        }
    curves = {entry: [runs[entry, seed].result() for seed in args.seeds] for entry in args.entries}
    goal = target(start.accuracy, args)
    print(
        f"\nFrom {start.accuracy:.1%} to {goal:.1%}:", tables.costs(curves, goal), tables.endings(curves), sep="\n\n"
    )


if __name__ == "__main__":
    main()
