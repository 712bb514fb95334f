"""The counts in `stats.json` that every kind of run has."""

from dataclasses import asdict, dataclass, field
from typing import Any

from trl_search.problems.reader import EXCLUDED
from trl_search.problems.repeats import REPEATED
from trl_search.search.tally import Tally
from trl_search.search.tree import Tree, Verdict


@dataclass
class Stats(Tally):
    skipped: int = 0
    excluded: int = 0
    """Among the skipped."""
    repeated: int = 0
    """Among the skipped."""
    unfinished: int = 0
    """Those that running again would start or go on with."""
    on_neither_side: int = 0
    """Those that a split leaves out, because they have near-copies on both its sides."""
    distinct_correct: int = 0
    abandoned: int = 0
    """Among the truncated: those that the strategy gave up before the length limit."""
    seconds: float = 0.0
    pass_rates: list[int] = field(default_factory=lambda: [0] * 11)
    """Problems by their share of right rollouts: none, up to a tenth, up to two tenths, and so on."""

    def add_skipped(self, reason: str) -> None:
        self.skipped += 1
        self.excluded += reason == EXCLUDED
        self.repeated += reason.startswith(REPEATED)

    def add_work(self, tree: Tree, seconds: float, length_limit: int) -> None:
        for rollout in tree.rollouts.values():
            self.add_rollout(rollout)
            self.abandoned += rollout.verdict is Verdict.TRUNCATED and rollout.length_limit < length_limit
        self.distinct_correct += len(tree.solutions)
        self.seconds += seconds

    def add_problem(self, tree: Tree) -> None:
        super().add_problem(tree)
        if graded := tree.root.wins + tree.root.losses:
            self.pass_rates[-(-10 * tree.root.wins // graded)] += 1

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"seconds": round(self.seconds, 1)}
