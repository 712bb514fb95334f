"""How hard a problem is: ThinkLite-VL's MCTS count (Wang et al. 2025, arXiv 2504.07934), or a pass rate."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from trl_search.search.strategy import Strategy
from trl_search.search.tree import Node, Tree, Verdict

BRANCHING = 3
PATIENCE = 6
"""A problem is given up, undecided, when its cut-off and ungraded rollouts outnumber the graded ones by this many."""
ODDS = 20
"""Evidence that a guesser reaches at most one time in 20, however long it goes on guessing."""
KNOWS = 2 / 3
"""The rival of the guesser: it knows the answer this often, and guesses otherwise."""


@dataclass(frozen=True)
class Difficulty:
    iterations: int
    """Those that failed, before the problem was solved or the search ended."""
    solved: bool = False
    next_start: Node | None = None
    """Where the next rollout starts, unless the search is over."""


@dataclass
class _Slot:
    """A node of the paper's tree. Its step is sampled only when an iteration first needs it."""

    depth: int
    node: Node | None = None
    visits: int = 0
    children: list["_Slot"] = field(default_factory=list)


def _graded(tree: Tree) -> Iterator[tuple[Node, bool] | None]:
    """The leaf of each graded rollout and whether it is right. Then `None` if more are worth drawing."""
    balance = 0
    for number in range(len(tree.rollouts)):
        if number not in tree.rollouts:
            break
        verdict = tree.rollouts[number].verdict
        if verdict in (Verdict.RIGHT, Verdict.WRONG):
            balance -= 1
            yield tree.leaves[number], verdict is Verdict.RIGHT
        elif (balance := balance + 1) >= PATIENCE:
            return
    yield None


@dataclass(frozen=True)
class MCTSDifficulty(Strategy):
    max_rollouts: int
    """The search ends after this many failed iterations."""
    against_chance: bool = True
    pick: Callable[[random.Random], int] = lambda rng: rng.randrange(BRANCHING)

    def ask(self, tree: Tree) -> list[Node]:
        start = self.difficulty(tree).next_start
        return [start] if start else []

    def continues_prefixes(self) -> bool:
        return True

    def difficulty(self, tree: Tree) -> Difficulty:
        """Replays the search on the rollouts so far."""
        return self._beat_chance(tree) if self.against_chance and tree.chance else self._search(tree)

    def _search(self, tree: Tree) -> Difficulty:
        root, rollouts, rng = _Slot(0, tree.root), _graded(tree), random.Random(tree.problem_id)
        for iteration in range(self.max_rollouts):
            path = [root]
            while path[-1].children:
                path.append(min(path[-1].children, key=lambda child: child.visits))
            slot = path[-1]
            if slot.node is None or not slot.node.finished:  # A finished step is known to be wrong.
                if not (rollout := next(rollouts, ())):
                    return Difficulty(iteration, next_start=None if rollout == () else slot.node or path[-2].node)
                if rollout[1]:
                    return Difficulty(iteration, solved=True)
                steps = [tree.root, *rollout[0].path()]
                slot.node = steps[min(slot.depth, len(steps) - 1)]
                if not slot.node.finished:
                    slot.children = [_Slot(slot.depth + 1) for _ in range(BRANCHING)]
                    path.append(slot.children[self.pick(rng)])
                    path[-1].node = steps[slot.depth + 1]
            for visited in path:
                visited.visits += 1
        return Difficulty(self.max_rollouts)

    def _beat_chance(self, tree: Tree) -> Difficulty:
        """Where guesses often hit, a problem is solved only when its independent tries rule out guessing."""
        hit, miss = (KNOWS + (1 - KNOWS) * tree.chance) / tree.chance, 1 - KNOWS
        odds, failures = 1.0, 0
        for rollout in _graded(tree):
            if rollout is None:
                return Difficulty(failures, next_start=tree.root)
            odds *= hit if rollout[1] else miss
            failures += not rollout[1]
            if odds >= ODDS or failures == self.max_rollouts:
                return Difficulty(failures, solved=odds >= ODDS)
        return Difficulty(failures)


@dataclass(frozen=True)
class PassRate(Strategy):
    """Keeps problems whose share of right rollouts, in `max_rollouts`, is at least `low` and below `high`."""

    max_rollouts: int
    low: float
    high: float
    against_chance: bool = True
    stop_early: bool = True

    def ask(self, tree: Tree) -> list[Node]:
        if None not in _graded(tree):
            return []
        wins, losses = tree.root.wins, tree.root.losses
        left = self.max_rollouts - wins - losses
        if self.stop_early and left > 0:
            # The fewest rollouts that could settle it, so that none is drawn in vain.
            fewest, most = self._bounds(tree)
            too_few, too_many = wins + left - fewest + 1, most + 1 - wins
            within = max(0, fewest - wins) + max(0, wins + left - most)
            left = min(left, too_few, too_many, within)
        return [tree.root] * left

    def keeps(self, tree: Tree) -> bool | None:
        """`None` while the rollouts not yet drawn could change it."""
        fewest, most = self._bounds(tree)
        wins, losses = tree.root.wins, tree.root.losses
        highest = max(wins, self.max_rollouts - losses)
        if wins > most or highest < fewest:
            return False
        return True if fewest <= wins and highest <= most else None

    def _bounds(self, tree: Tree) -> tuple[int, int]:
        """In numbers of right rollouts. A rate is measured from what guessing would reach."""
        chance = tree.chance if self.against_chance else 0.0

        def count(rate: float) -> int:
            return math.ceil(self.max_rollouts * (chance + rate * (1 - chance)) - 1e-9)

        return count(self.low) if self.low else 0, count(self.high) - 1 if self.high < 1 else self.max_rollouts
