"""FastMCTS (Li et al. 2025, arXiv 2502.11476). `docs/building.md` says which rules are the paper's and which ours."""

import math
from dataclasses import dataclass

from trl_search.options import option, require_range
from trl_search.search.pairs import has_enough
from trl_search.search.strategy import Strategy
from trl_search.search.tree import Node, Tree

FIRST_ROLLOUTS, LATER_ROLLOUTS = 3, 2


@dataclass(kw_only=True)
class FastMCTSOptions:
    adaptive_stay: bool = option(True, "FastMCTS: fork at a node whose score is near, but not at, 0 or 1.")
    dynamic_exploration: bool = option(True, "FastMCTS: scale exploration by the parent's score.")
    exploration: float = option(1.414, "FastMCTS: the exploration constant.")
    low_score: float = option(0.2, "FastMCTS: scores up to this are near 0.")
    high_score: float = option(0.8, "FastMCTS: scores from this are near 1.")

    def __post_init__(self) -> None:
        require_range(self, "exploration", low=0)
        require_range(self, "low_score", "high_score", low=0, high=1)


@dataclass
class FastMCTS(FastMCTSOptions, Strategy):
    limits = ("max_rollouts", "enough")

    max_rollouts: int = 33
    enough: tuple[int, int] | None = None
    """The numbers of solutions and pairs at which a tree stops early."""

    def ask(self, tree: Tree) -> list[Node]:
        count = min(LATER_ROLLOUTS if tree.rollouts else FIRST_ROLLOUTS, self.max_rollouts - len(tree.rollouts))
        return [] if count <= 0 or has_enough(tree, self.enough) else [self.select(tree.root)] * count

    def continues_prefixes(self) -> bool:
        return True

    def select(self, node: Node) -> Node:
        while True:
            if len(node.children) <= 1 or self.stays_at(node):
                return node
            if not (unfinished := [child for child in node.children.values() if not child.finished]):
                return node
            # `max` keeps the first of equals, and children are in order of age.
            node = max(unfinished, key=lambda child: (self.priority(child), -child.visits))
            if node.visits > 1 and node.score <= self.low_score:
                return node

    def stays_at(self, node: Node) -> bool:
        """Adaptive Stay: where nearly all rollouts fail, or nearly all succeed, going deeper teaches little."""
        near_an_end = 0 < node.score <= self.low_score or self.high_score <= node.score < 1
        return self.adaptive_stay and node.visits > 1 and near_an_end

    def priority(self, child: Node) -> float:
        """UCT. With Dynamic Exploration, the less often the parent succeeds, the more its best child is trusted."""
        parent = child.parent
        assert parent is not None
        weight = self.exploration * (parent.score if self.dynamic_exploration and parent.visits > 1 else 1)
        return child.score + weight * math.sqrt(math.log(parent.visits) / child.visits)
