"""How hard a problem is: ThinkLite-VL's MCTS count (Wang et al. 2025, arXiv 2504.07934), or a pass rate."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from trl_search.options import option, require_choice, require_range
from trl_search.search.strategy import Strategy
from trl_search.search.tree import Node, Tree, Verdict

BRANCHING = 3
PATIENCE = 6
"""A problem is given up, undecided, when its cut-off and ungraded rollouts outnumber the graded ones by this many."""
ODDS = 20
"""Evidence that a guesser reaches at most one time in 20, however long it goes on guessing."""
KNOWS = 2 / 3
"""The rival of the guesser: it knows the answer this often, and guesses otherwise."""


@dataclass
class Difficulty:
    iterations: int = 0
    """Those that failed, before the problem was solved or the search ended."""
    solved: bool = False


@dataclass
class _Slot:
    """A node of the paper's tree. Its step is sampled only when an iteration first needs it."""

    depth: int
    node: Node | None = None
    visits: int = 0
    children: list[_Slot] = field(default_factory=list)


class _Search(Difficulty):
    """The paper's search on one problem. It is told each graded rollout in turn."""

    def __init__(self, tree: Tree, strategy: MCTSDifficulty):
        super().__init__()
        self.told = self.graded = 0
        self._root, self._strategy, self._rng = _Slot(0, tree.root), strategy, random.Random(tree.problem_id)
        self._path = [self._root]

    @property
    def is_over(self) -> bool:
        return self.solved or self.iterations == self._strategy.max_rollouts or _gives_up(self.told, self.graded)

    @property
    def next_start(self) -> Node:
        return next(slot.node for slot in reversed(self._path) if slot.node)

    def tell(self, leaf: Node, right: bool) -> None:
        if right:
            self.solved = True
            return
        slot, steps = self._path[-1], [self._root.node, *leaf.path()]
        slot.node = node = steps[min(slot.depth, len(steps) - 1)]
        if node and not node.finished:
            slot.children = [_Slot(slot.depth + 1) for _ in range(BRANCHING)]
            self._path.append(slot.children[self._strategy.pick(self._rng)])
            self._path[-1].node = steps[slot.depth + 1]
        self._fail()
        # A finished step is known to be wrong, so coming back to it samples nothing.
        while not self.is_over and self._path[-1].node and self._path[-1].node.finished:
            self._fail()

    def _fail(self) -> None:
        """Count the iteration, and walk to the least-visited node for the next."""
        self.iterations += 1
        for slot in self._path:
            slot.visits += 1
        self._path = [self._root]
        while self._path[-1].children:
            self._path.append(min(self._path[-1].children, key=lambda child: child.visits))


class _SearchAgainstChance(_Search):
    """Where guesses often hit, a problem is solved only when its independent tries rule out guessing."""

    def __init__(self, tree: Tree, strategy: MCTSDifficulty):
        super().__init__(tree, strategy)
        self._odds, self._chance = 1.0, tree.chance

    def tell(self, leaf: Node, right: bool) -> None:
        self._odds *= (KNOWS + (1 - KNOWS) * self._chance) / self._chance if right else 1 - KNOWS
        self.iterations += not right
        self.solved = self._odds >= ODDS


def _gives_up(rollouts: int, graded: int) -> bool:
    return (rollouts - graded) - graded >= PATIENCE


@dataclass(frozen=True)
class MCTSDifficulty(Strategy):
    max_rollouts: int
    """The search ends after this many failed iterations."""
    against_chance: bool = True
    pick: Callable[[random.Random], int] = lambda rng: rng.randrange(BRANCHING)
    _searches: WeakKeyDictionary[Tree, _Search] = field(default_factory=WeakKeyDictionary, repr=False, compare=False)
    """Each follows from its tree alone, and is kept only to save replaying it."""

    def ask(self, tree: Tree) -> list[Node]:
        search = self.difficulty(tree)
        return [] if search.is_over else [search.next_start]

    def continues_prefixes(self) -> bool:
        return True

    def difficulty(self, tree: Tree) -> _Search:
        if (search := self._searches.get(tree)) is None:
            kind = _SearchAgainstChance if self.against_chance and tree.chance else _Search
            search = self._searches[tree] = kind(tree, self)
        while not search.is_over and (rollout := tree.rollouts.get(search.told)):
            search.told += 1
            if rollout.verdict in (Verdict.RIGHT, Verdict.WRONG):
                search.graded += 1
                search.tell(tree.leaves[rollout.number], rollout.verdict is Verdict.RIGHT)
        return search


@dataclass(frozen=True)
class PassRate(Strategy):
    """Keeps problems whose share of right rollouts, in `max_rollouts`, is at least `low` and below `high`."""

    limits = ("max_rollouts", "low", "high", "stop_early")

    max_rollouts: int
    low: float
    high: float
    against_chance: bool = True
    stop_early: bool = True

    def ask(self, tree: Tree) -> list[Node]:
        wins, losses = tree.root.wins, tree.root.losses
        if _gives_up(len(tree.rollouts), wins + losses):
            return []
        left = self.max_rollouts - wins - losses
        # Rates that need no rollout to settle, such as 0 to 1, are given in order to measure.
        if self.stop_early and left > 0 and (tree.rollouts or self.keeps(tree) is None):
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


@dataclass(kw_only=True)
class DifficultyOptions:
    method: str = option("mcts", "How to measure difficulty.", choices=["mcts", "pass_rate"])
    threshold: int = option(5, "MCTS: keep a problem if more iterations than this fail before it is solved.")
    max_iterations: int | None = option(
        None,
        "MCTS: go on for this many iterations, for the histogram. By default, only until a problem is decided.",
    )
    keep_unsolved: bool = option(True, "Keep the problems that are never solved.")
    num_samples: int = option(50, "Pass rate: rollouts that the rate is over.")
    min_pass_rate: float = option(0.0, "Pass rate: keep problems from this rate.")
    max_pass_rate: float = option(0.2, "Pass rate: keep problems below this rate. 1 has no upper limit.")
    stop_early: bool = option(True, "Pass rate: stop a problem once the rest of its rollouts cannot matter.")
    against_chance: bool = option(
        True, "On yes/no and multiple-choice problems, count only what guessing does not explain."
    )

    def __post_init__(self) -> None:
        require_choice(self, "method")
        require_range(self, "threshold", low=0)
        require_range(self, "num_samples", low=1)
        require_range(self, "max_iterations", low=self.threshold + 1)
        require_range(self, "min_pass_rate", low=0, high=1)
        require_range(self, "max_pass_rate", low=self.min_pass_rate + 1e-9, high=1)

    @property
    def iteration_limit(self) -> int:
        """To leave out the unsolved, a search must go on long enough to tell them from the merely hard."""
        return self.max_iterations or max(self.threshold + 1, 0 if self.keep_unsolved else 50)

    def measure(self) -> MCTSDifficulty | PassRate:
        if self.method == "mcts":
            return MCTSDifficulty(self.iteration_limit, self.against_chance)
        low = max(self.min_pass_rate, 0 if self.keep_unsolved else 1e-6)
        return PassRate(self.num_samples, low, self.max_pass_rate, self.against_chance, self.stop_early)
