"""STaR's sampling: a few tries at a problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trl_search.search.strategy import Steering, Strategy
from trl_search.search.tree import Node, Tree


@dataclass(frozen=True)
class Retry(Strategy):
    max_rollouts: int = 2
    only_after_failure: bool = True
    """If not, all tries are drawn."""
    rationalize: bool = False
    """After a failure, show the reference as a hint."""
    openings: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By a problem's id, the tokens that one more try starts with if all others fail."""

    def ask(self, tree: Tree) -> list[Node]:
        drawn = len(tree.rollouts)
        if not drawn:
            return [tree.root] * self._unconditional
        tries = self._limit + bool(self.openings.get(tree.problem_id))
        return [tree.root] if not tree.root.sound_wins and drawn < tries else []

    def steer(self, tree: Tree, start: Node, number: int) -> Steering:
        if number >= self._limit:
            return Steering(opening=self.openings[tree.problem_id])
        return Steering(hint=self.rationalize and number >= self._unconditional)

    def expected_examples(self, tree: Tree, success_rate: float) -> float:
        """From an unfinished tree, if a try is right at this rate."""
        if self.only_after_failure:
            return 1 - (1 - success_rate) ** max(1, self._limit - len(tree.rollouts))
        return success_rate * (1 if tree.rollouts else self.max_rollouts)

    @property
    def _unconditional(self) -> int:
        return 1 if self.only_after_failure else self.max_rollouts

    @property
    def _limit(self) -> int:
        """A hint needs a try after the unconditional ones."""
        return max(self.max_rollouts, self._unconditional + self.rationalize)
