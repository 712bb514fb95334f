"""The built-in strategies by name, and how a run's options choose one."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from trl_search.options import option, pick, require_choice, require_range
from trl_search.search.difficulty import DifficultyOptions, MCTSDifficulty, PassRate
from trl_search.search.fastmcts import FastMCTS, FastMCTSOptions
from trl_search.search.rejection import Rejection
from trl_search.search.rows import RowRules
from trl_search.search.strategy import Strategy

NAMES: dict[type[Strategy], str] = {
    FastMCTS: "fastmcts",
    Rejection: "rejection",
    MCTSDifficulty: "mcts",
    PassRate: "pass_rate",
}


@dataclass(kw_only=True)
class SearchOptions(RowRules, FastMCTSOptions):
    row_options: ClassVar[tuple[str, ...]] = ("max_solutions", "max_pairs", *(each.name for each in fields(RowRules)))
    """Those that choose rows from a finished tree."""

    strategy: str = option("fastmcts", "How to search.", choices=["fastmcts", "rejection"])
    max_rollouts: int = option(33, "Rollouts for a problem at most. 33 is 16 iterations of FastMCTS.")
    max_solutions: int = option(5, "Rows of `sft` for a problem at most.")
    max_pairs: int = option(5, "Rows of `dpo` for a problem at most.")
    stop_early: bool = option(
        True, "Stop a problem at `max_solutions` and, in a tree search, `max_pairs`. If off, draw `max_rollouts`."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, "strategy")
        require_range(self, "max_rollouts", "max_solutions", low=1)
        require_range(self, "max_pairs", low=0)


def built_in_strategy(kind: str, options: Mapping[str, Any]) -> Strategy:
    """For a run of this `kind`: `build`, `filter` or `eval`."""
    if kind == "eval":
        return Rejection(options["num_samples"])
    if kind == "filter":
        return pick(DifficultyOptions, options).measure()
    search = pick(SearchOptions, options)
    if search.strategy == "rejection":
        return Rejection(search.max_rollouts, search.max_solutions if search.stop_early else None)
    enough = (search.max_solutions, search.max_pairs) if search.stop_early else None
    return pick(FastMCTS, {**options, "enough": enough})


def strategy_name(strategy: Strategy) -> str:
    return NAMES.get(type(strategy), type(strategy).__name__)
