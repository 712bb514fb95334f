"""Builds with any strategy until a budget of generated tokens is spent, and what each rollout brought."""

import argparse
import random
import time
from pathlib import Path

import pandas as pd

from benchmarks.speed.recorded import Recorder
from trl_search import EngineConfig, SearchConfig, SearchDatasetBuilder, SearchRun
from trl_search.engines.factory import make_engine
from trl_search.engines.model import ModelSource
from trl_search.problems.sources.rows import open_rows
from trl_search.search.strategy import Strategy
from trl_search.search.tree import Verdict

CAP = 8
"""Distinct solutions that count for one problem."""
ENTRIES = {
    "rejection": {"strategy": "rejection", "stop_early": False},
    "dart": {"strategy": "rejection"},
    "fastmcts": {"strategy": "fastmcts"},
    "no_stay": {"strategy": "fastmcts", "adaptive_stay": False},
    "no_dynamic": {"strategy": "fastmcts", "dynamic_exploration": False},
    "ab_mcts": {},
}
"""All but the first stop a problem at the cap."""


class InTurns(Strategy):
    """All problems take turns, so that the order of the requests is a curve over the budget."""

    def __init__(self, strategy: Strategy, budget: int):
        self.strategy, self.budget, self.max_rollouts = strategy, budget, strategy.max_rollouts
        self.asked: dict[tuple[str, int], float | None] = {}
        """In order, with the time at which each was back."""
        self._tokens = self._back = 0

    def ask(self, tree):
        for number, rollout in tree.rollouts.items():
            if self.asked[tree.problem_id, number] is None:
                self.asked[tree.problem_id, number] = time.perf_counter()
                self._tokens, self._back = self._tokens + rollout.generated_tokens, self._back + 1
        if self._tokens / max(1, self._back) * len(self.asked) >= self.budget:
            return []
        starts = self.strategy.ask(tree)[: None if self.strategy.continues_prefixes() else 2]
        self.asked |= {(tree.problem_id, len(tree.rollouts) + index): None for index in range(len(starts))}
        return starts


def race_arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("problems", help="A file, a folder or a Hub id.")
    parser.add_argument("output_dir", type=Path, help="Builds that are there already are not run again.")
    parser.add_argument("entries", nargs="+", help=f"NAME:TEMPERATURE:LENGTH, with names from {', '.join(ENTRIES)}.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--exclude", help="The problems that the settings were tuned on.")
    parser.add_argument("--max_problems", type=int, default=40)
    parser.add_argument("--tokens", type=int, default=64_000, help="The budget of each build.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    return parser


def race(entry: str, seed: int, args) -> pd.DataFrame:
    """A row for each rollout, in the order asked."""
    folder = args.output_dir / f"{entry.replace(':', '-')}-seed{seed}"
    if not (folder / "race.parquet").exists():
        name, temperature, length = entry.split(":")
        options = ENTRIES[name] | {
            "temperature": float(temperature),
            "max_completion_length": int(length),
            "seed": seed,
        }
        options |= {"max_problems": args.max_problems, "max_rollouts": 200, "max_solutions": CAP, "max_pairs": 0}
        problems = list(open_rows(args.problems).items)
        random.Random(0).shuffle(problems)
        config = SearchConfig(folder, exclude=args.exclude, **options)
        strategy = config.make_strategy()
        if name == "ab_mcts":
            from benchmarks.learning.ab_mcts import ABMCTS

            strategy = ABMCTS(config.max_rollouts, CAP)
        turns = InTurns(strategy, args.tokens)
        config.make_strategy = lambda: turns
        engine = Recorder(make_engine(ModelSource(args.model, EngineConfig())))
        engine.batch_size = 4 * args.max_problems  # So that the loop starts every problem at once.
        run = SearchDatasetBuilder(args.model, engine).build(problems, config)
        _rollouts(run, turns.asked, engine.started).to_parquet(folder / "race.parquet")
    return pd.read_parquet(folder / "race.parquet")


def _rollouts(run: SearchRun, asked: dict[tuple[str, int], float], started: float) -> pd.DataFrame:
    trees = {tree.problem_id: tree for _, tree, _ in run.record.trees(run.record.read_settings()) if tree.rollouts}
    rows = []
    for (problem, number), back in asked.items():
        tree = trees[problem]
        rollout, leaf = tree.rollouts[number], tree.leaves[number]
        right = rollout.verdict is Verdict.RIGHT
        found = [solution.origin for solution in tree.solutions]
        rows.append(
            {
                "problem": problem,
                "tokens": rollout.generated_tokens,
                "prompt_tokens": rollout.prompt_tokens,
                "distinct": number in found[:CAP],
                "solved": number in found[:1],
                "right": right,
                "right_tokens": right * len(leaf.ids()),
                "seconds": back - started,
            }
        )
    return pd.DataFrame(rows)
