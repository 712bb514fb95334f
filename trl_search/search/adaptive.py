"""Rejection sampling that gives up a rollout once it is much longer than the problem's others."""

from dataclasses import dataclass
from itertools import islice
from statistics import median

from trl_search.search.pairs import has_enough
from trl_search.search.strategy import Steering, Strategy
from trl_search.search.tree import Node, Tree

TURN = 2
"""The fewest rollouts at a time."""
FIRST_TURN_TOKENS = 2048
"""Nothing is known of a problem in its first turn, so no rollout is given up. Together they may take this many."""
SLACK = 2
"""A rollout is given up at this many times the length that it should need."""
RECENT = 64
"""The rollouts by which that length is judged."""


@dataclass(frozen=True)
class Adaptive(Strategy):
    limits = ("max_rollouts", "enough", "length_limit")

    max_rollouts: int = 33
    enough: tuple[int, int] | None = None
    """The numbers of solutions and pairs at which a tree stops early."""
    length_limit: int = FIRST_TURN_TOKENS
    """The run's. A low one makes a wide first turn safe, and few wide turns keep the engine's batch full."""

    def ask(self, tree: Tree) -> list[Node]:
        """Turns double, up to the number of solutions that are missing."""
        if has_enough(tree, self.enough):
            return []
        drawn = len(tree.rollouts)
        missing = self.enough[0] - len(tree.solutions) if self.enough else self.max_rollouts
        turn = min(drawn or FIRST_TURN_TOKENS // self.length_limit, missing)
        return [tree.root] * min(max(TURN, turn), self.max_rollouts - drawn)

    def steer(self, tree: Tree, start: Node, number: int) -> Steering:
        """Rollouts that were given up count too, so the limit rises while the problem is unsolved."""
        only_pairs_missing = self.enough and len(tree.solutions) >= self.enough[0]
        if not tree.rollouts or only_pairs_missing:  # A pair needs a wrong solution that runs to its end.
            return Steering()
        recent = islice(reversed(tree.rollouts), RECENT)
        # A chat-only API gives no tokens, only their number.
        lengths = [tree.leaves[number].length or tree.rollouts[number].generated_tokens for number in recent]
        return Steering(length_limit=round(SLACK * (median(lengths) if tree.solutions else max(lengths))))
