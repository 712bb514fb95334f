"""The counts in `stats.json` that every kind of run has."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from trl_search.problems.reader import EXCLUDED, REPEATED
from trl_search.search.tree import Tree, Verdict


@dataclass
class Stats:
    problems: int = 0
    """Those with rollouts."""
    skipped: int = 0
    excluded: int = 0
    """Among the skipped."""
    repeated: int = 0
    """Among the skipped."""
    unfinished: int = 0
    """Those that running again would start or go on with."""
    solved: int = 0
    rollouts: int = 0
    correct: int = 0
    distinct_correct: int = 0
    truncated: int = 0
    abandoned: int = 0
    """Among the truncated: those that the strategy gave up before the length limit."""
    ungraded: int = 0
    generated_tokens: int = 0
    prompt_tokens: int = 0
    seconds: float = 0.0
    pass_rates: list[int] = field(default_factory=lambda: [0] * 11)
    """Problems by their share of right rollouts: none, up to a tenth, up to two tenths, and so on."""

    def add_skipped(self, reason: str) -> None:
        self.skipped += 1
        self.excluded += reason == EXCLUDED
        self.repeated += reason.startswith(REPEATED)

    def add_work(self, tree: Tree, seconds: float, length_limit: int) -> None:
        verdicts = Counter(rollout.verdict for rollout in tree.rollouts.values())
        self.rollouts += len(tree.rollouts)
        self.correct += verdicts[Verdict.RIGHT]
        self.truncated += verdicts[Verdict.TRUNCATED]
        self.abandoned += sum(
            rollout.verdict is Verdict.TRUNCATED and rollout.length_limit < length_limit
            for rollout in tree.rollouts.values()
        )
        self.ungraded += verdicts[Verdict.UNGRADED]
        self.distinct_correct += len(tree.solutions)
        self.generated_tokens += sum(rollout.generated_tokens for rollout in tree.rollouts.values())
        self.prompt_tokens += sum(rollout.prompt_tokens for rollout in tree.rollouts.values())
        self.seconds += seconds

    def add_problem(self, tree: Tree, finished: bool) -> None:
        self.problems += bool(tree.rollouts)
        self.unfinished += not finished
        self.solved += tree.root.wins > 0
        if graded := tree.root.wins + tree.root.losses:
            self.pass_rates[-(-10 * tree.root.wins // graded)] += 1

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"seconds": round(self.seconds, 1)}
