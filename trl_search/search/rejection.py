"""Rejection sampling: every rollout starts from the problem."""

from dataclasses import dataclass

from trl_search.search.strategy import Strategy
from trl_search.search.tree import Node, Tree


@dataclass(frozen=True)
class Rejection(Strategy):
    limits = ("max_rollouts", "enough_solutions")

    max_rollouts: int
    enough_solutions: int | None = None
    """Stop at this many distinct solutions. Without it, all rollouts are drawn."""

    def ask(self, tree: Tree) -> list[Node]:
        count = self.max_rollouts - len(tree.rollouts)
        if self.enough_solutions is not None:
            count = min(count, self.enough_solutions - len(tree.solutions))
        return [tree.root] * count
